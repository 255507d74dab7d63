import shutil

import matplotlib
import pytest

from tests.explorer import folders
from tests.explorer.browsing import settled
from tests.report.conftest import finished  # noqa: F401

matplotlib.use("agg")

FLAGS = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="session")
def pictured(tmp_path_factory):
    return folders.of_images(tmp_path_factory.mktemp("pictured"))


@pytest.fixture(scope="session")
def curated(tmp_path_factory):
    return folders.of_vectors(tmp_path_factory.mktemp("curated"))


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api", reason="install the extra 'dev'")
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("there is no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS.split())]
        chromium = playwright.chromium.launch(executable_path=path, args=flags)
        yield chromium.new_page(has_touch=True)
        chromium.close()


@pytest.fixture
def visit(browser):
    """Open a report. A script error, a dialog or a request for any other file fails the test."""
    faults, opened = [], set()
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda request: (
            request.url.startswith(("data:", "blob:", *opened)) or faults.append(request.url)
        ),
    }
    for event, listener in listeners.items():
        browser.on(event, listener)

    def open_report(path, place="", size=(1300, 800)):
        opened.add(path.as_uri())
        browser.set_default_timeout(60_000)
        browser.goto("about:blank")
        browser.set_viewport_size({"width": size[0], "height": size[1]})
        browser.goto(f"{path.as_uri()}#{place}")
        return settled(browser)

    yield open_report
    for event, listener in listeners.items():
        browser.remove_listener(event, listener)
    assert not faults
