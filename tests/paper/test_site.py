"""The website, built as `make site` builds it, and read in a browser."""

import json
import re
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

import cctlib
from cctlib.files import project_dir
from cctpaper.demos.photos import IMAGES

pytestmark = pytest.mark.xdist_group("site")  # they share one build


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, project_dir() / "docs/site/build.py", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def pages(site):
    return {file: BeautifulSoup(file.read_bytes(), "html.parser") for file in site.rglob("*.html")}


@pytest.fixture(params=[1200, 360], ids=["desktop", "phone"])
def page(request, chromium, site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("requestfailed", lambda failed: faults.append(failed.url))
        page.goto((site / "docs/site/demos.html").as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
        assert faults == []


def test_every_link_leads_somewhere_and_nothing_is_fetched(pages):
    anchors = {file: {x["id"] for x in page.select("[id]")} for file, page in pages.items()}
    dead = []
    for file, page in pages.items():
        for tag in page.select("[href], [src]"):
            link = urlsplit(tag.get("href") or tag.get("src") or "")
            if link.scheme == "data" or (link.netloc and tag.name == "a"):
                continue
            target = (file.parent / unquote(link.path)).resolve() if link.path else file
            known = not link.fragment or unquote(link.fragment) in anchors.get(target, ())
            if link.netloc or not target.exists() or not known:
                dead.append((file.name, link.geturl()))
    assert dead == []


def test_the_first_page_is_the_short_report(site, pages):
    report = pages[site / "index.html"].article
    assert "A replication study" in report.h1.text
    assert len(report.select("img")) == 2
    assert 1000 < len(report.text.split()) <= 2500
    assert "nan" not in report.text.replace("%", " ").split()


def test_equations_are_drawn_and_every_public_name_has_its_entry(site, pages):
    assert pages[site / "notebooks/14_slots_compete.html"].select("math mfrac")
    reference = pages[site / "docs/site/reference.html"]
    assert [name for name in cctlib.__all__ if not reference.find(id=f"cctlib.{name}")] == []


def test_the_lessons_show_their_code_and_fold_their_answers(site, pages):
    for lesson in ("14_slots_compete", "15_attention_to_decision", "17_what_lambda_buys"):
        page = pages[site / f"notebooks/{lesson}.html"]
        assert not page.select(".tag_hide-input")
        answers = [each for each in page.select("details") if each.summary.text == "Answer"]
        assert len(answers) == 4
        assert all(each.select("pre") for each in answers)


FORCE_EVERY_CHOICE = """() => {
  const form = document.getElementById("force");
  const said = [];
  form.querySelectorAll(".choices button").forEach((button, digit) => {
    button.click();
    for (let concept = 0; concept < 10; concept++) {
      form.elements.concept.value = concept;
      form.elements.share.value = form.elements.share.max;
      form.dispatchEvent(new Event("input"));
      const answers = [...form.querySelectorAll(".row > :last-child")].map((x) => x.textContent);
      said.push([digit, concept, answers, form.querySelector(".verdict").textContent]);
    }
  });
  return said;
}"""


def test_the_text_on_forcing_a_concept_holds_for_every_choice(page):
    models = json.loads((project_dir() / "docs/site/force.json").read_text())["models"]
    answers = page.locator("#force .row > :last-child")
    expect(answers).to_contain_text(["odd"] * len(models))
    page.locator("#force input").fill("10")
    expect(answers).to_contain_text(["odd" if x == "CCT (SA)" else "even" for x in models])

    text = page.locator("article").inner_text()
    exception = re.search(r"exception is the (\d).*? if you force ([\d, or]+)\.", text)
    cct_follows = {(int(exception[1]), int(x)) for x in re.findall(r"\d", exception[2])}
    said = page.evaluate(FORCE_EVERY_CHOICE)
    assert len(said) == 100
    for digit, concept, answers, verdict in said:
        changed = []
        for model, answer in zip(models, answers, strict=True):
            follows = model != "CCT (SA)" or (digit, concept) in cct_follows
            parity = (concept if follows else digit) % 2
            assert answer.startswith(["even", "odd"][parity]), (model, digit, concept)
            if parity != digit % 2:
                changed.append(model)
        assert verdict.startswith(f"Changed its answer: {', '.join(changed) or 'none'}.")


def test_hiding_a_part_gives_the_models_own_answer(page, optional):
    shown = optional(cctlib.load, "cub-parts-cct-grounded").explain(min(IMAGES.glob("cub/*")))
    answer = page.locator("#hide .answer b")
    expect(answer).to_contain_text(shown.prediction)
    top = shown.strongest(1)[0][0]
    page.locator("#hide").get_by_text(top, exact=True).click()
    without = shown.intervene(top, to=0)
    assert without.prediction != shown.prediction
    expect(answer).to_contain_text(without.prediction)
    total = page.locator("#hide .total > :last-child").inner_text()
    assert float(total) == pytest.approx(without.margin / without.temperature, abs=0.06)


def test_no_page_is_wider_than_the_window(page, site):
    too_wide = []
    for file in [site / "index.html", *site.glob("notebooks/*.html"), *site.glob("docs/*.html")]:
        page.goto(file.as_uri())
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            too_wide.append(file.name)
    assert too_wide == []


def test_the_search_finds_a_term(page, site):
    page.goto(f"{(site / 'search.html').as_uri()}?q=calibration")
    expect(page.locator("ul.search")).to_contain_text("Glossary")
