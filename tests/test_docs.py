import re
from fnmatch import fnmatch

import pytest

from cctlib.files import project_dir

PAGES = [project_dir() / "README.md", *sorted(project_dir().glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert links
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (project_dir() / "docs" / "api.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["loss"].total.isfinite()
    assert len(list(tmp_path.glob("my-runs/results/runs/*.json"))) == 2


def test_the_notebook_pages_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (project_dir() / "docs" / "notebooks.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    written = {file.name for file in tmp_path.glob("my-results/**/*.*")}
    assert {"my_table.csv", "my_table.tex", "my_curves.pdf"} <= written


def test_the_index_names_every_figure_and_table():
    page = (project_dir() / "docs" / "reproducing.md").read_text("utf-8")
    patterns = re.findall(r"`([\w*]+)`", page)
    files = [*project_dir().glob("figures/*.png"), *project_dir().glob("results/tables/*.md")]
    assert [f.stem for f in files if not any(fnmatch(f.stem, p) for p in patterns)] == []
