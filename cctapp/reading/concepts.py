"""What the tables say of each image, as a data set's concepts and points."""

import numpy as np
import pandas as pd
import torch

from cctapp.reading.annotations import Annotations, agreed
from cctapp.reading.faults import Faults, some
from cctlib.data import NO_CONCEPT, Parts

MOST_POINTS = 16  # of one concept on one image


def concepts_of(said: Annotations, manifest: pd.DataFrame, faults: Faults) -> pd.DataFrame:
    """Return 0, 1 or NaN for each image and concept. An image's rows overrule its class's."""
    rows = said.rows
    marks = said.marks[sorted(said.marks, key=str.casefold)]
    own = rows.image >= 0
    by_image = agreed(marks[own], rows.image[own], faults)
    by_class = agreed(marks[~own], rows.label[~own].str.casefold(), faults)
    classes = manifest["class"].str.casefold()
    found = by_image.reindex(manifest.index).fillna(
        by_class.reindex(classes).set_axis(manifest.index)
    )
    if said.complete:
        named = manifest.index.isin(by_image.index) | classes.isin(by_class.index)
        found.loc[named] = found[named].fillna(0)
    # A table of images need hold no concepts. A table of classes has no other use.
    if len(rows) and not marks.eq(1).any(axis=None) and (said.kinds or not own.any()):
        passed = some([f"{name} ({why})" for name, why in said.passed.items()], 12)
        hint = f" It passed over {passed}; --categorical takes a column as it is." if passed else ""
        faults.add("the table", f"marks no concept as present. Mark some with 1 or yes.{hint}")
    return found.astype("f4")


def points_of(said: Annotations, manifest: pd.DataFrame, faults: Faults) -> pd.DataFrame:
    """Return a row for each point: its `concept`, `image`, `x`, `y`, and `number` there."""
    each = [x.assign(concept=name, image=said.rows.image) for name, x in said.points.items()]
    points = pd.concat(each or [pd.DataFrame(columns=["x", "y", "concept", "image"])])
    faults.each(
        points.index[points.image < 0], "a class has no x and y. Name an image, or remove them."
    )
    usable = manifest.loc[manifest.digest != "", ["path", "width", "height"]]
    points = points.drop_duplicates().join(usable, on="image", how="inner")
    inside = points.x.between(0, points.width) & points.y.between(0, points.height)
    for at in points[~inside].itertuples():
        size = f"{at.width} x {at.height} px upright"
        what = f"({at.x:g}, {at.y:g}) is outside {at.path}, which is {size}."
        faults.add(at.Index, f"{what} Count pixels from its top left.", "outside")
    largest = points[["x", "y"]].to_numpy().max(initial=0)
    if len(points) and largest <= 1:
        faults.add("the table", "every x and y is 1 or less. Give pixels, not shares of a side.")
    elif len(points) and largest <= 100 and points[["width", "height"]].max(axis=1).min() >= 200:
        faults.notice(
            "Every x and y is 100 or less, on far larger images. They are read as pixels; if they "
            "are percent, convert them."
        )
    points["number"] = points.groupby(["concept", "image"]).cumcount().to_numpy()
    what = f"a concept has over {MOST_POINTS} points on this image. Keep fewer."
    faults.each(points.index[points.number == MOST_POINTS], what)
    # A point on the far edge belongs to the last pixel.
    return points.assign(
        x=np.minimum(points.x, points.width - 0.5), y=np.minimum(points.y, points.height - 0.5)
    )


def with_no_concept(marks: pd.DataFrame) -> pd.DataFrame:
    """Add a concept for images that have none, since their attention has to go somewhere."""
    none = marks.sum(axis=1, skipna=False) == 0
    if NO_CONCEPT in marks or not marks.shape[1] or not (none.any() or marks.shape[1] == 1):
        return marks
    return marks.assign(**{NO_CONCEPT: none.astype("f4").where(none | marks.eq(1).any(axis=1))})


def parts_of(points: pd.DataFrame, marks: pd.DataFrame) -> Parts | None:
    """Return a part for each point that a concept may have, and a concept for the background."""
    if not len(points):
        return None
    names = sorted(points.concept.unique(), key=str.casefold)
    wide = points.pivot(index="image", columns=["concept", "number"], values=["x", "y"])
    wide = wide.reindex(marks.index)
    parts = sorted(wide.x.columns, key=lambda part: (names.index(part[0]), part[1]))
    places = np.stack([wide[axis][parts] for axis in "xy"], -1)
    placed = wide.x.xs(0, axis=1, level="number")[names].notna()
    present = marks[names].where(marks[names] == 0).mask(placed, 1).assign(**{NO_CONCEPT: np.nan})
    return Parts(
        (*names, NO_CONCEPT),
        torch.tensor(present.to_numpy("f4")),
        torch.eye(len(names) + 1)[:, [names.index(name) for name, _ in parts]],
        torch.tensor(places.astype("f4")),
        tuple(name for name, _ in parts),
    )
