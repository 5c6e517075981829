"""Connects ipywidgets controls to a function that draws a Matplotlib figure."""

import io
import traceback
from collections.abc import Callable
from html import escape
from typing import Any

import ipywidgets as widgets
import matplotlib as mpl
from matplotlib.figure import Figure

from cctlib.errors import CCTError
from cctlib.explain.style import SETTINGS

# An automatic layout would double the time of a redraw, so `panels` sets the margins itself.
STYLE = SETTINGS | {"figure.constrained_layout.use": False}


def warning(text: str) -> str:
    """Return the text as HTML for a line under the controls."""
    return f'<div style="color:#b34700; white-space:pre-wrap">{escape(text)}</div>'


class Sliders(widgets.VBox):
    """Controls above a picture. Each change calls `draw` with the controls' values, by name.

    `draw` returns a Figure, or else another `Sliders`. So a slow step, such as running a backbone,
    goes in an outer function, and runs only when one of the outer controls changes.

    Unlike `ipywidgets.interact`, this lets a bug in `draw` fail the cell, and it leaves a picture
    in the saved notebook for readers who have no kernel.
    """

    def __init__(self, draw: Callable[..., "Figure | Sliders"], /, **controls: Any) -> None:
        self.draw = draw
        self.controls = controls
        self.result: Figure | Sliders | None = None
        self.message = widgets.HTML()
        self.picture = widgets.Image(layout={"max_width": "100%", "align_self": "flex-start"})
        self.view = widgets.VBox()
        labelled = []
        for name, control in controls.items():
            # A control's own description would be typeset as LaTeX, and a name may be a user's.
            label = widgets.HTML(escape(name.replace("_", " ")))
            labelled.append(widgets.HBox([label, control], layout={"margin": "0 20px 0 0"}))
            control.observe(self.redraw, "value")
        panel = widgets.Box(labelled, layout={"flex_flow": "row wrap"})
        super().__init__([panel, self.message, self.view])
        self.redraw()

    def redraw(self, change: object = None) -> None:
        """Call `draw`, and show its result or its error."""
        values = {name: control.value for name, control in self.controls.items()}
        if isinstance(self.result, Sliders):  # an outer control has changed, so this may be slow
            self.result.disconnect()
            self.message.value = "Working…"
        try:
            with mpl.rc_context(STYLE):
                self.show(self.draw(**values))
        except CCTError as error:  # the reader can put this right, as by fetching a data set
            self.show(None, str(error))
        except Exception:
            self.show(None, traceback.format_exc())  # JupyterLab would only log it
            raise

    def show(self, result: "Figure | Sliders | None", error: str = "") -> None:
        """Put a figure, other sliders, or an error under the controls."""
        self.result = result
        self.message.value = warning(error) if error else ""
        if isinstance(result, Figure):
            stream = io.BytesIO()
            result.savefig(stream, format="png", dpi=100)
            self.picture.value = stream.getvalue()
            self.view.children = [self.picture]
        else:
            self.view.children = [result] if result else []

    def disconnect(self) -> None:
        """Stop following the controls, and free `draw`, which may hold large models."""
        for control in self.controls.values():
            control.unobserve(self.redraw, "value")
        if isinstance(self.result, Sliders):
            self.result.disconnect()
        del self.draw

    def set(self, **values: Any) -> None:
        """Move controls from code, in the order given. They may belong to the inner sliders."""
        for name, value in values.items():
            if name not in self.controls and isinstance(self.result, Sliders):
                self.result.set(**{name: value})
            else:
                self.controls[name].value = value

    @property
    def innermost(self) -> "Sliders":
        """The sliders that hold the picture."""
        return self.result.innermost if isinstance(self.result, Sliders) else self

    @property
    def figure(self) -> Any:
        """The Figure that is shown, or None after an error."""
        return self.innermost.result

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        bundle = super()._repr_mimebundle_(**options)
        bundle["text/plain"] = "Run this notebook in JupyterLab to get the sliders."
        if self.figure:
            bundle["image/png"] = bytes(self.innermost.picture.value)
        return bundle
