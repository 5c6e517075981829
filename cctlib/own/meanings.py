"""What the cells of a concept's column mean: yes or no, a category, a place, or none of those."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from cctlib.own.faults import Fault, Faults
from cctlib.own.matching import Mark
from cctlib.own.sheets import key_of

# A spreadsheet saves TRUE and FALSE in its own language.
YES = "1 yes y true t ✓ ✔ wahr vrai verdadero verdadeiro vero waar"
NO = "0 no n false f ✗ ✘ falsch faux falso onwaar"
GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
VALUES: dict[str, bool | None] = {
    **dict.fromkeys(YES.split(), True),
    **dict.fromkeys(NO.split(), False),
    **dict.fromkeys(GAPS),
}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
FORMULA_ERROR = re.compile(r"#[a-z/0]+[!?]")
MOST_CONCEPTS = 1_000
MOST_VALUES = 30  # of a categorical column, unless the user says that it is one
YES_OR_NO = "yes or no"
CATEGORIES = "categories"
# What a row has for one concept: its name, value, x and y. A list of concepts has no value.
Cells = tuple[str, str | None, str, str]


def word_of(cell: str) -> str:
    """One spelling of a value: Big is big, and 1.0 is 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell).casefold()


def is_gap(cell: str) -> bool:
    return cell.casefold() in GAPS


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def is_yes_or_no(cells: Iterable[str]) -> bool:
    return all(word_of(cell) in VALUES for cell in cells)


class Meanings:
    """Gives each column a kind from all its cells, and then each different cell its marks."""

    def __init__(
        self,
        counts: Counter[Cells],
        categorical: Iterable[str],
        ignore: Iterable[str],
        faults: Faults,
    ) -> None:
        self.kinds: dict[str, str] = {}  # of each concept
        self.passed: dict[str, str] = {}
        self.of: dict[Cells, list[Mark] | Fault] = {}
        self._faults = faults
        self._chosen = dict.fromkeys(map(key_of, categorical), CATEGORIES)
        self._chosen |= dict.fromkeys(map(key_of, ignore), "ignored")
        places = (text for *_, x, y in counts for text in (x, y))
        self._commas = any("," in text and not THOUSANDS.fullmatch(text) for text in places)
        columns: dict[str, Counter[Cells]] = defaultdict(Counter)
        for cells, count in counts.items():
            columns[cells[0].casefold()][cells] = count
        for column in columns.values():
            self._read(next(iter(column))[0], column)

    def _read(self, name: str, column: Counter[Cells]) -> None:
        if not name:
            fault = Fault("no concept", "names no concept. Fill it in, or remove the row.")
            self.of |= dict.fromkeys(column, fault)
            return
        words: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for (_, cell, _, _), count in column.most_common():
            if cell and not is_gap(cell):
                words[word_of(cell)] += count
                spellings.setdefault(word_of(cell), word_of(cell) if is_number(cell) else cell)
        located = any(x or y for *_, x, y in column)
        kind = self._chosen.get(key_of(name), YES_OR_NO if located else _kind(name, words))
        if kind == CATEGORIES:
            concepts = {word: f"{name}: {spellings[word]}" for word in sorted(words)}
            self._categories(name, column, concepts)
            for word, count in words.items():
                if count == 1 and words.total() > 10 * len(words):
                    self._faults.notice("Seen only once, and perhaps misspelt", concepts[word])
        elif kind == YES_OR_NO:
            self.kinds[name] = kind
            ticked = set(words) == {"x"}
            for cells in column:
                _, cell, x, y = cells
                cell = "yes" if ticked and cell in ("x", "X") else cell
                try:
                    self.of[cells] = [_mark(name, cell, (x, y), self._commas)]
                except Fault as fault:
                    self.of[cells] = fault
        else:
            self.passed[name] = kind
            self.of |= {cells: [] for cells in column}

    def _categories(self, name: str, column: Counter[Cells], concepts: dict[str, str]) -> None:
        """`concepts` are the column's, by their words."""
        self.kinds |= dict.fromkeys(concepts.values(), CATEGORIES)
        for cells in column:
            own = word_of(cells[1] or "")
            if len(concepts) > MOST_CONCEPTS:
                what = f"{name!r} has over {MOST_CONCEPTS:,} values. Keep fewer."
                self.of[cells] = Fault("many values", what)
            elif FORMULA_ERROR.fullmatch(own):
                what = f"{name!r} is {cells[1]!r}. Mend the formula, or leave the cell blank."
                self.of[cells] = Fault("formula", what)
            elif is_gap(own):
                self.of[cells] = []
            else:
                self.of[cells] = [Mark(concept, word == own) for word, concept in concepts.items()]


def _kind(name: str, words: Counter[str]) -> str:
    """From the counts of its words, gaps aside. Any kind but the two named is passed over."""
    odd = sum(count for word, count in words.items() if word not in VALUES)
    if not odd or set(words) == {"x"}:
        return YES_OR_NO
    slips = odd <= max(1, words.total() / 20)  # these become faults, and not categories
    if slips and any(VALUES.get(word) for word in words):
        return YES_OR_NO
    if re.search(r"(\b|_)(?i:id)$|[a-z]I[Dd]$", name):
        return "identifiers"
    repeats = len(words) < words.total()
    if all(map(is_number, words)):
        codes = all(re.fullmatch(r"-?\d", word) for word in words)
        return CATEGORIES if codes and repeats else "numbers"
    prose = sum(len(word.split()) for word in words) > 3 * len(words)
    # A table of a few rows has little chance to repeat its values.
    few = len(words) <= 12 and not any(re.search(r"\d", word) for word in words)
    if not prose and len(words) <= MOST_VALUES and (few or 2 * len(words) <= words.total()):
        return CATEGORIES
    return "free text"


def _coordinate(text: str, commas: bool) -> float | None:
    """`commas`: other cells of the table show that its decimal mark is a comma."""
    if is_gap(text):
        return None
    if not is_number(text):
        raise Fault("no number", f"{text!r} is not a number. Give x and y in pixels.")
    if THOUSANDS.fullmatch(text) and ("," in text) != commas:
        what = f"{text!r} may be thousands or a decimal. Write it without the mark."
        raise Fault("thousands", what)
    return float(text.replace(",", "."))


def _mark(name: str, cell: str | None, place: tuple[str, str], commas: bool) -> Mark:
    """`cell` is None in a list of the concepts that are present."""
    x, y = (_coordinate(text, commas) for text in place)
    word = word_of(cell or "")
    if word not in VALUES:
        raise Fault(
            "no value",
            f"{name!r} is {cell!r}. Write 1 or 0, yes or no, or nothing; or if the column holds "
            "categories, say so with --categorical.",
        )
    value = VALUES[word]
    if x is None and y is None:
        return Mark(name, True if cell is None else value)
    if x is None or y is None:
        raise Fault("half a point", f"{name!r} has only one of x and y. Give both or neither.")
    if (x, y) == (0, 0) and value is None:
        what = f"{name!r} is at 0, 0, which often means hidden. Blank it, or write 1, 1."
        raise Fault("origin", what)
    if value is False and (x, y) != (0, 0):
        raise Fault("absent", f"{name!r} is absent, and yet has a point. Remove one of them.")
    return Mark(name, False) if value is False else Mark(name, True, (x, y))
