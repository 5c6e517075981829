"""One stream's forward and backward pass: cctlib/method.py against the printed equations."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cctlib import ConceptHead
from cctlib.training import can_compile, choose_device
from cctpaper.benchmarks import printed
from cctpaper.benchmarks.measuring import Work, alternate
from cctpaper.benchmarks.record import Row


class Case(NamedTuple):
    model: str
    tokens: int
    concepts: int
    classes: int
    dim: int = 384
    batch: int = 64


CASES = {
    "global-sa": Case("cct-sa", 1, 100, 20),
    "global-boqsa": Case("cct-boqsa", 1, 100, 20),
    "spatial-ct": Case("ct", 256, 95, 200),
    "spatial-slots": Case("cct-sa", 256, 50, 200),
}


def passes(case: Case, compiled: bool = False) -> dict[str, Work]:
    """Return each form's pass in training mode, with frozen tokens and no dropout."""
    device = choose_device()
    slots = None if case.model == "ct" else case.model.removeprefix("cct-")
    head = ConceptHead(case.dim, case.classes, case.concepts, slots=slots, dropout=0)
    stream = head.stream("global").to(device)
    tokens = torch.randn(case.batch, case.tokens, case.dim, device=device)
    labels = torch.randint(case.classes, (case.batch,), device=device)
    forms: dict[str, Callable[[], Tensor]] = {
        "printed": lambda: printed.forward(stream, tokens)[0],
        "method": lambda: stream(tokens, stream.source(tokens)[0])[0],
    }
    if compiled:
        forms["compiled"] = torch.compile(forms["method"], dynamic=False)

    def step(form: Callable[[], Tensor]) -> None:
        stream.zero_grad()
        F.cross_entropy(form(), labels).backward()

    return {name: partial(step, form) for name, form in forms.items()}


def streams(cases: dict[str, Case] = CASES, rounds: int = 21, compiled: bool = True) -> list[Row]:
    compiled = compiled and can_compile(choose_device())
    return [
        {"setting": name, **case._asdict(), "seconds": alternate(passes(case, compiled), rounds)}
        for name, case in cases.items()
    ]
