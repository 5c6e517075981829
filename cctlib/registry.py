"""Heads, loss terms, data sets and recipes by name. Plug-ins and users add theirs alike."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, get_args

from cctlib import plugins
from cctlib.errors import InputError
from cctlib.files import digest
from cctlib.spec import NAME, DataSpec, Spec

if TYPE_CHECKING:  # reading a recipe need not wait for torch
    from torch import Tensor, nn


class Sizes(NamedTuple):
    dim: int  # the width of the backbone's tokens
    classes: int
    global_concepts: int
    spatial_concepts: int


Build = Callable[[Spec, Sizes], "nn.Module"]
Term = Callable[[Any, "Tensor", Mapping[str, "Tensor"]], "Tensor"]  # output, labels, targets
Concepts = Literal["all", "global", "independent", "none"]
T = TypeVar("T")


class HeadEntry(NamedTuple):
    build: Build
    concepts: Concepts  # which of the data's it is told of, and gets targets for
    label: str  # its name in tables and pictures
    latent: str  # what it calls a concept that it finds for itself

    @property
    def from_plugin(self) -> bool:
        return plugins.provides(HEADS.group, self.build)


class Registry(dict[str, T]):
    """Whatever the plug-ins of one `group` of entry points register, and whatever users do."""

    def __init__(self, kind: str, group: str, register: str = "") -> None:
        self.kind = kind
        self.group = group
        self.register = register

    def loaded(self) -> dict[str, T]:
        plugins.load(self.group)
        return self

    def named(self, name: str) -> T:
        if name not in self.loaded():
            choices = f" Choose from: {', '.join(self)}." if self else ""
            raise InputError(
                f"There is no {self.kind} {name!r}.{choices} If it is your own, call "
                f"cctlib.{self.register} first."
            )
        return self[name]


HEADS = Registry[HeadEntry]("model", "cctlib.models", "register_head")
LOSSES = Registry[Term]("loss term", "cctlib.models", "register_loss")
# `Backbone` classes that timm lacks, each with a static method `input_format(options)`.
BACKBONES = Registry[Any]("backbone", "cctlib.models")
DATASETS = Registry[Callable[[DataSpec], Any]]("data set", "cctlib.datasets", "register_dataset")
RECIPES = Registry[Path]("recipe", "cctlib.recipes", "register_recipe")


def register_head(
    name: str,
    build: Any = None,
    *,
    concepts: Concepts = "all",
    label: str = "",
    latent: str = "latent",
) -> Any:
    """Make `name` a model for any spec, recipe or table. Without `build`, this is a decorator.

    Args:
        build: a function or class that takes the `Spec` and the `Sizes`, and gives a module. That
            is called as `head(summary, patches)`, and returns a `HeadOutput`, an `Evidence`, or
            just logits. If it sets `needs_patches = False`, `patches` is None.
        concepts: which of the data's concepts the head learns: "all", in their two streams;
            the "global" ones; all as "independent" global ones, which share no total; or "none".
        label: its name in tables and pictures; by default `name`.
        latent: the word that numbers the concepts which it finds without labels.
    """
    if build is None:
        return partial(register_head, name, concepts=concepts, label=label, latent=latent)
    if concepts not in get_args(Concepts):
        raise InputError(f"concepts must be one of {get_args(Concepts)}, not {concepts!r}.")
    _check(name, build, ("spec", "sizes"))
    entry = HeadEntry(build, concepts, label or name, latent)
    if not entry.from_plugin and name in HEADS.loaded() and HEADS[name].from_plugin:
        raise InputError(f"{name!r} is one of cctlib's own models. Choose another name.")
    HEADS[name] = entry
    return build


def register_loss(name: str, term: Any = None) -> Any:
    """Let a spec add `term(output, labels, targets)`, a mean over the batch, to any model's loss.

    Its weight goes in `train.losses`, under `name`. Without `term`, this is a decorator.
    """
    if term is None:
        return partial(register_loss, name)
    _check(name, term, ("output", "labels", "targets"))
    LOSSES[name] = term
    return term


def register_dataset(name: str, load: Callable[[DataSpec], Any]) -> None:
    """Make `name` a spec's `data.name`. `load` takes the spec's `data`, and gives an `ImageSet`."""
    _check(name, load, ("spec",))
    DATASETS[name] = load


def register_recipe(name: str, file: str | Path) -> None:
    """Let `cctlib.recipe` and `cctlib run` find a YAML file by name."""
    RECIPES[name] = Path(file)


def label_of(model: str) -> str:
    return HEADS[model].label if model in HEADS.loaded() else model


def code_of(spec: Spec) -> str:
    """Digest the source of what a user has registered for this run; return "" if nothing.

    It reads the registered function, or the class's methods, and not what those call.
    """
    own: list[Any] = [LOSSES[name] for name in spec.train.losses if name in LOSSES]
    if spec.model in HEADS and not HEADS[spec.model].from_plugin:
        own.append(HEADS[spec.model].build)
    sources = []
    for each in own:
        functions = vars(each).values() if inspect.isclass(each) else [each]
        for function in functions:
            with suppress(OSError, TypeError):  # typed at a prompt, or no function
                sources.append(inspect.getsource(function))
    return digest(sources) if sources else ""


def _check(name: object, function: Any, arguments: tuple[str, ...]) -> None:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise InputError(
            f"{name!r} cannot be a name, which becomes part of a file's. Use lower-case letters, "
            "digits, - and _."
        )
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        raise InputError(
            f"To register {name!r}, give a function or class that takes ({', '.join(arguments)})."
        ) from None
