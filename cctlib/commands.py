"""What `cctlib train` and `cctlib explain` do. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from cctlib.errors import InputError
from cctlib.runs import own
from cctlib.runs.saved import load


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
