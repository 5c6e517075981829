import csv
import io
from dataclasses import replace
from pathlib import Path

import cctlib
from cctapp.tables import Table
from cctlib.explain import style
from cctpaper.datasets import catalog
from cctpaper.galleries import attention
from cctpaper.galleries.examples import Case

TABLE = Table(
    [{"Name": "<b>x</b> | $a_b$", "Score": "-1.5 ± 0.2"}, {"Name": "=1+1", "Score": "50%"}],
    "A & B",
)


def test_markdown():
    assert TABLE.markdown().splitlines()[2:] == [
        r"| &lt;b&gt;x&lt;/b&gt; \| &#36;a_b&#36; | -1.5 ± 0.2 |",
        "| =1+1 | 50% |",
        "",
        "A &amp; B",
    ]


def test_latex():
    for part in (r"\$a\_b\$ & -1.5 $\pm$ 0.2 \\", r"50\% \\", r"\caption{A \& B}", r"\textless{}b"):
        assert part in TABLE.latex()


def test_csv_starts_no_formula_and_keeps_the_caption():
    assert list(csv.reader(io.StringIO(TABLE.csv()))) == [
        ["Name", "Score", "note"],
        ["<b>x</b> | $a_b$", "-1.5 ± 0.2", "A & B"],
        ["'=1+1", "50%", ""],
    ]


def test_names_in_figures_are_not_mathematics_and_redraws_are_identical():
    model = cctlib.load(Path(__file__).parents[1] / "fixtures" / "model-format-1.safetensors")
    data = replace(catalog.load("digits"), class_names=(r"$\oops$", r"$a_b_c$"))
    cases = [Case("Some", 1, 9, [0]), Case("None", 0, 9, [])]
    figures = [attention.examples(cases, data, {0: 5}, [model, model]) for _ in range(2)]
    first, second = (style.render(figure, "pdf") for figure in figures)
    assert first == second
    assert any(axes.get_xlabel().startswith("$") for axes in figures[0].axes)
