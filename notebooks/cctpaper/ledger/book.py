"""Reads `claims.yaml`, and refuses what the ledger could not use."""

import operator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from cctlib.runs import COLUMNS, read_yaml
from cctlib.spec import Spec, Strict

FILE = Path(__file__).with_name("claims.yaml")

REPRODUCED = "reproduced"  # this and the next are for runs at the paper's scale
REFUTED = "not reproduced"
AGREES = "agrees"  # and these two for runs on stand-ins
DISAGREES = "disagrees"
INCONCLUSIVE = "inconclusive"
UNTESTED = "not tested"
VERDICTS = (REPRODUCED, REFUTED, AGREES, DISAGREES, INCONCLUSIVE, UNTESTED)

Kind = Literal["comparison", "accuracy", "design"]
RELATIONS = {
    "is": operator.eq,
    "is_not": operator.ne,
    "under": operator.lt,
    "at_most": operator.le,
    "over": operator.gt,
}
# Each measure: how many of `theirs` it takes, and whether it needs a `bar`.
MEASURES = {
    "level": (range(1), True),
    "gap": (range(1, 100), False),
    "mean_gap": (range(1, 2), False),
    "gap_by_classes": (range(1, 2), False),
    "remains": (range(2, 3), False),
    "proposition": (range(1), False),
    "parameters": (range(1), True),
    "extra_parameters": (range(1, 2), True),
    "extra_time": (range(1, 2), True),
    "memory_growth": (range(1, 2), True),
}
# Each phrase, and the blanks that it may have.
BLANKS = {
    "level": "ours bar beside",
    "gap": "ours theirs which gap",
    "mean_gap": "ours theirs which gap",
    "best_of": "method count",
    "gap_by_classes": "ahead count gap",
    "remains": "ours gain released_gain share",
    "share": "percent",
    "proposition": "count trials",
    "parameters": "ours",
    "extra_parameters": "ours bar",
    "extra_time": "ours bar frozen",
    "frozen": "times",
    "memory_growth": "fewest most factors",
    "against": "ours theirs",
    "timed": "batch hardware",
    "weighed": "batch",
    "at_scale": "seeds",
    "smaller": "backbone images seeds",
    "papers": "network",
    "missing": "methods",
    "epochs": "ours theirs",
    "size": "ours theirs",
    "rate": "ours theirs",
    "tally_few_seeds": "count",
}
WITHOUT_BLANKS = """
    no_share none_left over_images over_paired_images over_nothing in_words
    no_training stronger_baseline sizes these_weights above within below other_network other_data
    same_recipe tally rules differences verdicts smoke
"""
BLANKS |= dict.fromkeys(WITHOUT_BLANKS.split(), "")


def _check_blanks(text: str, blanks: str) -> None:
    try:
        text.format(**dict.fromkeys(blanks.split(), ""))
    except (AttributeError, LookupError, ValueError):
        raise ValueError(f"{text!r} may have only the blanks {blanks.split()}") from None


def _check_names(given: Any, known: Any, what: str) -> None:
    unknown = [name for name in given if name not in known]
    if unknown:
        raise ValueError(f"there is no {what} {unknown[0]!r}; choose from {', '.join(known)}")


class Side(Strict):
    """Some of a recipe's runs."""

    model: str
    setting: str = ""
    sweep: str = ""
    where: dict[str, dict[str, float | str]] = {}  # as in {train.lr: {over: 0.1}}
    train_sizes: bool = False
    score: str = ""  # in place of the claim's

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_model_alone(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given

    @pydantic.model_validator(mode="after")
    def _known_conditions(self) -> Self:
        _check_names(self.where, COLUMNS, "field")
        for condition in self.where.values():
            _check_names(condition, RELATIONS, "relation")
            for relation, value in condition.items():
                if isinstance(value, str) and not relation.startswith("is"):
                    raise ValueError(f"{relation} needs a number; write 1e-4 as 1.0e-4")
        return self

    @property
    def name(self) -> str:
        """As in `published.yaml`."""
        return self.setting if self.setting == "wide-resnet" else self.model

    def takes(self, spec: Spec) -> bool:
        return spec.model == self.model and all(
            RELATIONS[relation](operator.attrgetter(field)(spec), value)
            for field, condition in self.where.items()
            for relation, value in condition.items()
        )


class Check(Strict):
    """A claim and its test, as the head of `claims.yaml` explains."""

    statement: str
    measure: str
    kind: Kind = "comparison"
    recipe: str = ""
    score: str = "accuracy"
    ours: Side = Side(model="cct-sa")
    theirs: tuple[Side, ...] = ()
    bar: float | str | None = None
    beside: str = ""
    benchmark: str = "overhead"
    grounds: Annotated[tuple[str, ...], Field(min_length=1)] = ("usual",)
    topics: tuple[str, ...] = ()
    see: str | None = None
    says: str = ""

    @pydantic.model_validator(mode="after")
    def _fits_its_measure(self) -> Self:
        _check_names([self.measure], MEASURES, "measure")
        rivals, needs_bar = MEASURES[self.measure]
        if len(self.theirs) not in rivals:
            raise ValueError(f"{self.measure} cannot take {len(self.theirs)} of `theirs`")
        if needs_bar != (self.bar is not None):
            raise ValueError(f"{self.measure} takes {'a' if needs_bar else 'no'} `bar`")
        if isinstance(self.bar, str) and self.theirs:
            raise ValueError(f"the `bar` of {self.measure} is a number")
        _check_blanks(self.statement, "task method")
        _check_blanks(self.says, BLANKS[self.measure])
        return self

    def say(self, **values: object) -> str:
        """The sentence on what was measured."""
        return (self.says or book().phrases[self.measure]).format(**values)


class Section(Strict):
    title: str
    tally: str
    caption: str
    mark: str = ""  # put before its statements where they stand among the paper's
    claims: tuple[Check, ...]

    @pydantic.field_validator("claims", mode="before")
    @classmethod
    def _one_for_each(cls, given: Any) -> Any:
        try:
            return [
                {name: x for name, x in claim.items() if name != "each"} | variation
                for claim in given
                for variation in claim.get("each", [{}])
            ]
        except (AttributeError, TypeError):
            raise ValueError("`claims` and `each` are lists of mappings") from None


class Ground(Strict):
    sources: tuple[Annotated[str, Field(pattern=r"^(paper|laptop)(/[^/]+)?$")], ...]
    title: str = ""
    extra: bool = False


class Task(Strict):
    network: str
    accuracy: str
    concept_accuracy: str = ""


class Page(Strict):
    introduction: str
    takeaways: tuple[str, ...]  # the starts of the statements that open the page
    figure: str
    tally: str
    rules: str
    differences: str
    fine_print: str


class Book(Strict):
    grounds: dict[str, Ground]
    shown_in: dict[str, dict[str, str]] = {}
    tasks: dict[str, Task]
    topics: tuple[str, ...]
    sections: dict[str, Section]
    rules: dict[str, str]
    phrases: dict[str, str]
    page: Page

    @pydantic.model_validator(mode="after")
    def _every_name_is_known(self) -> Self:
        for what, given, wanted in [
            ("rule", self.rules, VERDICTS),
            ("phrase", self.phrases, BLANKS),
        ]:
            _check_names(given, wanted, what)
            absent = [name for name in wanted if name not in given]
            if absent:
                raise ValueError(f"the {what} {absent[0]!r} is missing")
        for name, text in self.phrases.items():
            _check_blanks(text, BLANKS[name])
        for section in self.sections.values():
            for check in section.claims:
                _check_names(check.grounds, self.grounds, "ground")
                _check_names(check.topics or [check.recipe], self.topics, "topic")
                if check.measure not in ("proposition", "memory_growth"):
                    _check_names([check.recipe], self.tasks, "task")
        return self


def book() -> Book:
    """The file as it is now, so that an edit needs no new kernel."""
    return _parsed(FILE, FILE.read_bytes())


@cache
def _parsed(file: Path, content: bytes) -> Book:
    return Book.parse(read_yaml(file), f"the claims in {file}")


def say(phrase: str, **values: object) -> str:
    return book().phrases[phrase].format(**values)
