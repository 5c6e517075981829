"""What `cctlib run`, `train` and `explain` do. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from cctlib.cli.parameters import Parameters
from cctlib.errors import InputError
from cctlib.own import workflow as own
from cctlib.progress import say
from cctlib.runs.recipe import recipe
from cctlib.runs.runner import Runner
from cctlib.runs.saved import load


def run(options: Namespace) -> int:
    given = {name: getattr(options, name) for name in ("profile", "fresh", "out")}
    root, profile = Parameters.parse(given, "these options").root, options.profile
    chosen, seeds = recipe(options.recipe), options.seeds
    if options.sweep and options.setting:
        raise InputError("A sweep names its own setting. Give --sweep or --setting, not both.")
    if options.sweep:
        specs = chosen.sweep(options.sweep, profile, seeds)
    else:
        rivals = chosen.rivals(profile, seeds) if options.models and not options.setting else []
        specs = chosen.specs(profile, options.setting, seeds) + rivals
    known = list(dict.fromkeys(spec.model for spec in specs))
    if unknown := set(options.models or ()) - set(known):
        raise InputError(f"These runs have no {sorted(unknown)}. Choose from: {', '.join(known)}.")
    wanted = [spec for spec in specs if spec.model in (options.models or known)]
    for record in Runner(root, fresh=options.fresh).run_all(wanted):
        say(f"{record.spec.key}: {record.metrics['accuracy']:.2f}% accuracy")
    say(f"New records go to {root / 'results' / 'runs'}.")
    return 0


def train(options: Namespace) -> int:
    given = {
        "backbone": {"name": options.backbone},
        "head": {"latent_concepts": options.latent_concepts},
        "train": {"epochs": options.epochs},
    }
    changes = {part: fields for part, fields in given.items() if None not in fields.values()}
    same = {
        name: getattr(options, name) for name in ("out", "model", "skip_bad", "seed", "profile")
    }
    print(f"\n{own.train(options.folder, options.concepts, changes=changes, **same)!r}")
    return 0


def explain(options: Namespace) -> int:
    """A bad image does not stop the others."""
    model, taken = load(options.model), {Path(image).resolve() for image in options.images}
    folder = options.out or (None if options.json else ".")
    entries: list[dict[str, Any]] = []
    for image in options.images:
        try:
            shown = model.explain(image, options.box)
        except InputError as error:
            print(f"cctlib: {error}", file=sys.stderr)
            entries.append({"image": image, "error": str(error)})
            continue
        entries.append({"image": image} | shown.to_dict())
        if folder:
            file = _free_name(Path(folder).expanduser(), Path(image).stem, taken)
            shown.save(file)
            entries[-1]["figure"] = str(file)
            if not options.json:
                print(f"{image} -> {file}\n{shown!r}")
    if options.json:
        print(json.dumps(entries, indent=1))
    return 2 if any("error" in entry for entry in entries) else 0


def _free_name(folder: Path, stem: str, taken: set[Path]) -> Path:
    """Images from two folders may share a name."""
    file, number = folder / f"{stem}.explained.png", 1
    while file.resolve() in taken:
        file = folder / f"{stem}-{(number := number + 1)}.explained.png"
    taken.add(file.resolve())
    return file
