"""What a model knows of the folder that it came from, and what a person has changed since."""

import difflib
import unicodedata
from collections.abc import Sequence
from typing import Any

from cctlib.errors import InputError
from cctlib.spec import Strict
from cctlib.training import Names


class Detector(Strict):
    """Finds a mark on a photo."""

    weights: tuple[float, ...]  # on a patch's token, and then a bias; the mark is above 0
    colours: tuple[int, ...]  # the mark's own, as bins; with none, it is whole patches
    area: float  # the share of a photo that it usually covers


class Suspect(Strict):
    """Something that marks one class in the training photos, and seems not to be the object."""

    name: str
    class_name: str
    strength: float  # from 0 to 1
    share: float  # percent of the class's training photos that have it
    lean: float  # points of probability that the class gains, if it is pasted on other photos
    detector: Detector | None  # None if the class's photos are grey, and the others' are not
    removed: bool = False

    def __str__(self) -> str:
        change = f"{self.lean:+.0f} points."
        if not self.detector:
            return (
                f"{self.name}: {self.share:.0f}% of the photos of {self.class_name} are grey. "
                f"Making other photos grey changes that class's probability by {change}"
            )
        return (
            f"{self.name}: on {self.share:.0f}% of the photos of {self.class_name}. Pasted on "
            f"other photos, it changes that class's probability by {change}"
        )

    __repr__ = __str__


class Origin(Strict):
    reading: dict[str, Any] = {}  # the options of `read_folder`
    tables: tuple[str, ...] = ()  # digests of their files' names
    rules: tuple[dict[str, Any], ...] = ()  # the rows of `cctlib.rules`
    names: Names | None = None  # as the data gives them, if any has been changed
    dropped: tuple[str, ...] = ()  # concepts that were taken out of the data
    removed: tuple[str, ...] = ()  # all that repairs have removed, by the names that they had
    suspects: tuple[Suspect, ...] = ()

    @classmethod
    def of(cls, model: Any) -> "Origin":
        return cls.parse(model.origin, "this model's record of its folder")

    def every_name(self, names: Names) -> list[str]:
        return [name for _, each in names for name in each] + [x.name for x in self.suspects]


def found_among(name: str, known: Sequence[str]) -> str:
    """Return the model's own spelling of a name that a person typed."""
    for plain in (str, lambda text: _spelling(text).casefold()):
        for each in known:
            if plain(each) == plain(name):
                return each
    nearest = difflib.get_close_matches(str(name), [*dict.fromkeys(known)], 3, 0)
    close = ", ".join(map(repr, nearest))
    raise InputError(f"The model has nothing named {name!r}. The nearest names are {close}.")


def _spelling(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def renamed(names: Names, origin: Origin, old: str, new: str) -> tuple[Names, Origin]:
    """Change a name. A class and a concept that share it are renamed together."""
    known = origin.every_name(names)
    old = found_among(old, known)
    new = _spelling(new)
    if not new or not new.isprintable():
        raise InputError(f"{new!r} cannot be a name. Give some words.")
    if new.casefold() in {name.casefold() for name in known if name != old}:
        raise InputError(f"Something else in the model is named {new!r}. Choose another name.")

    def now(name: str) -> str:
        return new if name == old else name

    suspects = tuple(
        each.model_copy(update={"name": now(each.name), "class_name": now(each.class_name)})
        for each in origin.suspects
    )
    changed = origin.model_copy(update={"names": origin.names or names, "suspects": suspects})
    return Names(**{kind: tuple(map(now, each)) for kind, each in names}), changed
