"""Saves and shows what a notebook makes: tables, figures, pictures and pages."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure
from matplotlib.text import Text as Words
from matplotlib.ticker import LogFormatter, NullFormatter

from cctapp.tables import Table
from cctlib import Record, Runner
from cctlib.errors import InputError, MissingDataError, MissingWeightsError
from cctlib.explain import style
from cctlib.files import cache_dir, project_dir
from cctlib.progress import log
from cctpaper.captions import INTERVALS, briefly
from cctpaper.datasets.files import ImageFiles
from cctpaper.galleries import attention, lookup
from cctpaper.galleries.examples import Case
from cctpaper.looks import AXES, DIGITS, TITLES
from cctpaper.project import save_output

# Set while nbval checks the notebooks: nothing is written, and a missing record fails at once.
CHECK_VARIABLE = "CCT_CHECK"
FEWEST_WORDS = 12  # of a caption that is more than a title
Runs: TypeAlias = pd.DataFrame | Sequence[Record]  # rows of a lab's frames, or their records


class Outputs:
    """The half of a `Lab` that writes under `root`."""

    runner: Runner

    def __init__(self, root: Path, profile: str) -> None:
        self.root = root
        self._folder = "paper" if profile == "paper" else ""
        self.checking = CHECK_VARIABLE in os.environ
        self._records: dict[str, Record] = {}
        # seaborn's grids lay themselves out, and warn if another engine is on.
        plt.rcParams.update(style.SETTINGS | {"figure.constrained_layout.use": False})

    def records(self, runs: Runs) -> list[Record]:
        """Return the records behind the rows of any frame that this lab gave."""
        if isinstance(runs, pd.DataFrame):
            return [self._records[key] for key in runs.index.unique()]
        return [*runs]

    def table(
        self,
        name: str | None,
        table: pd.DataFrame | Table,
        caption: str = "",
        runs: Runs = (),
        *,
        note: str = "",
        titles: Mapping[str, str] | None = None,
        digits: int | str | Mapping[str, int | str] = 2,
        not_in_latex: Sequence[str] = (),
    ) -> Table:
        """Show a table; given a name, save it as CSV, Markdown and LaTeX too.

        The caption goes on to say what the `runs` are, and ends with the `note`. `titles.yaml` has
        the usual titles and digits. The columns of single seeds are left out of the LaTeX.
        """
        if not isinstance(table, Table):
            table = Table(table, "", TITLES | dict(titles or {}))
            stems = [name.removesuffix("_mean") for name in table.numbers]
            if isinstance(digits, Mapping):
                forms = DIGITS | dict(digits)
            else:
                forms = dict.fromkeys(stems, digits) | DIGITS
            seeds = [stem for stem in stems if re.search(r"[Ss]eed \d", stem)]
            table = replace(table, digits=forms, not_in_latex=[*not_in_latex, *seeds])
            over_seeds = len(runs) and table.numbers.columns.str.endswith("_ci95").any()
            if over_seeds and "interval" not in caption:
                caption += f" {INTERVALS}"
            table = replace(table, caption=_joined(caption, self._source(runs), note))
        if name:
            table = replace(table, label=name)
            stem = self._path("results/tables", name)
            texts = {".csv": table.csv(), ".md": table.markdown(), ".tex": table.latex()}
            self._save(stem, {suffix: text.encode() for suffix, text in texts.items()})
        return table

    def text(self, name: str, markdown: str) -> None:
        """Save generated prose beside the tables."""
        self._save(self._path("results/tables", name), {".md": markdown.encode()})

    def web_demo(self, name: str, numbers: object) -> None:
        """Save what one of the website's demos shows."""
        text = json.dumps(numbers, separators=(",", ":"))
        self._save(self.root / "docs" / "site" / name, {".json": f"{text}\n".encode()})

    def figure(
        self,
        name: str | None,
        figure: Any,
        records: Runs = (),
        photos: bool = False,
        *,
        caption: str = "",
        note: str = "",
        titles: Mapping[str, str] | None = None,
        show: bool = True,
    ) -> None:
        """Show a figure over its caption; given a name, save it as PNG and PDF, and that as text.

        Args:
            figure: a Figure, an Axes, or one of seaborn's grids.
            photos: whether it shows photos, which are kept in the notebook as JPEG.
            caption: what is plotted, on which data, and what to see in it. The backbone and the
                number of seeds are added from the `records`.
            note: follows the caption, and says such things as what a band or a mark is.
            titles: for columns whose names stand on the figure, beside those of `titles.yaml`.
        """
        self._check_caption(name, caption)
        given, figure = figure, figure.figure
        if figure.canvas.manager:  # made through pyplot, as seaborn's are
            plt.close(figure)  # or the notebook would show it twice
            _retitle(figure, AXES | dict(titles or {}))
        notes = [each for each in figure.texts if each.get_gid() == "footnote"]
        keys = [each.get_text() for each in notes]
        caption = _joined(caption, *keys, note, self._source(records))
        for each in notes:
            each.remove()
        every = [x for axes in figure.axes for x in (axes.xaxis, axes.yaxis)]
        in_tex = [x for x in every if isinstance(x.get_major_formatter(), LogFormatter)]
        for axis in every:
            axis.set_minor_formatter(NullFormatter())
        for axis in in_tex:
            axis.set_major_formatter("{x:g}")
        if in_tex and isinstance(given, sns.FacetGrid):
            given.tight_layout()  # it had made room for the TeX
        if name and not self.checking:
            png = style.render(figure, "png", 150 if photos else 200)
            figure.set_layout_engine("none")  # laying it out again would be most of the work
            files = {".png": png, ".pdf": style.render(figure, "pdf", 200)}
            self._save(self._path("figures", name), files | {".txt": f"{caption}\n".encode()})
        if show:
            display(Image(style.render(figure, "jpeg" if photos else "png", dpi=110)))
            _caption(caption)

    def picture(
        self,
        name: str | None,
        records: Runs,
        cases: Sequence[Case],
        draw: Callable[..., Figure] = attention.examples,
        note: str = "",
        *,
        caption: str = "",
    ) -> None:
        """Draw the records' models on chosen images, or else show the committed figure.

        `draw` gets the cases, the data, each shown position's image id, and the models.
        """
        self._check_caption(name, caption)
        records = self.records(records)
        manifest = self._path("results/pictures", f"{name}.json")
        try:
            images = lookup.find(records[0], cases, [manifest, self._committed(manifest)])
            models = [self.runner.model(record) for record in records]
        except (MissingDataError, MissingWeightsError) as error:
            self.left_as_it_was(name, error)
            return
        if name and not self.checking and images.manifest:
            save_output(manifest, images.manifest.encode())
        figure = draw(cases, images.data, images.ids, models)
        photos = isinstance(images.data.images, ImageFiles)
        self.figure(name, figure, records, photos, caption=caption, note=note)

    def left_as_it_was(self, name: str | None, error: Exception) -> None:
        """Show the committed figure, and say why it cannot be redrawn."""
        file = self._committed(self._path("figures", f"{name}.png"))
        state = "left as it was" if file.exists() else "not drawn"
        log("kept", f"{_shown(file)}, {state}: {error}")
        _caption(f"This picture is {state}: {error}")
        if file.exists():
            display(Image(file.read_bytes(), width=900))
            _caption("".join(x.read_text("utf-8") for x in file.parent.glob(f"{name}.txt")))

    def scratch(self, name: str) -> Path:
        """Return a folder for files that are no part of the results."""
        return (cache_dir() / "scratch" if self.checking else self.root / "build") / name

    def links(self, *files: Path) -> HTML:
        """Return links that JupyterLab can follow from a notebook in the current folder."""
        shown = map(os.path.relpath, files)
        return HTML("<br>".join(f'<a href="{quote(x)}">{escape(x)}</a>' for x in shown))

    def _check_caption(self, name: str | None, caption: str) -> None:
        if self.checking and len(caption.split()) < FEWEST_WORDS:
            raise InputError(
                f"The figure {name} needs a caption that says what is plotted, on which data, and "
                "what to see in it."
            )

    def _source(self, runs: Runs) -> str:
        return briefly(self.records(runs)) if len(runs) else ""

    def _path(self, folder: str, name: str) -> Path:
        return self.root / folder / self._folder / name

    def _committed(self, file: Path) -> Path:
        return project_dir() / file.relative_to(self.root)

    def _save(self, stem: Path, files: dict[str, bytes]) -> None:
        if not self.checking:
            for suffix, content in files.items():
                save_output(stem.with_name(stem.name + suffix), content)
            log("redrew", _shown(stem) + ", ".join(files))


def _retitle(figure: Figure, titles: Mapping[str, str]) -> None:
    """Replace the names of columns, which seaborn writes as they are, by their titles."""
    for words in figure.findobj(Words):
        name = words.get_text().removeprefix("variable = ")
        words.set_text(titles.get(name, name))


def _joined(*sentences: str) -> str:
    return " ".join(" ".join(sentences).split())


def _caption(text: str) -> None:
    if text.strip():
        display(HTML(f"<p><small>{escape(text.strip())}</small></p>"))


def _shown(file: Path) -> str:
    return str(file.relative_to(project_dir()) if file.is_relative_to(project_dir()) else file)
