"""A demo in JupyterLab, as a reader meets it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from cctlib.files import project_dir

NOTEBOOK = "16_change_its_mind.ipynb"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PATIENCE = 180_000  # ms; nothing here is timed


@pytest.fixture
def chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
    if not found:
        (pytest.fail if os.environ.get("CCT_TEST_ALL") else pytest.skip)("needs Chromium on PATH")
    return found


@pytest.fixture
def jupyterlab(tmp_path):
    """The address of a server on loopback, with a copy of the notebook and settings of its own."""
    shutil.copy(project_dir() / "notebooks" / NOTEBOOK, tmp_path)
    token, private = secrets.token_hex(16), tmp_path / ".jupyter"
    options = {
        "ServerApp.ip": "127.0.0.1",
        "IdentityProvider.token": token,
        "LabApp.expose_app_in_browser": True,
        "LabApp.news_url": None,
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    folders = {f"JUPYTER_{kind}_DIR": str(private) for kind in ("CONFIG", "DATA", "RUNTIME")}
    server = subprocess.Popen(
        [*command, *(f"--{name}={value}" for name, value in options.items())],
        cwd=tmp_path,
        env=os.environ | folders | {"CCT_CHECK": "1"},
    )
    try:
        while not list(private.glob("jpserver-*-open.html")):  # written once it listens
            assert server.poll() is None
            time.sleep(0.2)
        port = json.loads(next(private.glob("jpserver-*.json")).read_text())["port"]
        yield f"http://127.0.0.1:{port}/lab/tree/{NOTEBOOK}?token={token}"
    finally:
        server.terminate()
        server.wait()


def test_a_slider_changes_the_picture(chromium, jupyterlab):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 2400})
        page.set_default_timeout(PATIENCE)
        page.goto(jupyterlab)
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext"
        page.wait_for_function(
            f"() => {session}?.isReady && {session}.kernelDisplayStatus == 'idle'"
        )
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells'); null")
        view = page.locator(".cctlib-view svg")
        expect(view).to_contain_text("class probability", timeout=PATIENCE)
        expect(view).not_to_contain_text("changed to")
        before = view.screenshot()

        handle = page.locator(".noUi-handle").last
        box = handle.bounding_box()
        handle.hover()
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"], steps=5)
        page.mouse.up()
        expect(view).to_contain_text("changed to", timeout=PATIENCE)
        assert view.screenshot() != before
        browser.close()
