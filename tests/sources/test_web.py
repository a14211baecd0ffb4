import threading
from types import SimpleNamespace

import pytest
from support.imagery_service import AREA, Photo, Reply
from support.panoramax_server import PanoramaxServer

import streetdiff
from streetdiff.sources import web


@pytest.fixture
def server():
    with PanoramaxServer() as server:
        yield server


def test_requests_beyond_the_limit_wait_for_the_minute_to_pass(server, monkeypatch):
    waits = []
    monkeypatch.setattr(web, "time", SimpleNamespace(monotonic=lambda: 0, sleep=waits.append))
    for _ in range(5):
        web.Service("Slow", 2, server.url).get("/", lambda reply: reply)
    assert waits == [0, 0, 60, 60, 120]


def test_retry_after_is_obeyed(server, out, monkeypatch):
    waits = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=waits.append))
    server.fail("/search", Reply(status=429, headers={"Retry-After": 26}), times=1)
    streetdiff.fetch_panoramax(AREA, out=out, base_url=server.url, dry_run=True)
    assert waits == [26]


def test_downloads_overlap(server, out):
    all_four, answer = threading.Barrier(4, timeout=20), server.answer

    def wait_for_the_others(request):
        if request.path.startswith("/storage"):
            all_four.wait()
        return answer(request)

    server.photos = [Photo(str(year), f"{year}-06-01") for year in range(2020, 2024)]
    server.answer = wait_for_the_others
    assert streetdiff.fetch_panoramax(AREA, out=out, base_url=server.url).complete
