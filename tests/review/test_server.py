import io
import socket

import httpx
import pytest
from PIL import Image

import streetdiff
from streetdiff.errors import InputError
from streetdiff.reviewer.server import serving
from streetdiff.runs.pairs import Decisions

ACCEPT = {"kind": "judge", "status": "accepted"}


@pytest.fixture
def client(study):
    with serving(study) as (url, _), httpx.Client(base_url=url) as opened:
        yield opened


def test_requests_from_other_sites_are_refused(client, study):
    assert client.base_url.host == "127.0.0.1"
    foreign = [
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example.org"},
    ]
    for headers in foreign:
        assert client.post("pairs/0/decide", json=ACCEPT, headers=headers).status_code in (400, 403)
        assert client.get("pairs/0/0/after.jpg", headers=headers).status_code in (400, 403)
    assert client.post("finish", data={"as": "a form"}).status_code == 415
    assert not Decisions(study).log.by_subject()
    own = {"Origin": str(client.base_url.join("/"))[:-1], "Sec-Fetch-Site": "same-origin"}
    assert client.post("pairs/0/decide", json=ACCEPT, headers=own).json()["status"] == "accepted"


def test_only_the_page_and_its_pairs_are_served(client, study):
    (study.parent / "secret.txt").write_text("secret")
    assert Image.open(io.BytesIO(client.get("pairs/0/0/before.jpg").content)).size == (96, 64)
    paths = [
        "manifest.json",
        "store/replies.sqlite",
        "%2e%2e/secret.txt",
        "static/%2e%2e/server.py",
        "static/..%2fserver.py",
        f"static/{study.parent}/secret.txt",
        client.base_url.join("/"),
        client.base_url.join("/queue"),
    ]
    assert {client.get(path, follow_redirects=True).status_code for path in paths} == {404}


def test_bad_requests_get_a_message_and_decide_nothing(client, study):
    requests = [
        ("pairs/999/decide", ACCEPT),
        ("pairs/0/decide", {"kind": "judge", "status": "perhaps"}),
        ("pairs/0/decide", {"kind": "classify", "key": [0, 77], "mask_class": 1}),
        ("pairs/0/decide", {"kind": "classify", "key": [0, 1], "mask_class": 9}),
        ("pairs/0/decide", {"kind": "describe", "key": [0, 1], "label": "x" * 81}),
        ("pairs/0/outline", {"view": 3, "side": "after", "point": [0.5, 0.5]}),
        ("pairs/0/outline", {"view": 0, "side": "after", "point": [2, 0.5]}),
        ("pairs/0/outline-again", [0, 1]),
        ("undo", {}),
        ("analyse", {}),
    ]
    for path, body in requests:
        response = client.post(path, json=body)
        assert response.status_code in (400, 422), path
        assert response.json()["error"]
    assert not Decisions(study).log.by_subject()


@pytest.mark.usefixtures("client")
def test_folder_is_held_against_a_second_review(study):
    with pytest.raises(InputError, match="in use"):
        streetdiff.review(study, browser=False)


def test_taken_port_and_foreign_folder_are_explained(study, tmp_path, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = cli("review", study, "--no-browser", "--port", taken.getsockname()[1])
    assert (ran.status, "Leave out --port" in ran.err) == (2, True)
    ran = cli("review", tmp_path, "--no-browser")
    assert (ran.status, "holds no compared pairs" in ran.err) == (2, True)
