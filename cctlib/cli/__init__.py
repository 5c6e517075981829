"""The `cctlib` command."""

import argparse
import errno
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cctlib.errors import CCTError
from cctlib.files import cache_dir, data_dir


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
    add("--update", action="store_true", help="also refresh notebooks/ and the docs' tables")

    text = "train a recipe's runs without a notebook; under torchrun, on all its processes at once"
    add = commands.add_parser("run", help=text, description=text, allow_abbrev=False).add_argument
    add("recipe", metavar="RECIPE", help="mnist, cifar100, cub, imagenet, or a YAML file")
    add("--profile", choices=("smoke", "laptop", "paper"), default="laptop", help="default: laptop")
    add("--models", nargs="+", metavar="MODEL", help="default: all but the rivals")
    add("--seeds", nargs="+", type=int, metavar="N", help="default: the recipe's")
    add("--setting", default="", metavar="NAME", help="one of the recipe's settings")
    add("--sweep", metavar="NAME", help="one of the recipe's ablations")
    add("--trials", action="store_true", help="the tuning runs, in place of the tested ones")
    add("--workers", type=int, metavar="N", help="processes that prepare images; as CCT_WORKERS")
    add("--fresh", action="store_true", help="train again, even where there is a record")
    add("--out", metavar="DIR", help="write results/ under DIR")

    text = "copy the notebooks, recipes and records into a folder of your own"
    commands.add_parser("init", help=text, description=text).add_argument("folder", metavar="DIR")

    text = "download, verify and describe a data set; CCT_DATA names the folder"
    data = commands.add_parser("data", help=text, description=text)
    data.add_argument(
        "name", metavar="NAME", help="mnist, cifar100, cub, imagenet, digits or scenes"
    )

    text = "train an explainable head on your own images, and write a report beside it"
    add = commands.add_parser("train", help=text, description=text, allow_abbrev=False).add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("folder", nargs="?", metavar="FOLDER", help="a subfolder a class, with or without splits")
    add("--concepts", **many, metavar="FILE", help="CSV or .xlsx tables; with none they are latent")
    add("--out", metavar="MODEL", help="the file for the model")
    add("--check", action="store_true", help="say what is read, and stop; this needs no --out")
    add("--image-column", metavar="NAME", help="the column that names the images")
    add("--class-column", metavar="NAME", help="the column of classes, which overrules the folders")
    add("--ignore", **many, metavar="NAME", help="columns to pass over")
    add("--categorical", **many, metavar="NAME", help="columns that give a concept for each value")
    add("--encoding", metavar="NAME", help="of the CSV, such as cp1250")
    models = "cct-grounded (default), cct-boqsa, cct-sealed, cct-sa, cct-isa or ct"
    add("--model", default="cct-grounded", help=models)
    add("--isolate", action="store_true", help="cct-grounded: encode each region alone")
    add("--no-crops", action="store_true", help="cct-grounded: save no crop of a training image")
    add("--skip-bad", action="store_true", help="leave out images that cannot be used")
    add(
        "--latent-concepts",
        type=int,
        metavar="N",
        help="how many parts or concepts to find, with no table; default: 8; CCT: 12; sealed: 32",
    )
    add("--backbone", metavar="NAME", help="default: facebook/dinov2-small")
    add("--epochs", type=int, metavar="N", help="default: 4, or 1 with no table; CT and CCT: 8")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--profile",
        choices=("smoke", "laptop"),
        default="laptop",
        help="smoke takes a tiny untrained backbone, and downloads nothing",
    )

    text = "classify images, and write a figure of each one's explanation"
    explain = commands.add_parser("explain", help=text, description=text, allow_abbrev=False)
    add = explain.add_argument
    add("model", metavar="MODEL", help="a file, or a shipped name such as cub")
    add("images", nargs="+", metavar="IMAGE", help="a file, or a folder of them")
    add("--json", action="store_true", help="print a list, with an object for each image")
    add("--out", metavar="DIR", help="the figures' folder; default: this one, or none with --json")
    add("--box", nargs=4, type=float, metavar=("X", "Y", "W", "H"), help="use only its inside")

    text = "classify many images, and write a CSV with a row for each"
    add = commands.add_parser(
        "predict", help=text, description=text, allow_abbrev=False
    ).add_argument
    add("model", metavar="MODEL", help="a file, or a shipped name such as cub")
    add("paths", nargs="+", metavar="PATH", help="an image, or a folder of them")
    add("--out", required=True, metavar="FILE.csv")

    text = "give a part, concept, class or suspect another name, in a model and its report"
    add = commands.add_parser("rename", help=text, description=text).add_argument
    add("model", metavar="MODEL", help="a file")
    add("old", metavar="OLD", help='such as "part 3"')
    add("new", metavar="NEW")

    text = "write a new model that does without a suspect, a part or a concept"
    add = commands.add_parser(
        "repair", help=text, description=text, allow_abbrev=False
    ).add_argument
    add("model", metavar="MODEL", help="a file from cctlib train")
    add("folder", metavar="FOLDER", help="the one that it was trained on")
    add(
        "--remove",
        required=True,
        action="append",
        metavar="NAME",
        help='such as "suspect 1"; may be repeated',
    )
    add("--out", required=True, metavar="MODEL", help="the file for the new model")
    add("--concepts", **many, metavar="FILE", help="its tables, if they have moved")
    return top


def _parsed(arguments: Sequence[str] | None) -> argparse.Namespace:
    top = parser()
    options = top.parse_args(arguments)
    if options.command == "train":
        if options.folder is None and len(options.concepts or ()) > 1:  # --concepts FILE FOLDER
            options.folder = options.concepts.pop()
        if options.folder is None or not (options.out or options.check):
            top.error("train needs a FOLDER, and --out MODEL or --check")
    return options


def _room(error: Exception) -> str:
    """Advice for a full disk, by where the file was to go. Only the cache's writes name none."""
    if not isinstance(error, OSError) or error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return ""
    file = Path(error.filename or cache_dir()).absolute()
    other = "write elsewhere with --out"
    if file.is_relative_to(cache_dir()):
        other = "move the cache with CCT_CACHE"
    elif file.is_relative_to(data_dir()):
        other = "move the data with CCT_DATA"
    return f". Free some space there, or {other}. The command then goes on."


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parsed(arguments)
    try:
        if options.command == "data":
            from cctlib.data.catalog import fetch

            print(fetch(options.name).describe())
            return 0
        if options.command == "init":
            from cctlib.cli.project import init

            print(init(options.folder))
            return 0
        if options.command != "reproduce":
            from cctlib.cli import commands

            return getattr(commands, options.command)(options)
        from cctlib.cli.reproduce import reproduce

        flags = {name: getattr(options, name) for name in ("profile", "fresh", "out")}
        parameters = dict(options.parameters) | {name: x for name, x in flags.items() if x}
        return 0 if reproduce(options.notebooks, parameters, options.update) else 1
    except (CCTError, OSError) as error:
        print(f"cctlib: {error}{_room(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cctlib: stopped. Run the same command to go on.", file=sys.stderr)
        return 130
