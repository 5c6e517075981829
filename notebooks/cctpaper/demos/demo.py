"""What every demo shares: named controls, a picture that follows them, and a line for errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets
import torch
from matplotlib.figure import Figure

from cctlib.errors import CCTError
from cctpaper.demos.sheet import Sheet

LOOK: dict[str, Any] = {"style": {"description_width": "95px"}, "layout": {"width": "300px"}}


def slider(label: str, value: float, least: float, most: float, step: float = 1) -> Any:
    kind = widgets.IntSlider if isinstance(step, int) else widgets.FloatSlider
    return kind(value, min=least, max=most, step=step, description=label, **LOOK)


def choice(label: str, options: Any = ()) -> Any:
    return widgets.Dropdown(options=options, description=label, **LOOK)


def note(text: str) -> str:
    return f'<span style="color:#b34700">{escape(text)}</span>' if text else ""


def log_odds(shown: Any, logits: float) -> float:
    """A grounded model's logits are divided by its temperature before they become probabilities."""
    return logits / (shown.temperature or 1)


class Demo:
    """A subclass draws a `sheet` from its controls, and may `react` to one by changing others."""

    picker: Any = None  # a `Picker`, if the reader chooses an image

    def __init__(self, view: Any = None, /, **controls: Any) -> None:
        self.controls = controls
        self._quiet = False
        self.view = view or widgets.HTML()
        self.status = widgets.HTML()
        self.view.add_class("cctlib-view")
        self.panel = widgets.Box([*controls.values()], layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox([self.panel, self.status, self.view])
        for name, control in controls.items():
            control.observe(lambda _, name=name: self.changed(name), "value")

    def __getitem__(self, name: str) -> Any:
        return self.controls[name].value

    def set(self, **values: Any) -> None:
        """Move controls from code, in the order given."""
        for name, value in values.items():
            self.controls[name].value = value

    def notice(self, text: str) -> None:
        self.status.value = note(text)

    def react(self, name: str) -> None:
        pass

    def sheet(self) -> Sheet:
        raise NotImplementedError

    @torch.no_grad()
    def changed(self, name: str) -> None:
        if self._quiet:
            return
        self.status.value = ""
        try:
            with self._quietly():
                self.react(name)
            self.view.value = self.sheet().svg()
            if self.picker:
                self.status.value += note(f" {self.picker.caution()}".rstrip())
        except Exception as error:  # Jupyter would hide it in a log
            self.notice(str(error))  # the last picture stays
            if not isinstance(error, CCTError):
                raise

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False

    @torch.no_grad()
    def figure(self) -> Figure:
        """The picture as it stands, for print."""
        return self.sheet().figure()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Where no kernel runs, as on the website, the picture stands in for the widget."""
        still = {"image/svg+xml": self.view.value} if self.view.value else {}
        text = "Run this notebook in JupyterLab to get the sliders."
        return self.widget._repr_mimebundle_(**options) | still | {"text/plain": text}
