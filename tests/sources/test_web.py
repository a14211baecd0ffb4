import threading
from types import SimpleNamespace

import pytest
from support.imagery_service import AREA, Photo, Reply
from support.panoramax_server import PanoramaxServer

import streetdiff
from streetdiff.engine import http
from streetdiff.sources import web


@pytest.fixture
def server():
    with PanoramaxServer() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    """Time passes only while the rate limiter sleeps."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(http, "time", clock)
    return clock


def test_requests_beyond_the_limit_wait_for_the_minute_to_pass(server, clock):
    sent_at = [web.Service("Slow", 2, server.url).get("/", lambda _: clock.now) for _ in range(5)]
    assert sent_at == pytest.approx([0, 0, 60, 60, 120])


def test_retry_after_is_obeyed(server, clock):
    def read(reply):
        if reply.status_code == 429:
            raise web.refusal(reply)
        return clock.now

    server.fail("/busy", Reply(status=429, headers={"Retry-After": 26}), times=1)
    assert web.Service("Busy", 100, server.url).get("/busy", read) == pytest.approx(26)


def test_downloads_overlap(server, out):
    all_four, answer = threading.Barrier(4, timeout=20), server.answer

    def wait_for_the_others(request):
        if request.path.startswith("/storage"):
            all_four.wait()
        return answer(request)

    server.photos = [Photo(str(year), f"{year}-06-01") for year in range(2020, 2024)]
    server.answer = wait_for_the_others
    assert streetdiff.fetch_panoramax(AREA, out=out, base_url=server.url).complete
