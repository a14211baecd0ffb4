import gc
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from support import mannequin, network_outputs

from streetdiff.cli.app import main
from streetdiff.models import runtime

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
FIRST = ("test_docs.py", "study", "workflows", "detect", "learn", "survey", "engine", "review")
"""One worker downloads and compiles the networks for the demo, while the other runs tests that
need none. The long files follow, so that neither is left to finish alone."""


def pytest_collection_modifyitems(items):
    def turn(item):
        part = item.path.relative_to(Path(__file__).parent).parts[0]
        return FIRST.index(part) if part in FIRST else len(FIRST)

    items.sort(key=turn)


def pytest_collection_finish():
    """The collector need not walk through every imported library again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The real photographs and recorded replies, which cannot be redistributed."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the reference data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def _quick_blurring():
    """Looking for people in every picture would take minutes. Some tests put the model back."""
    with mannequin.installed():
        yield


@pytest.fixture(scope="session", autouse=True)
def _known_precision():
    """int8 where OpenVINO is installed, and float32 elsewhere. STREETDIFF_PRECISION still wins."""

    def timings(device):
        return {one: 1 if one == ("openvino", "int8") else 2 for one in runtime.options(device)}

    with mock.patch.object(runtime, "timings", timings):
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_input_once(tmp_path_factory):
    """A photograph that another test has used costs nothing, and a new one costs seconds."""
    own = tmp_path_factory.getbasetemp()
    of_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with network_outputs.kept_in(of_run / "network_outputs"):
        yield


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process, where the models are already loaded."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streetdiff", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def spawn():
    """Start the command as a process of its own, for tests that kill it."""

    def start(*arguments, **options):
        command = [sys.executable, "-m", "streetdiff", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, **pipes | options)

    return start


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (found := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=found)
        yield chromium.new_context(viewport={"width": 1200, "height": 700})


@pytest.fixture
def tab(browser):
    """A tab from which no request leaves this machine. Those that try are in `tab.refused`."""
    opened, errors = browser.new_page(), []
    opened.refused = []
    opened.route(
        re.compile(r"^https?://(?!127\.0\.0\.1:)"),
        lambda route: (opened.refused.append(route.request.url), route.abort()),
    )
    opened.on("pageerror", errors.append)
    yield opened
    opened.close()
    assert not errors
