"""Decides which columns of a table name the image, the class and the split."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from cctlib.errors import InputError
from cctlib.own.faults import some
from cctlib.own.listing import split_of
from cctlib.own.matching import Finder
from cctlib.own.meanings import is_gap, is_number, is_yes_or_no
from cctlib.own.sheets import Sheet, key_of, role_of

SAMPLE = 200  # different values of a column that are looked up


@dataclass(frozen=True)
class Choices:
    """What the user says of a table, which overrules what its cells suggest."""

    image_column: str | None = None
    class_column: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    encoding: str | None = None

    @property
    def keys(self) -> list[str]:
        return [name for name in (self.image_column, self.class_column) if name]


class Roles(NamedTuple):
    """Columns, by their places."""

    images: list[int]
    label: int | None
    split: int | None
    passed: dict[int, str]  # and why
    rest: list[int]  # those that may be concepts


def roles_of(sheet: Sheet, finder: Finder, choices: Choices) -> Roles:
    header = sheet.header
    values: list[list[str]] = [[] for _ in header]  # each column's different ones
    for at, cell in Counter(chain.from_iterable(map(enumerate, sheet.rows.values()))):
        if cell and at < len(header):
            values[at].append(cell)

    def named(names: Iterable[str | None]) -> list[int]:
        keys = {key_of(name) for name in names if name}
        return [at for at, heading in enumerate(header) if key_of(heading) in keys]

    passed = dict.fromkeys(named(choices.ignore), "ignored")
    taken = {*passed, *named([*choices.keys, *choices.categorical])}
    free = {at: values[at] for at in range(len(header)) if at not in taken}
    # Under no known heading, yes and no are a concept's, though a file be called 1.png.
    unknown = {at: x for at, x in free.items() if not role_of(header[at]) and not is_yes_or_no(x)}
    labels = [at for at in free if role_of(header[at]) == "class"]
    labels.sort(key=lambda at: -_share(values[at], finder.label))
    like_classes = [at for at, x in unknown.items() if _share(x, finder.label) > 0.5]
    by_class = any(len(values[at]) == len(sheet.rows) for at in [*labels, *like_classes])

    headed = {at: x for at, x in free.items() if role_of(header[at]) == "image"}
    unheaded = {at: x for at, x in unknown.items() if at not in like_classes}
    if not header[0] and all(map(is_number, values[0])):  # the row numbers of pandas and R
        unheaded.pop(0, None)
    found = _image_columns(headed, unheaded, finder, by_class)
    images = named([choices.image_column]) or found
    labels += [at for at in like_classes if not images or _follows(sheet, at, images[0], finder)]
    label = next(iter(named([choices.class_column]) or labels), None)
    if not images and label is None:
        raise InputError(
            f"none of its columns ({some([*filter(None, header)], 12)}) names this folder's images "
            "or classes. Check the folder, or name one with --image-column or --class-column."
        )
    splits = [at for at, x in free.items() if at not in labels and _is_split(header[at], x)]
    split = splits[0] if splits and images else None

    for why, columns in {"images": found, "classes": labels, "splits": splits}.items():
        passed |= {at: f"also names {why}" for at in columns if at not in (*images, label, split)}
    used = {*images, label, split, *passed}
    return Roles(images, label, split, passed, [at for at in range(len(header)) if at not in used])


def _share(values: list[str], known: Callable[[str], object]) -> float:
    sample = values[:: max(1, len(values) // SAMPLE)]
    return sum(bool(known(value)) for value in sample) / max(1, len(sample))


def _image_columns(
    headed: dict[int, list[str]], unheaded: dict[int, list[str]], finder: Finder, by_class: bool
) -> list[int]:
    """Those that name images. Bare numbers come last, as ages and counts are numbers too."""
    shares = {at: _share(x, finder.images) for at, x in (headed | unheaded).items()}
    worded = [at for at, x in unheaded.items() if _share(x, is_number) < 0.5]
    found = [at for at in [*headed, *worded] if shares[at] > 0.5] or list(headed)
    if found or by_class:
        return found
    numbers = [at for at in unheaded if at not in worded and shares[at] > 0.5]
    most = max((len(unheaded[at]) for at in numbers), default=0)
    varied = [at for at in numbers if 2 * len(unheaded[at]) > most]
    return varied or [at for at in worded if shares[at]][:1]


def _follows(sheet: Sheet, at: int, image: int, finder: Finder) -> bool:
    """Whether a column gives most images their own class."""
    rows = [row for row in islice(sheet.rows.values(), SAMPLE) if max(at, image) < len(row)]
    same = [finder.label(row[at]) in {i.label for i in finder.images(row[image])} for row in rows]
    return sum(same) > 0.75 * len(same)


def _is_split(heading: str, values: list[str]) -> bool:
    splits = [split_of(value, whole=True) for value in values if not is_gap(value)]
    if role_of(heading) == "split":
        return any(splits)
    return all(splits) and len(set(splits)) > 1
