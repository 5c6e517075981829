"""The `cctlib` command."""

import argparse
import sys
from collections.abc import Sequence

from cctlib.errors import CCTError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("cctlib", description="Concept-Centric Transformers, checked.")
    commands = top.add_subparsers(dest="command", required=True)

    text = "run the notebooks: redraw from records, and train what has none"
    reproduce = commands.add_parser("reproduce", help=text, description=text, allow_abbrev=False)
    add = reproduce.add_argument
    add("notebooks", nargs="*", metavar="NOTEBOOK", help="a name such as mnist, or a path")
    add("--profile", choices=("smoke", "laptop", "paper"), help="default: laptop")
    add("--fresh", action="store_true", help="train again, even where there is a record")
    add("--out", metavar="DIR", help="write figures/, results/ and build/ under DIR")
    add(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="parameters",
        metavar=("NAME", "VALUE"),
        help="set a notebook parameter, as in -p lr 5e-5 or -p seeds [1,2]",
    )
    add("--update", action="store_true", help="also refresh notebooks/ and the README's table")

    text = "download, verify and describe a data set; CCT_DATA names the folder"
    data = commands.add_parser("data", help=text, description=text)
    data.add_argument(
        "name", metavar="NAME", help="mnist, cifar100, cub, imagenet, digits or scenes"
    )
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        if options.command == "data":
            from cctlib.data.catalog import fetch

            print(fetch(options.name).describe())
            return 0
        from cctlib.notebook.reproduce import reproduce

        flags = {name: getattr(options, name) for name in ("profile", "fresh", "out")}
        parameters = dict(options.parameters) | {name: x for name, x in flags.items() if x}
        return 0 if reproduce(options.notebooks, parameters, options.update) else 1
    except (CCTError, OSError) as error:
        print(f"cctlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cctlib: stopped. Run the same command to go on.", file=sys.stderr)
        return 130
