"""What the commands that train or use a model do. Each returns the exit status."""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import cctlib  # its names load on first use, so each command needs only its own libraries
from cctlib.cli.parameters import READING, Parameters
from cctlib.errors import InputError
from cctlib.progress import say


def run(options: Namespace) -> int:
    given = {name: getattr(options, name) for name in ("profile", "fresh", "out")}
    root = Parameters.parse(given, "these options").root
    if options.workers is not None:
        os.environ["CCT_WORKERS"] = str(options.workers)
    specs = _asked_for(options)
    known = list(dict.fromkeys(spec.model for spec in specs))
    if unknown := set(options.models or ()) - set(known):
        raise InputError(f"These runs have no {sorted(unknown)}. Choose from: {', '.join(known)}.")
    wanted = [spec for spec in specs if spec.model in (options.models or known)]
    for record in cctlib.Runner(root, fresh=options.fresh).run_all(wanted):
        say(f"{record.spec.key}: {record.metrics['accuracy']:.2f}% accuracy")
    say(f"New records go to {root / 'results' / 'runs'}.")
    return 0


def _asked_for(options: Namespace) -> list[cctlib.Spec]:
    chosen = cctlib.recipe(options.recipe)
    profile = options.profile
    if options.sweep and (options.setting or options.trials):
        raise InputError("A sweep names its own setting. Give --sweep or --setting, not both.")
    if options.sweep:
        return chosen.sweep(options.sweep, profile, options.seeds)
    if options.trials:
        specs = [
            spec
            for rivals in (False, True)
            for spec in chosen.trials(profile, rivals, options.setting)
        ]
        if not specs:
            raise InputError(f"{chosen.title} ({profile}) has no trials for these runs.")
        return specs
    specs = chosen.specs(profile, options.setting, options.seeds)
    if options.models and not options.setting:
        specs += chosen.rivals(profile, options.seeds)
        for model in chosen.plan(profile).extensions:
            specs += chosen.specs(profile, "", options.seeds, [model])
    return specs


def train(options: Namespace) -> int:
    # A released program may pass a namespace without the newer options.
    reading = {name: value for name, value in vars(options).items() if name in READING}
    if getattr(options, "check", False):
        print(cctlib.read_folder(options.folder, **reading).describe())
        return 0
    given: dict[str, dict[str, Any]] = {
        "backbone": {"name": options.backbone},
        "head": {"latent_concepts": options.latent_concepts},
        "train": {"epochs": options.epochs},
    }
    changes = {part: fields for part, fields in given.items() if None not in fields.values()}
    flags: dict[str, dict[str, Any]] = {"isolate": {"isolate": True}, "no_crops": {"crops": 0}}
    for flag, change in flags.items():
        if getattr(options, flag, False):
            changes["head"] = changes.get("head", {}) | change
    same = {name: getattr(options, name) for name in ("out", "model", "seed", "profile")}
    print(f"\n{cctlib.train(options.folder, changes=changes, **same, **reading)!r}")
    return 0


def explain(options: Namespace) -> int:
    """A bad image does not stop the others."""
    from cctlib.own.listing import photos_in

    model = cctlib.load(options.model)
    images = photos_in(options.images)
    taken = {Path(image).resolve() for image in images}
    folder = options.out or (None if options.json else ".")
    entries: list[dict[str, Any]] = []
    for image in images:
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


def predict(options: Namespace) -> int:
    from cctlib.own.predicting import write_predictions

    file = Path(options.out).expanduser().absolute()
    counts = write_predictions(cctlib.load(options.model), options.paths, file)
    print(f"Wrote {file}. Images: {counts.image:,}; unfamiliar: {counts.unfamiliar:,}.")
    if counts.error:
        print(f"cctlib: {counts.error:,} could not be read; see the column error.", file=sys.stderr)
    return 2 if counts.error else 0


def rename(options: Namespace) -> int:
    cctlib.rename(options.model, options.old, options.new)
    print(f"{options.old} is now {options.new}.")
    return 0


def repair(options: Namespace) -> int:
    same = {name: getattr(options, name) for name in ("remove", "out", "concepts")}
    print(f"\n{cctlib.repair(options.model, options.folder, **same)!r}")
    return 0


def _free_name(folder: Path, stem: str, taken: set[Path]) -> Path:
    """Images from two folders may share a name."""
    file = folder / f"{stem}.explained.png"
    number = 1
    while file.resolve() in taken:
        number += 1
        file = folder / f"{stem}-{number}.explained.png"
    taken.add(file.resolve())
    return file
