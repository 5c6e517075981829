"""What people write in headings, cells and folders' names, and what it means."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

import pandas as pd

# A spreadsheet saves TRUE and FALSE in its own language.
YES = "1 yes y true t present positive pos ✓ ✔ wahr vrai verdadero verdadeiro vero waar"
NO = "0 no n false f absent negative neg ✗ ✘ falsch faux falso onwaar"
GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "unknown", "unk", "missing"}
GAPS |= {"not known", "not recorded", "not available", "not assessed", "unspecified"}
VALUES = dict.fromkeys(YES.split(), 1.0) | dict.fromkeys(NO.split(), 0.0)
# Each negating part of a phrase, and what stands in its place in the affirmative one.
NEGATIONS = dict.fromkeys("not no non never n't n\u2019t out un in ir less free".split(), "")  # noqa: SIM905
NEGATIONS |= {"absent": "present", "negative": "positive"}
PRESENCE = re.compile("seen|visible|observed|detected|found|present|shown|noted|positive")
LIST = re.compile(r"""[;|]|^\[.*,.*\]$|['"],? ?['"]""")  # as in a;b or [1, 2] or ('a', 'b')
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)

HEADINGS = {
    "image": "image img file filename filepath path imagename imagefile imagepath photo",
    "class": "class classname label category",
    "outcome": "target y diagnosis dx outcome groundtruth classid labelid categoryid classindex",
    "split": "split set subset partition",
    "concept": "concept attribute",
    "value": "value present",
    "x": "x",
    "note": "note notes comment comments remark remarks",
}
ROLES = {word: role for role, words in HEADINGS.items() for word in words.split()}
ID = r"(id|no|nr|number|code|name|key|uid)?"
# Headings of who or what was photographed, and of how the row came to be.
SUBJECT = re.compile(
    "(patient|subject|participant|person|donor|individual|animal|lesion|specimen|sample|case|"
    f"slide|tile|study|series|video|sequence|burst|group|eye|plant){ID}"
)
PROVENANCE = re.compile(
    "(annotat(or|edby|ion)|rater|label+e(r|dby)|reviewer|grader|reader|worker|user|author|"
    f"photographer|operator|source|licen[cs]e|batch|k?fold|date|time(stamp)?|version){ID}"
)
# Names of folders.
UNLABELLED = re.compile(r"(un|no|not|to)(label+(s|ed)?|sort(ed)?|class(ified)?|annotated|predict)")
STORAGE = re.compile(
    r"(.*images?|.*imgs?)?(part|batch|shard|chunk|folder|disk|vol|upload|images?)\d+"
)
# As in train, Training, trainval, TestData or seg_test.
SPLIT = re.compile(
    r"(?<![a-z])(train|test|val)(ing|id|idation|idate|val)?[ _-]?(data|images)?(set)?(?![a-z])"
)


@lru_cache(maxsize=4096)  # most of a table's cells are the same few words
def tidy(name: str) -> str:
    """Return one spelling: macOS stores accents apart from letters, and people add spaces."""
    readable = name.encode(errors="surrogateescape").decode(errors="replace")
    return " ".join(unicodedata.normalize("NFC", readable).split())


def key_of(heading: str) -> str:
    return re.sub(r"[\s_-]", "", tidy(heading)).casefold()


def role_of(heading: str) -> str:
    return ROLES.get(key_of(heading), "")


def is_identifier(heading: str) -> bool:
    return bool(re.search(r"(\b|_)(?i:id)$|[a-z]I[Dd]$", heading))


def whole(cell: str) -> str:
    """Return 1.0 as 1, since a spreadsheet writes either."""
    return re.sub(r"^([+-]?\d+)([.,]0+)?([eE]\+00)?$", r"\1", cell)


def word_of(cell: str) -> str:
    """Return one spelling of a value, and the empty string for a gap."""
    word = whole(cell.casefold().replace("−", "-"))
    return "" if word in GAPS else re.sub(r"^\+(?=\d+$)|^-(?=0$)", "", word)


def denies(phrase: str, other: str) -> bool:
    """Tell whether a phrase is the negation of the other, as "not seen" is of "seen"."""
    key = key_of(phrase)
    return any(x in key and key.replace(x, NEGATIONS[x], 1) == key_of(other) for x in NEGATIONS)


def several_labels(labels: set[str]) -> set[str]:
    """Return those of a column's labels that list several classes.

    A name may hold spaces or commas, so "leaf rust" is a list only if "leaf" and "rust" are both
    labels too, or if a few words are combined in many ways and at many lengths.
    """
    words = {x: tuple(re.split(r",? and |[ ,/+&]+", x.casefold())) for x in labels}
    known = set(words.values())
    combined = len(known) > 1.5 * len(set().union(*known)) and len({*map(len, known)}) > 2

    def divides(run: tuple[str, ...]) -> bool:
        halves = ((run[:n], run[n:]) for n in range(1, len(run)))
        return any(combined or (a in known and (b in known or divides(b))) for a, b in halves)

    return {label for label in labels if LIST.search(label) or divides(words[label])}


def is_prose(cells: Collection[str]) -> bool:
    return sum(len(cell.split()) for cell in cells) > 3 * len(cells)


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def is_yes_or_no(cells: Iterable[str]) -> bool:
    return {*map(word_of, cells)} <= {"", *VALUES}


def says_yes(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.map(word_of).map(VALUES.get).eq(1)


def split_of(name: str, alone: bool = False) -> str:
    """Return the split that a name speaks of, if any. `alone`: and it says nothing else."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    found = SPLIT.fullmatch(words) if alone else SPLIT.search(words)
    return found[1].replace("val", "validation") if found else ""
