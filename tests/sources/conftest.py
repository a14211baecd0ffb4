import pytest
from support import mapillary_server, streetview_server

from streetdiff.sources import mapillary, panoramax, streetview, web


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """Keys for the stand-ins, short waits, and no public address for a test to fall back on."""
    monkeypatch.setenv(mapillary.TOKEN_VARIABLE, mapillary_server.TOKEN)
    monkeypatch.setenv(streetview.KEY_VARIABLE, streetview_server.KEY)
    monkeypatch.delenv(streetview.SIGNING_VARIABLE, raising=False)
    monkeypatch.setattr(web, "FIRST_WAIT_S", 0.0001)
    monkeypatch.setattr(web, "_TRAFFIC", {})
    monkeypatch.delattr(mapillary, "TILES_URL")
    monkeypatch.delattr(mapillary, "GRAPH_URL")
    monkeypatch.delattr(panoramax, "CATALOGUE_URL")
    monkeypatch.delattr(streetview, "API_URL")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def written(out):
    """Every byte in the output folder."""
    return lambda: b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
