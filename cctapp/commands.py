"""The commands for one's own photos. Each imports only what it needs, when it runs."""

import io
import json
import sys
from itertools import count
from pathlib import Path
from typing import Any

import click

import cctlib
from cctlib.cli import PROFILES, cli
from cctlib.errors import InputError
from cctlib.files import digest, is_ours, save

READING = ["concepts", "skip_bad", "ignore", "categorical", "encoding"]
READING += ["image_column", "class_column", "group_column"]
CHANGES = {
    "backbone": ("backbone", "name"),
    "weights": ("backbone", "weights"),
    "latent_concepts": ("head", "latent_concepts"),
    "epochs": ("train", "epochs"),
}


@cli.command()
@click.argument("folder", required=False, metavar="FOLDER")
@click.option("--out", metavar="MODEL", help="The file for the model.")
@click.option("--concepts", multiple=True, metavar="FILE...", help="Tables, as CSV or .xlsx.")
@click.option("--check", is_flag=True, help="Say what is read, and stop. This needs no --out.")
@click.option("--image-column", metavar="NAME", help="The column that names the images.")
@click.option("--class-column", metavar="NAME", help="The column of classes, or 'folder'.")
@click.option("--group-column", metavar="NAME", help="The column of subjects, or none.")
@click.option("--ignore", multiple=True, metavar="NAME...", help="Columns to pass over.")
@click.option("--categorical", multiple=True, metavar="NAME...", help="A concept for each value.")
@click.option("--encoding", metavar="NAME", help="Of a CSV file, such as cp1250.")
@click.option("--skip-bad", is_flag=True, help="Leave out images that cannot be used.")
@click.option("--model", default="cct-grounded", help="Or ct, cct-boqsa, cct-sealed and others.")
@click.option("--regions", type=click.Choice(["parts", "windows"]), help="Default: what fits.")
@click.option("--isolate/--no-isolate", default=None, help="Encode each region alone, or not.")
@click.option("--size", type=int, metavar="N", help="Pixels a side; raise it for small defects.")
@click.option("--folds", type=int, metavar="K", help="Also cross-validate the model and the probe.")
@click.option("--like", metavar="MODEL", help="Keep an earlier model's parts, names and repairs.")
@click.option(
    "--crops/--no-crops",
    default=None,
    help="Put crops of training photos inside the model's file; or in no file, nor in the report.",
)
@click.option("--latent-concepts", type=int, metavar="N", help="How many parts, with no table.")
@click.option("--epochs", type=int, metavar="N", help="An epoch is at least 25 steps.")
@click.option("--backbone", metavar="NAME", help="Default: facebook/dinov2-small.")
@click.option("--weights", metavar="FILE", help="The backbone's weights, in place of a download.")
@click.option("--seed", default=0)
@click.option("--profile", type=PROFILES, default="laptop", help="smoke needs no download.")
def train(folder: str | None, out: str | None, check: bool, **options: Any) -> None:
    """Train an explainable model on a FOLDER of your images, and write a report beside it."""
    if not folder and len(options["concepts"]) > 1:  # it came after the tables
        *options["concepts"], folder = options["concepts"]
    if not folder or not (out or check):
        raise click.UsageError("Give a FOLDER, and --out or --check.")
    if check or not out:
        data = cctlib.read_folder(folder, **{name: options[name] for name in READING})
        print(
            f"{data.describe()}\n\n{data.manifest.to_string(max_rows=20, max_cols=12, index=False)}"
        )
        return
    changes: dict[str, dict[str, Any]] = {}
    for option, (part, name) in CHANGES.items():
        value = options.pop(option)
        if value is not None:
            changes.setdefault(part, {})[name] = value
    print(f"\n{cctlib.train(folder, out=out, changes=changes, **options)!r}")


@cli.command()
@click.argument("model")
@click.argument("images", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="The figures' folder. Default: the current one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and draw only with --out.")
@click.option("--box", nargs=4, type=float, metavar="X Y W H", help="Use only this part.")
@click.option("--places", is_flag=True, help="With a concept table: show where each was read.")
def explain(
    model: str, images: list[str], out: str | None, as_json: bool, box: Any, places: bool
) -> int:
    """Draw why a MODEL, a file or a shipped name, gives its answer for each of the IMAGES."""
    from cctapp.images.photos import photos_in

    trained = cctlib.load(model)
    folder = out or (None if as_json else ".")
    entries: list[dict[str, Any]] = []
    for image in map(str, photos_in(images)):
        try:
            shown = trained.explain(image, box)
        except InputError as error:  # a bad image does not stop the others
            print(f"cctlib: {error}", file=sys.stderr)
            entries.append({"image": image, "error": str(error)})
            continue
        if places and isinstance(shown, cctlib.GroundedExplanation):
            shown = shown.with_places()
        entries.append({"image": image} | shown.to_dict())
        if folder:
            entries[-1]["figure"] = file = str(_save(shown, Path(image), Path(folder).expanduser()))
            if not as_json:
                print(f"{image} -> {file}\n{shown!r}")
    if as_json:
        print(json.dumps(entries, indent=1))
    return 2 if any("error" in entry for entry in entries) else 0


def _save(shown: Any, photo: Path, folder: Path) -> Path:
    """Save a figure under a free name, or over the same photo's figure if that is unchanged."""
    from cctlib.explain.style import styled

    source = digest(str(photo.expanduser().resolve()))
    file = folder / f"{photo.stem}.explained.png"
    numbers = count(2)
    while file.exists() and not (is_ours(file) and source.encode() in file.read_bytes()):
        file = folder / f"{photo.stem}-{next(numbers)}.explained.png"
    stream = io.BytesIO()
    with styled():
        shown.figure().savefig(stream, dpi=180, bbox_inches="tight", metadata={"Source": source})
    save(file, stream.getvalue())
    return file


@cli.command()
@click.argument("model")
@click.argument("paths", nargs=-1, required=True)
@click.option("--out", required=True, metavar="FILE", help="The CSV file.")
@click.option(
    "--min-probability", default=0.0, metavar="P", help="Leave less certain photos unanswered."
)
@click.option("--reasons/--no-reasons", default=True, help="Leaving them out is faster.")
def predict(model: str, paths: list[str], out: str, min_probability: float, reasons: bool) -> int:
    """Write a MODEL's answer for each image in these PATHS, which are files or folders."""
    from cctapp.predict import write_predictions

    file = Path(out).expanduser().absolute()
    trained = cctlib.load(model)
    counts = write_predictions(trained, paths, file, min_probability, reasons)
    facts = [f"Images: {counts.image:,}"]
    if min_probability:
        facts.append(f"left unanswered: {counts.image - counts.error - counts.prediction:,}")
    if trained.confidence:
        facts.append(f"unfamiliar: {counts.unfamiliar:,}")
    unable = (
        "" if trained.confidence else " This model cannot tell which photos are unlike its own."
    )
    print(f"Wrote {file}. {'; '.join(facts)}.{unable}")
    if counts.error:
        print(f"cctlib: {counts.error:,} could not be read; see the column error.", file=sys.stderr)
    return 2 if counts.error else 0


@cli.command(context_settings={"ignore_unknown_options": True})  # a name may start with a dash
@click.argument("model")
@click.argument("old")
@click.argument("new")
def rename(model: str, old: str, new: str) -> None:
    """Give a part, concept, class or suspect a NEW name, in a MODEL and in its report."""
    cctlib.rename(model, old, new)
    print(f"{old} is now {new}.")


@cli.command()
@click.argument("model")
@click.argument("folder")
@click.option("--remove", multiple=True, required=True, metavar="NAME", help="May be repeated.")
@click.option("--out", required=True, metavar="MODEL", help="The file for the new model.")
@click.option(
    "--concepts", multiple=True, metavar="FILE...", help="The tables it was trained with."
)
def repair(model: str, folder: str, **options: Any) -> None:
    """Train a MODEL again on its FOLDER, without a suspect, a part or a concept."""
    print(f"\n{cctlib.repair(model, folder, **options)!r}")


@cli.command()
@click.argument("model")
@click.option("--out", required=True, metavar="FILE.onnx")
@click.option("--reasons/--no-reasons", default=True, help="Leaving them out makes it faster.")
def export(model: str, out: str, reasons: bool) -> None:
    """Write a MODEL, with its explanation, as one ONNX file."""
    print(f"Wrote {cctlib.export(model, out, reasons=reasons)}.")
