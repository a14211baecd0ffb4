import shutil

import pytest
from support import charts
from support.chat_server import ChatServer
from support.panels import observer, write_panel
from support.pixel_detector import installed

import streetdiff


@pytest.fixture(scope="module", autouse=True)
def _blank_charts():
    with charts.left_blank():
        yield


@pytest.fixture
def detector():
    with installed() as stand_in:
        yield stand_in


@pytest.fixture(scope="session")
def _studied(tmp_path_factory):
    home = tmp_path_factory.mktemp("studied")
    frames = write_panel(home / "photos", standpoints=8, years=(2020, 2022, 2024))
    frames.write_text(frames.read_text().replace("change_point", "note"))
    with installed(), charts.left_blank(), ChatServer(observer) as server:
        streetdiff.study(frames, out=home / "study", vlm=server.settings())
    return home


@pytest.fixture
def study(_studied, tmp_path):
    """Unlabelled, with scores. Of s0 to s7, s0 and s4 gain a kiosk at their second visit."""
    return shutil.copytree(_studied, tmp_path / "home") / "study"


@pytest.fixture
def page(browser):
    opened, errors = browser.new_page(), []
    opened.on("pageerror", errors.append)
    yield opened
    opened.close()
    assert not errors
