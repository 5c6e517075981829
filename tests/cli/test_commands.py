"""`cctlib train` and `cctlib explain`, and the same from Python."""

import csv
import io
import json
import re
import shutil

import pytest
from bs4 import BeautifulSoup

import cctlib
from cctapp.report import summary
from cctlib.cli import main
from cctlib.errors import InputError, MissingDataError
from cctpaper.datasets.scenes import write_example

AWKWARD = ["<b>x<b>", "$a_b$ $\\oops$", "50%", "=1+1"]
QUICK = ["--profile", "smoke", "--epochs", "1"]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_example(tmp_path / "birds", 72)


def test_from_folder_to_report_to_explanations(example, tmp_path, capsys):
    images, table = map(str, example)
    words = ["--concepts", table, "--out", "out/m", "--profile", "smoke", "--model", "cct-boqsa"]
    assert main(["train", images, *words]) == 0
    printed = capsys.readouterr().out
    assert float(re.search(r"CCT \(BO-QSA\) +([\d.]+)", printed)[1]) > 40  # chance is 17
    assert all(word in printed for word in ("Linear probe", "uniform attention", "Pointing"))
    page = BeautifulSoup((tmp_path / "out/m.html").read_bytes(), "html.parser")
    sources = [tag.get("src") or tag.get("href") for tag in page.select("[src], [href]")]
    assert all(page.select(x) for x in sources if x.startswith("#"))
    sources = [x for x in sources if not x.startswith("#")]
    assert sources
    assert all(source.startswith("data:image/") for source in sources)

    first, second = sorted(example[0].glob("*/*.png"))[:2]
    twin = shutil.copy(second, tmp_path / first.name)
    assert main(["explain", "out/m", str(first), str(twin)]) == 0
    assert len(list(tmp_path.glob("*.explained.png"))) == 2
    capsys.readouterr()
    assert main(["explain", "out/m", "gone.png", str(first), "--json"]) == 2
    shown = capsys.readouterr()
    bad, good = json.loads(shown.out)
    assert "gone.png" in bad["error"]
    assert good["prediction"] == cctlib.load("out/m").explain(first).prediction
    assert len(list(tmp_path.glob("*.explained.png"))) == 2


def test_with_no_table_the_concepts_are_latent(example, tmp_path):
    words = ["--out", "m", "--latent-concepts", "3", "--model", "cct-boqsa", *QUICK[:2]]
    assert main(["train", str(example[0]), *words]) == 0
    assert cctlib.load("m").names.spatial_concepts == ("latent 1", "latent 2", "latent 3")
    assert "latent 3" in (tmp_path / "m.html").read_text("utf-8")
    data, model = cctlib.read_folder(example[0]), cctlib.load("m")
    tested = range(data.train_count, len(data))
    answers = model([data.image(n) for n in tested]).logits.argmax(1)
    report = cctlib.audit("m", data)
    assert report.answers("prediction").tolist() == answers.tolist()
    right = (answers == data.labels[data.train_count :]).double().mean().item()
    assert report.metrics["accuracy"] == pytest.approx(100 * right)
    assert right > 1.5 / len(data.class_names)
    with pytest.raises(MissingDataError, match="read_folder"):
        cctlib.audit("m")


def test_names_stay_text(example, tmp_path):
    for folder, name in zip(sorted(example[0].iterdir()), AWKWARD, strict=False):
        folder.rename(folder.with_name(name))
    rows = "".join(f"{name},<i>{name}</i>\n" for name in AWKWARD)
    example[1].write_text(f"class,concept\n{rows}")
    result = cctlib.train(
        *example, out="<s>m", model="cct-sealed", profile="smoke", changes={"train": {"epochs": 12}}
    )
    page = BeautifulSoup(result.report.read_bytes(), "html.parser")
    assert not page.select("b, i, s")
    assert set(AWKWARD) <= {cell.text for cell in page.select("td")}
    assert result.model.votes().loc["<i>=1+1</i>"].idxmax() == "=1+1"
    shown = result.model.explain(next(example[0].glob("50%/*")))
    assert shown.intervene("<i>=1+1</i>", to=1).prediction == "=1+1"
    table = summary.by_class(result)
    assert "'=1+1" in [row[0] for row in csv.reader(io.StringIO(table.csv()))]
    assert all(text in table.latex() for text in (r"50\%", r"\$a\_b\$", r"\textless{}b"))


@pytest.mark.parametrize("taken", ["m", "m.html"])
def test_another_file_is_never_overwritten(example, tmp_path, taken):
    (tmp_path / taken).write_text("my thesis")
    with pytest.raises(InputError, match="not cctlib's to replace"):
        cctlib.train(example[0], out="m", profile="smoke")
    assert (tmp_path / taken).read_text() == "my thesis"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--model", "cct"], "Choose from"),
        (["--epochs", "-1"], "epochs"),
        (["--concepts", "none.csv"], "no such file"),
        (["--out", "birds"], "is a folder"),
    ],
)
def test_bad_options_stop_before_training(example, tmp_path, capsys, more, message):
    assert main(["train", str(example[0]), "--out", "m", *QUICK, *more]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "m").exists()
