"""The words of the output and of the report follow their numbers."""

import re
from dataclasses import replace
from random import Random

import nbformat
import numpy as np
from bs4 import BeautifulSoup
from PIL import Image

import cctlib
from cctapp.report.verdict import verdict
from cctlib.files import project_dir
from cctpaper.planting import stamp

HOLDS = {"within_photo_correlation": 85, "within_photo_correlation_by_area": 30}


def write_folder(folder, tint_of, suffixes=("png", "png"), stamped=False):
    """Sixty mottled photos, of the classes a and b in turn."""
    for number in range(60):
        ground = np.random.default_rng(number).integers(0, 130, (8, 8, 3)) + tint_of(number)
        photo = Image.fromarray(ground.astype("u1")).resize((64, 64), Image.BICUBIC)
        if stamped and number % 2:
            photo = stamp(photo, Random(number), 2)
        file = folder / "ab"[number % 2] / f"{number}.{suffixes[number % 2]}"
        file.parent.mkdir(parents=True, exist_ok=True)
        photo.save(file)
    return folder


def by_class(number):
    return [(40, 0, 0), (0, 0, 40)][number % 2]


def train(folder, **options):
    return cctlib.train(folder, out=folder.parent / "m", profile="smoke", **options)


def page_of(result):
    return BeautifulSoup(result.report.read_bytes(), "html.parser")


def opening(result):
    """The verdict's sentences, which must open both the report and the output."""
    box = page_of(result).select_one("h1 + #verdict")
    sentences = [paragraph.text for paragraph in box.select("p")]
    assert " ".join(repr(result).split()).startswith(" ".join(sentences))
    assert len(sentences) == 4
    return sentences


def with_metrics(result, **metrics):
    record = result.record.model_copy(update={"metrics": result.record.metrics | metrics})
    return replace(result, record=record)


def test_a_sound_folder_is_trusted_unless_a_check_fails(tmp_path):
    result = train(write_folder(tmp_path / "set", by_class))
    judgement, accuracy, shortcuts, _ = opening(result)
    metrics = result.record.metrics
    assert judgement.startswith("You can trust")
    assert f"100.0% of {result.record.data.test} test photos of new subjects" in accuracy
    assert metrics["accuracy_low"] < 95
    assert shortcuts.startswith("No shortcut")
    assert "attention" not in page_of(result).text.split("Settings\n{")[0] + repr(result)

    sound = verdict(with_metrics(result, **HOLDS))
    assert ("passed the pixel test" in sound.reasons[2], sound.advice) == (True, "")
    for failing in {"within_photo_correlation": 40}, {"within_photo_correlation_by_area": 90}:
        poor = verdict(with_metrics(result, **HOLDS | failing))
        assert "but not its reasons" in poor.judgement
        assert "failed the pixel test" in poor.reasons[2]
    for p_value, said in (1 / 16, False), (1 / 32, True):
        trailing = verdict(with_metrics(result, accuracy=80, probe_p_value=p_value))
        assert ("a simpler one is more accurate" in trailing.judgement) == said


def test_random_labels_are_not_trusted_and_their_accuracy_has_one_value(tmp_path):
    result = train(write_folder(tmp_path / "set", lambda number: by_class(number // 2)))
    judgement, accuracy, *_ = opening(result)
    assert "does not show that it beats guessing" in judgement
    said = re.search(r"([\d.]+)% of (\d+) test photos", accuracy)
    page = page_of(result)
    assert page.select_one("table tbody td + td").text.startswith(said[1])
    unfiltered = page.find("th", string="--min-probability").find_next("tr")
    assert [cell.text for cell in unfiltered.select("td")] == ["0", "0", said[2], said[1]]


def test_a_planted_mark_is_not_trusted_for_all_its_accuracy(tmp_path):
    result = train(write_folder(tmp_path / "set", lambda number: 0, stamped=True))
    judgement, _, shortcuts, _ = opening(result)
    assert result.record.metrics["accuracy"] > 85
    assert judgement.startswith("Do not trust this model until you have checked a suspect")
    lean = f"{result.suspects[0].lean:.0f} points"
    assert shortcuts.endswith(f"raises the probability of b by {lean}.")
    assert lean in page_of(result).select_one("#suspects ~ h3 + p").text


def test_telling_metadata_comes_first_and_its_class_can_be_renamed(tmp_path, capsys):
    folder = write_folder(tmp_path / "set", by_class, ("png", "bmp"))
    result = train(folder)
    assert capsys.readouterr().out.startswith("Warning: the files' format gives the class away.")
    assert opening(result)[0] == (
        "Do not trust this model yet, because the files' format gives the class away."
    )
    cctlib.rename(result.file, "a", "<b>ward")
    assert "tells <b>ward from the rest" in page_of(result).select_one("#verdict").text


def test_the_notebook_opens_the_repaired_model_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("cctapp.train.page", lambda *given: given[-1])  # slow, and tested above
    folder = write_folder(tmp_path / "set", by_class)
    notebook = nbformat.read(project_dir() / "notebooks/19_your_data.ipynb", 4)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    parameters, setup, read, training, _, repair, *_, predict = cells
    mine = f"profile, out, folder = 'smoke', {str(tmp_path)!r}, {str(folder)!r}"
    start = [parameters, mine, setup, read]
    before, after = {}, {}
    exec("\n".join([*start, training, repair.replace("= []", "= ['part 1']")]), before)
    exec("\n".join([*start, predict]), after)
    repaired = before["result"].file
    assert after["model_in_use"]() == repaired
    assert cctlib.load(repaired).origin["removed"] == ["part 1"]
    assert after["answers"].equals(cctlib.predict(repaired, after["new_photos"]))
