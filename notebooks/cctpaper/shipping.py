"""Keeps the heads that ship with the package small."""

from pathlib import Path

from cctlib.runs.model_file import read_whole, write
from cctlib.training.features import weights_digest

LARGE = 4096  # numbers in a tensor that is rounded


def halve(file: Path) -> None:
    """Round a saved model's large tensors to float16. It stays tied to its record."""
    card, state = read_whole(file)
    if not card.halved:
        large = (name for name, x in state.items() if x.is_floating_point() and x.numel() >= LARGE)
        state |= {name: state[name].half() for name in large}
        write(file, card.model_copy(update={"halved": weights_digest(state)}), state)
