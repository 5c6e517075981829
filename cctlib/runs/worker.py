"""One process of `parallel.spread`: trains the spec on its standard input."""

import sys

import cctlib

if __name__ == "__main__":
    out, fresh = sys.argv[1:]
    spec = cctlib.Spec.model_validate_json(sys.stdin.read())
    try:
        cctlib.Runner(out, fresh=fresh == "True").run(spec)
    except (cctlib.CCTError, OSError) as error:
        sys.exit(str(error))
