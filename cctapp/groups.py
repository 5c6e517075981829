"""Finds the photos that show one subject, so that no split divides them."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cctapp.duplicates import near_copies
from cctapp.reading.faults import Faults, some
from cctapp.reading.words import SUBJECT

EXPORTED = r"_(?:jpe?g|png|bmp|webp|tiff?)\.rf\.[0-9a-f]+\.\w+$"  # ends Roboflow's copies
DATE = r"(?<!\d)(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
NAMED = rf"(?<![a-z])({SUBJECT.pattern}[ _-]?[a-z]?\d+)"  # patient07, anywhere in a path
# A name up to its first, second or third number, as in p07_03; or the words of alice_03.
PREFIXES = [rf"^((?:\D*\d[^\W_]*[\W_]){{{count}}})" for count in (1, 2, 3)] + [r"^(\D+)\d+$"]
REPEATED = 0.25  # the least share of photos whose subject has another photo
SEVERAL = 5  # subjects of a class; with fewer, a prefix more likely names a variety
SETTINGS = 10  # fewer prefixes than this, if classes share them, are views or exposures


def find_groups(
    manifest: pd.DataFrame, subjects: pd.Series, faults: Faults, guess: bool = True
) -> np.ndarray:
    """Number each photo's group, and say what the photos were grouped by.

    Args:
        subjects: what a table says that each photo shows, by the manifest's index.
        guess: whether file names and likeness count too.
    """
    subjects = subjects[subjects.index.isin(manifest.index)]
    links = {
        "a value in the table": _links(subjects, manifest),
        "being copies": _links(manifest.digest, manifest),
    }
    if guess:
        paths = manifest.path.str.lower()
        if subjects.empty:
            named = subjects_in_names(paths, manifest["class"])
            examples = some(sorted(named.unique()))
            links[f"the subject in the file name ({examples})"] = _links(named, manifest)
        exported = paths.str.extract(f"([^/]+){EXPORTED}")[0].dropna()
        originals = exported + manifest["class"][exported.index]  # each class may have a 1.jpg
        alike = near_copies(np.stack(manifest.thumbnail), manifest["class"].to_numpy())
        links["being near copies"] = np.concatenate([_links(originals, manifest), alike])

    pairs = np.concatenate([*links.values()])
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(manifest), len(manifest)))
    count, groups = connected_components(graph, directed=False)
    if len(pairs):
        causes = " and by ".join(cause for cause, found in links.items() if len(found))
        faults.notice(
            f"Groups: {count:,}, the largest of {np.bincount(groups).max():,} images. Images are "
            f"grouped by {causes}, and no split that is drawn divides a group. If that is wrong, "
            "give --group-column a column of subjects, or none."
        )
    return groups


def _links(keys: pd.Series, manifest: pd.DataFrame) -> np.ndarray:
    """Return pairs of row numbers: each photo, and the first that has its key."""
    rows = pd.Series(manifest.index.get_indexer(keys.index))
    firsts = rows.groupby(pd.factorize(keys)[0]).transform("first")
    return np.stack([rows, firsts], 1)[rows != firsts].astype(int)


def subjects_in_names(paths: pd.Series, classes: pd.Series) -> pd.Series:
    """Return the subject of each photo whose lower-case path gives one.

    A subject is a word such as patient with a number, or else a prefix that repeats and of which
    most classes have several. So a class's name, a running number and a date are not subjects.
    """
    folders = paths.str.replace(r"[^/]*$", "", regex=True)
    named = paths.str.extract(NAMED)[0]
    if _repeats(named, folders).mean() >= REPEATED and named.groupby(classes).nunique().max() > 1:
        return named.dropna()

    stems = paths.str.replace(rf".*/|{DATE}[^/]*$|{EXPORTED}|\.\w+$", "", regex=True)
    for pattern in PREFIXES:
        prefixes = stems.str.extract(pattern)[0].str.strip(" _.-(")
        shared = classes.groupby(prefixes).transform("nunique") > 1
        if prefixes[_repeats(prefixes, folders)].nunique() < SETTINGS:
            prefixes = prefixes.mask(shared)  # exp1, exp2
        prefixes = prefixes.mask(shared & ~prefixes.str.contains(r"\d", na=False))  # dsc, img
        repeated = prefixes.where(_repeats(prefixes, folders))
        several = repeated.groupby(classes).nunique() >= SEVERAL
        if repeated.notna().mean() >= REPEATED and several.mean() > 0.5:
            return prefixes.dropna()
    return paths.iloc[:0]


def _repeats(keys: pd.Series, folders: pd.Series) -> pd.Series:
    """Flag the keys that occur twice in one folder. Numbers often start again in the next."""
    return keys.notna() & (folders + keys).duplicated(keep=False)
