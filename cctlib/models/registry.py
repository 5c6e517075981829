"""Heads and loss terms by name. Ours, the rivals and yours are all found here."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, get_args, overload

from cctlib.errors import InputError
from cctlib.files import digest
from cctlib.spec import NAME, ModelName, Spec

if TYPE_CHECKING:  # reading a recipe need not wait for torch
    from torch import Tensor, nn


class Sizes(NamedTuple):
    dim: int  # the width of the backbone's tokens
    classes: int
    global_concepts: int
    spatial_concepts: int


Build = Callable[[Spec, Sizes], "nn.Module"]
Term = Callable[[Any, "Tensor", Mapping[str, "Tensor"]], "Tensor"]  # output, labels, targets
Concepts = Literal["all", "global", "none"]
F = TypeVar("F", bound=Callable[..., Any])


class Head(NamedTuple):
    build: Build
    concepts: Concepts  # which of the data's it is told of, and gets targets for


HEADS: dict[str, Head] = {}
LOSSES: dict[str, Term] = {}


@overload
def register_head(name: str, build: F, *, concepts: Concepts = "all") -> F: ...
@overload
def register_head(name: str, *, concepts: Concepts = "all") -> Callable[[F], F]: ...
def register_head(name: str, build: Any = None, *, concepts: Concepts = "all") -> Any:
    """Make `name` a model for any spec, recipe or table. Without `build`, this is a decorator.

    Args:
        build: a function or class that takes the `Spec` and the `Sizes`, and gives a module. That
            is called as `head(summary, patches)`, and returns a `HeadOutput`, an `Evidence`, or
            just logits. If it sets `needs_patches = False`, `patches` is None.
        concepts: "global" or "none", for a head that has no use for the data's other concepts.
    """
    if build is None:
        return partial(register_head, name, concepts=concepts)
    if concepts not in ("all", "global", "none"):
        raise InputError(f"concepts must be 'all', 'global' or 'none', not {concepts!r}.")
    _check(name, build, ("spec", "sizes"))
    if name in get_args(ModelName) and not _ours(build):
        raise InputError(f"{name!r} is one of cctlib's own models. Choose another name.")
    HEADS[name] = Head(build, concepts)
    return build


@overload
def register_loss(name: str, term: F) -> F: ...
@overload
def register_loss(name: str) -> Callable[[F], F]: ...
def register_loss(name: str, term: Any = None) -> Any:
    """Let a spec add `term(output, labels, targets)`, a mean over the batch, to any model's loss.

    Its weight goes in `train.losses`, under `name`. Without `term`, this is a decorator.
    """
    if term is None:
        return partial(register_loss, name)
    _check(name, term, ("output", "labels", "targets"))
    LOSSES[name] = term
    return term


def head_named(name: str) -> Head:
    if name not in HEADS:
        raise InputError(
            f"There is no model {name!r}. Choose from: {', '.join(HEADS)}. If it is your own, call "
            "cctlib.register_head first."
        )
    return HEADS[name]


def loss_named(name: str) -> Term:
    if name not in LOSSES:
        raise InputError(f"There is no loss term {name!r}. Call cctlib.register_loss first.")
    return LOSSES[name]


def code_of(spec: Spec) -> str:
    """A digest of the source of what a user has registered for this run; empty if nothing.

    It reads the registered function, or the class's methods, and not what those call.
    """
    own: list[Any] = [LOSSES[name] for name in spec.train.losses if name in LOSSES]
    if spec.model in HEADS and not _ours(HEADS[spec.model].build):
        own.append(HEADS[spec.model].build)
    sources = []
    for each in own:
        for function in vars(each).values() if inspect.isclass(each) else [each]:
            with suppress(OSError, TypeError):  # typed at a prompt, or no function
                sources.append(inspect.getsource(function))
    return digest(sources) if sources else ""


def _ours(build: object) -> bool:
    return getattr(build, "__module__", "").startswith("cctlib.")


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
