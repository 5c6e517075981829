import json
import re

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
    assert len(list(tmp_path.glob("my-runs/results/runs/*.json"))) == 1


def test_the_speed_page_shows_the_benchmarks():
    page = (project_dir() / "docs" / "speed.md").read_text("utf-8")
    for name, fields in {"sliders": ["median_ms", "slowest_ms"], "folders": ["seconds"]}.items():
        for row in json.loads((project_dir() / f"results/benchmarks/{name}.json").read_text())[
            "rows"
        ]:
            assert f"| {' | '.join(str(row[field]) for field in fields)} |" in page
