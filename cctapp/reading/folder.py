"""From a folder and its tables to the manifest, and from that to a data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cctapp.dataset import Folder, folder_of
from cctapp.groups import find_groups
from cctapp.reading import listing
from cctapp.reading.annotations import Annotations, agreed, read_tables
from cctapp.reading.columns import are_storage
from cctapp.reading.concepts import concepts_of, parts_of, points_of, with_no_concept
from cctapp.reading.faults import Faults, some
from cctapp.reading.inspection import inspected, masks_among
from cctapp.reading.options import Reading
from cctapp.reading.words import UNLABELLED, key_of, tidy
from cctapp.splits import assign_splits, in_split_order
from cctlib.errors import InputError

Tables = str | Path | Sequence[str | Path] | None
SKIP = "Or skip such images with --skip-bad (skip_bad=True)."


def read_folder(folder: str | Path, concepts: Tables = None, **options: Any) -> Folder:
    """Check a folder of images and its tables, and report every fault at once.

    The result's `manifest` has a row for each image, and `describe()` says what was read.

    Args:
        concepts: a CSV file or a workbook, or several, such as one for each split.
        options: `skip_bad`, `image_column`, `class_column`, `group_column`, `ignore`,
            `categorical` and `encoding`, as for `cctlib train`.
    """
    return read(folder, Reading.parse(options | {"concepts": concepts}, "these options"))


# Where pyarrow is installed, pandas keeps text in it, with other regular expressions and errors.
@pd.option_context("mode.string_storage", "python")
def read(folder: str | Path, options: Reading) -> Folder:
    root = Path(os.path.abspath(Path(folder).expanduser()))
    faults = Faults()
    tables = [Path(file).expanduser().absolute() for file in options.concepts]
    manifest, beside = listing.listed(root, faults, tables)
    if not tables and are_storage(sorted({*manifest["class"]} - {""})):
        tables, beside = beside, []
    faults.notice("Passed over, as tables that --concepts does not name", (x.name for x in beside))
    general = {"skip_bad"} if options.guesses_groups else {"skip_bad", "group_column"}
    if not tables and options.model_dump(exclude_defaults=True, exclude=general):
        raise InputError("The options for columns and the encoding need a table. Give --concepts.")

    manifest = manifest.join(inspected([root / path for path in manifest.path]))
    manifest = _without(manifest, masks_among(manifest), listing.MASKS, faults)
    said = read_tables(tables, manifest, root, options, faults) if tables else None
    manifest = _labelled(_placed(manifest, said, faults) if said else manifest, root, faults)
    manifest["error"] = manifest.error.where(manifest.error != "", _crossing_copies(manifest))
    bad = manifest[manifest.error != ""]
    for path, error in [] if options.skip_bad else zip(bad.path, bad.error, strict=True):
        kind = error.rpartition(" another ")[2] if "same" in error else error[:9]
        faults.add(path, f"{error} {SKIP}", kind)
    _check_counts(manifest, faults)
    marks = concepts_of(said, manifest, faults) if said else manifest[[]]
    points = points_of(said, manifest, faults) if said else pd.DataFrame()
    faults.check()

    manifest = manifest.drop(bad.index)
    faults.notice("Only the first page or frame is used of", manifest.path[manifest.paged])
    subjects = said.rows.set_index("image").groups.explode().dropna() if said else pd.Series()
    manifest["group"] = find_groups(manifest, subjects, faults, guess=options.guesses_groups)
    manifest, note = assign_splits(manifest)
    marks = with_no_concept(marks.loc[manifest.index])
    return folder_of(
        manifest,
        [root / path for path in manifest.path],
        marks,
        parts=parts_of(points, marks),
        caveat=note,
        skipped=tuple(map(tidy, bad.path + ": " + bad.error)),
        notices=faults.notices,
        **{name: getattr(said, name) for name in ("kinds", "fates", "passed") if said},
    )


def _without(manifest: pd.DataFrame, flags: pd.Series, why: str, faults: Faults) -> pd.DataFrame:
    faults.notice(why, manifest.path[flags])
    return manifest[~flags]


def _placed(manifest: pd.DataFrame, said: Annotations, faults: Faults) -> pd.DataFrame:
    """Give the images the classes and splits that the table's rows name."""
    rows = said.rows[said.rows.image >= 0]
    columns = pd.DataFrame({"the class": rows.label, "the split": rows.split}).replace("", None)
    given = agreed(columns, rows.image, faults).reindex(manifest.index)
    labels, splits = given["the class"], given["the split"]
    if said.overrule:
        if manifest["class"].nunique() > 1:
            faults.notice("The classes are the table's, and not the folders'.")
        manifest = manifest.assign(**{"class": labels.fillna("")})
    if manifest.split.ne("train").any():
        carved = manifest.split.eq("train") & splits.eq("validation")
        for at in manifest[splits.notna() & splits.ne(manifest.split) & ~carved].itertuples():
            what = f"is in the {at.split} folder, and the table says {splits[at.Index]}."
            faults.add(at.path, f"{what} Correct one, or --ignore the column.", "split")
        return manifest.assign(split=splits.fillna(manifest.split))
    if splits.dropna().eq("train").all():
        return manifest
    why = "Passed over, as no row puts them in a split"
    return _without(manifest.assign(split=splits), splits.isna(), why, faults)


def _labelled(manifest: pd.DataFrame, root: Path, faults: Faults) -> pd.DataFrame:
    """Less the images that are said to have no class."""
    keys = manifest["class"].map(key_of)
    unknown = keys.isin(["unknown", "unk"])
    homes = {*manifest.split[unknown]}
    unlabelled = keys.str.fullmatch(UNLABELLED.pattern) | (unknown & ("train" not in homes))
    if homes == {"train"}:
        faults.add(
            manifest["class"][unknown].iloc[0],
            "may be a class, or images that have none. Name it 'unlabelled' to pass them over, or "
            "give the class another name, such as 'other'.",
        )
    manifest = _without(manifest, unlabelled, "Passed over, as unlabelled", faults)
    classes = sorted({*manifest["class"]} - {""})
    if len(classes) < 2:
        found = f"only the class {some([*map(repr, classes)])}" if classes else "no class"
        where = " in its splits" if manifest.split.ne("train").any() else ""
        how = "a subfolder each, or a column of a table (--concepts), named with --class-column."
        faults.add(root, f"has {found}{where}. Give two or more: {how}")
        faults.check()
    return manifest.assign(
        error=manifest.error.mask(manifest["class"] == "", "is in no class. Give it one.")
    )


def _crossing_copies(manifest: pd.DataFrame) -> pd.Series:
    """Mark as errors all copies in two classes, and in two splits all but the last split's."""
    errors = pd.Series("", manifest.index, dtype=object)
    sound = in_split_order(manifest[manifest.error == ""])
    for _, same in sound[sound.digest.duplicated(keep=False)].groupby("digest"):
        for image, row in same.iterrows():
            for column in "split", "class":
                twins = same.path[same[column] != row[column]]
                if len(twins) and (column == "class" or row.split != same.split.iloc[-1]):
                    errors[image] = (
                        f"is the same image as {twins.iloc[-1]}, in another {column}. Remove one."
                    )
    return errors


def _check_counts(manifest: pd.DataFrame, faults: Faults) -> None:
    sound = manifest[manifest.error == ""]
    least = 2 if sound.split.ne("train").any() else 3
    counts = sound[sound.split == "train"].groupby("class").digest.nunique()
    for label, count in counts.reindex(sorted({*manifest["class"]} - {""}), fill_value=0).items():
        if count < least:
            what = f"has {count} different readable images to train on, and needs {least}."
            faults.add(f"class {label!r}", f"{what} Add some, or check its spelling.", "few")
