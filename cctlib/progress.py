"""Progress and notices, for a terminal, a notebook, or a log."""

import json
import os
import sys
import warnings
from typing import Any, Literal

from tqdm import std

from cctlib.errors import CCTWarning

# `cctlib reproduce` names a file here, and relays the events that its notebooks append to it.
LOG_VARIABLE = "CCT_PROGRESS_LOG"
Event = Literal["progress", "warning", "trained", "redrew", "kept", "asked"]


def log(event: Event, text: str) -> None:
    file = os.environ.get(LOG_VARIABLE)
    if file:
        with open(file, "a", encoding="utf-8") as stream:
            stream.write(json.dumps([event, text]) + "\n")


def say(text: str, event: Event = "progress") -> None:
    """Report on the work. Under `cctlib reproduce` this stays out of the notebook's outputs."""
    if LOG_VARIABLE in os.environ:
        log(event, text)
    elif _is_rank_zero():
        print(text, flush=True)


def _is_rank_zero() -> bool:
    """Tell whether this process may print. Under `torchrun`, only the first does."""
    return os.environ.get("RANK", "0") == "0"


def warn(text: str) -> None:
    log("warning", text)
    warnings.warn(text, CCTWarning, stacklevel=2)


class _Lines:
    """Takes a bar's redraws and says each as a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            say(text.strip())

    def flush(self) -> None:
        pass


def bar(description: str, total: int, unit: str, initial: int = 0) -> Any:
    """Show progress: as a widget in a notebook, a bar in a terminal, and lines in a log."""
    options: dict[str, Any] = {"desc": description, "total": total, "unit": unit, "leave": False}
    options["disable"] = not _is_rank_zero()
    ipython = sys.modules.get("IPython")
    watched = sys.stderr.isatty() or (ipython and ipython.get_ipython())
    if watched and LOG_VARIABLE not in os.environ:
        from tqdm import auto

        return auto.tqdm(initial=initial, **options)
    slow = {"mininterval": 30, "maxinterval": 600, "delay": 30, "ncols": 0, "position": 0}
    return std.tqdm(initial=initial, file=_Lines(), **slow, **options)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
