import pytest
from support import charts
from support.chat_server import ChatServer
from support.panels import observer, write_panel
from support.pixel_detector import installed


@pytest.fixture(scope="module", autouse=True)
def _blank_charts():
    with charts.left_blank():
        yield


@pytest.fixture
def detector():
    with installed() as stand_in:
        yield stand_in


@pytest.fixture
def server():
    with ChatServer(observer) as started:
        yield started


@pytest.fixture
def panel(tmp_path):
    return write_panel(tmp_path / "rue de l'été")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
