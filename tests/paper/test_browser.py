"""Each kind of control in JupyterLab, as a reader meets it. test_demos.py checks the pictures."""

import json
import os
import secrets
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import cctlib
from cctlib.cli import main

pytestmark = pytest.mark.xdist_group("browser")  # they share a server
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PATIENCE = 180_000  # ms; nothing here is timed
LISTS = ".widget-dropdown select"  # not the toolbar's


@pytest.fixture(scope="module")
def jupyterlab(tmp_path_factory):
    """A notebook's address, served on loopback from a `cctlib init` folder, with no data."""
    tmp_path = tmp_path_factory.mktemp("lab")
    assert main(["init", str(tmp_path)]) == 0
    token, private = secrets.token_hex(16), tmp_path / ".jupyter"
    options = {
        "ServerApp.ip": "127.0.0.1",
        "IdentityProvider.token": token,
        "LabApp.expose_app_in_browser": True,
        "LabApp.news_url": None,
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    command = [sys.executable, "-m", "cctlib", "lab", "--no-browser", "--allow-root"]
    folders = {f"JUPYTER_{kind}_DIR": str(private) for kind in ("CONFIG", "DATA", "RUNTIME")}
    server = subprocess.Popen(
        [*command, *(f"--{name}={value}" for name, value in options.items())],
        cwd=tmp_path,
        env=os.environ
        | folders
        | {"CCT_CHECK": "1", "CCT_DATA": str(private), "CCT_CACHE": str(private)},
    )
    try:
        while not list(private.glob("jpserver-*-open.html")):  # written once it listens
            assert server.poll() is None
            time.sleep(0.2)
        port = json.loads(next(private.glob("jpserver-*.json")).read_text())["port"]
        address = (
            f"http://127.0.0.1:{port}/lab/workspaces/{{0}}/tree/notebooks/{{0}}.ipynb?token={token}"
        )
        yield address.format
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def opened(chromium, jupyterlab):
    """Opens a notebook, does Run All, and gives the page and the demos' pictures."""
    session = "window.jupyterapp?.shell.currentWidget?.sessionContext"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 12_000})
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)

        def run_all(name):
            page.goto(jupyterlab(name))
            page.wait_for_function(
                f"() => {session}?.isReady && {session}.kernelDisplayStatus == 'idle'"
            )
            page.evaluate(
                "window.jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)"
            )
            assert (
                page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts()
                == []
            )
            assert (
                page.locator("[data-mime-type='application/vnd.jupyter.error']").all_inner_texts()
                == []
            )
            return page, page.locator("img.widget-image")

        yield run_all
        page.evaluate(f"{session}.shutdown()")
        browser.close()


def drag(page, handle):
    box = handle.bounding_box()
    handle.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"], steps=5)
    page.mouse.up()


def redraws(picture, action):
    """Do something, and wait until the picture is another."""
    before = picture.get_attribute("src")
    action()
    expect(picture).not_to_have_attribute("src", before)


def test_a_slider_calls_the_cells_own_function(opened):
    page, pictures = opened("14_slots_compete")
    expect(pictures).to_have_count(6)
    sharpness, token = page.locator(".noUi-handle").all()[:2]
    redraws(pictures.first, lambda: drag(page, sharpness))
    kernel = "window.jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    broken = "def compete(queries, keys): return 1 / 0"
    page.evaluate(f"code => {kernel}.requestExecute({{code}}).done.then(() => null)", broken)
    drag(page, token)
    expect(page.locator(".widget-vbox").first).to_contain_text("ZeroDivisionError")


def test_a_cameras_photo_uploads_and_a_bad_file_leaves_the_picture(opened, optional, tmp_path):
    optional(cctlib.load, "cub")
    noise = np.random.RandomState(0).randint(0, 255, (3000, 4000, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "large.jpg", quality=95)
    assert (tmp_path / "large.jpg").stat().st_size > 12e6
    (tmp_path / "bad.jpg").write_text("no photo")
    page, pictures = opened("15_attention_to_decision")
    expect(pictures).to_have_count(3)

    def upload(name):
        with page.expect_file_chooser() as chooser:
            page.locator("button.widget-upload").click()
        chooser.value.set_files(tmp_path / name)

    upload("bad.jpg")
    expect(page.get_by_text("Cannot read bad.jpg")).to_be_visible()
    expect(pictures).to_have_count(3)
    redraws(pictures.last, lambda: upload("large.jpg"))
    expect(page.get_by_text("This model knows only photos")).to_be_visible()
    page.get_by_role("link", name="their credits").click()
    expect(page.locator(".lm-TabBar-tab.jp-mod-current")).to_contain_text("credits.md")
    expect(page.locator(".jp-MarkdownViewer h1")).to_contain_text("Credits and licence")
    page.locator(".lm-TabBar-tab", has_text="15_attention").click()


def test_lists_hide_a_part_and_correct_a_cell(opened, optional):
    optional(cctlib.load, "cub")
    page, pictures = opened("24_reasons_by_hand")
    expect(pictures).to_have_count(2)
    redraws(pictures.first, lambda: page.locator("select[multiple]").select_option(index=0))
    values = page.locator(LISTS).last
    other = 1 - values.evaluate("list => list.selectedIndex")
    redraws(pictures.last, lambda: values.select_option(index=other))
