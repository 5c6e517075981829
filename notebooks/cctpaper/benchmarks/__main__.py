"""Measures, and writes results/benchmarks/NAME.json. Use an idle machine."""

import argparse
import sys

from cctlib.errors import CCTError
from cctlib.files import output_dir
from cctlib.runs import Runner
from cctpaper.benchmarks.suite import BENCHMARKS, measure

parser = argparse.ArgumentParser("python -m cctpaper.benchmarks", description=__doc__)
parser.add_argument("names", nargs="+", choices=BENCHMARKS, metavar="NAME", help="%(choices)s")
parser.add_argument("--out", metavar="DIR", help="write results/ under DIR")
options = parser.parse_args()
try:
    for name in options.names:
        measure(name, Runner(options.out or output_dir(), train=False))
except (CCTError, OSError) as error:
    print(f"cctlib: {error}", file=sys.stderr)
    sys.exit(2)
