import re
from fnmatch import fnmatch

import nbformat

from cctlib.cli import main
from cctlib.files import project_dir

LINK = r"\]\((?!http)([^)#]+)"
PAGES = [*project_dir().glob("*.md"), *sorted(project_dir().glob("docs/*.md"))]


def test_links_lead_somewhere_in_a_copy_from_init(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    texts = {page: page.read_text("utf-8") for page in tmp_path.rglob("*.md")}
    for file in tmp_path.glob("notebooks/*.ipynb"):
        cells = nbformat.read(file, 4).cells
        texts[file] = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    links = [(page, x) for page, text in texts.items() for x in re.findall(LINK, text)]
    assert {tmp_path / page.relative_to(project_dir()) for page in PAGES} <= {*texts}
    assert len(links) > 200
    assert [(page.name, x) for page, x in links if not (page.parent / x).exists()] == []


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


def test_the_index_names_every_figure_and_table_and_each_one_exists():
    page = (project_dir() / "docs" / "reproducing.md").read_text("utf-8")
    rows = page.partition("| Paper | Notebook | File |")[2].partition("\n\n")[0]
    patterns = re.findall(r"`([\w*]+)`", rows)
    files = [*project_dir().glob("figures/*.png"), *project_dir().glob("results/tables/*.md")]
    assert [f.stem for f in files if not any(fnmatch(f.stem, p) for p in patterns)] == []
    assert [p for p in patterns if not any(fnmatch(f.stem, p) for f in files)] == []
