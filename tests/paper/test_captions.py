"""No figure's caption is a bare title, and no key is drawn into a figure's pixels."""

import ast
import io

import nbformat
import PIL.Image
import pytest
from matplotlib.figure import Figure

from cctlib.errors import InputError
from cctlib.explain.style import footnote
from cctlib.files import project_dir
from cctpaper.captions import briefly
from cctpaper.legend import MODELS
from cctpaper.outputs import CHECK_VARIABLE, FEWEST_WORDS, Outputs

CAPTION = "Test accuracy on the digits against the epochs, for one seed. It rises to the very end."


def test_every_notebook_gives_each_figure_a_caption():
    calls = {}
    for file in project_dir().glob("notebooks/*.ipynb"):
        cells = [cell.source for cell in nbformat.read(file, 4).cells if cell.cell_type == "code"]
        for node in ast.walk(ast.parse("\n".join(cells))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "lab.figure",
                "lab.picture",
            ):
                calls[file.stem, ast.unparse(node.args[0])] = [x.arg for x in node.keywords]
    assert len(calls) > 30
    assert [call for call, keywords in calls.items() if "caption" not in keywords] == []


def test_no_saved_caption_is_a_bare_title():
    bare = []
    for file in project_dir().glob("figures/*.png"):
        own = file.with_suffix(".txt").read_text("utf-8").partition("Backbone:")[0]
        if len(own.split()) < FEWEST_WORDS:
            bare.append(file.stem)
    assert sorted(bare) == []


@pytest.mark.parametrize("caption", ["", "Accuracy on MNIST."])
def test_the_check_of_the_notebooks_refuses_a_bare_title(tmp_path, monkeypatch, caption):
    monkeypatch.setenv(CHECK_VARIABLE, "1")
    lab = Outputs(tmp_path, "laptop")
    with pytest.raises(InputError, match="what to see"):
        lab.figure("plot", Figure(), caption=caption)
    with pytest.raises(InputError, match="what to see"):
        lab.picture("gallery", [], [], caption=caption)
    lab.figure("plot", Figure(), caption=CAPTION, show=False)


def test_a_figure_is_saved_in_full_colour_with_its_key_in_the_caption(tmp_path):
    figure = Figure((2, 2))
    figure.subplots().imshow([[[x / 20, y / 20, 0.5] for x in range(20)] for y in range(20)])
    footnote(figure, "A square is a patch.")
    Outputs(tmp_path, "laptop").figure("plot", figure, caption=CAPTION, show=False)
    saved = {file.suffix: file.read_bytes() for file in tmp_path.glob("figures/plot.*")}
    assert saved[".txt"].decode() == f"{CAPTION} A square is a patch.\n"
    assert not figure.texts
    assert saved[".pdf"].startswith(b"%PDF")
    assert len(PIL.Image.open(io.BytesIO(saved[".png"])).getcolors(10**6)) >= 400


def test_no_two_models_share_a_colour():
    assert len({look.colour for look in MODELS.values()}) == len(MODELS)


def test_a_caption_counts_the_runs_on_gpus_once(record):
    devices = ["cuda: H200", "cpu: EPYC", "cuda: H100", "cuda: H200"]
    runs = [
        record({"seed": seed}).model_copy(update={"device": device, "precision": "bfloat16"})
        for seed, device in enumerate(devices)
    ]
    assert briefly(runs).endswith("3 of 4 runs were on H100 or H200 (bfloat16).")
    assert "runs were on" not in briefly(runs[1:2])
