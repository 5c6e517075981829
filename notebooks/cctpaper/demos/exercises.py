"""Tells a student whether an answer is right."""

from typing import Any

import torch


def check(answer: Any, expected: Any, hint: str) -> None:
    """Print whether the numbers agree to about three decimals. None stands for no answer."""
    if answer is None:
        print("Not answered yet. Replace the None, and run this cell again.")
        return
    answer = torch.as_tensor(answer).detach().double()
    expected = torch.as_tensor(expected).detach().double()
    if answer.shape != expected.shape:
        print(f"Wrong: the shape is {tuple(answer.shape)}, not {tuple(expected.shape)}. {hint}")
    elif not torch.allclose(answer, expected, atol=1e-3):
        print(f"Wrong: the shape is right, but the numbers are not. {hint}")
    else:
        print("Right.")
