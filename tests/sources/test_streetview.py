import io
from datetime import UTC, datetime

import pandas as pd
import pytest
from PIL import Image
from support.imagery_service import Photo, Reply
from support.streetview_server import KEY, StreetViewServer

import streetdiff
from streetdiff.sources.streetview import StreetView

INDEX = """standpoint,panoid,date,change_point
lot,old,2015-05,0
lot,lapsed,2018-05,1
lot,-new,2021-05,0
lot,-new,2021-05,0
corner,old,2015-05,0
corner,dead,2019-05,0
"""
IMAGES = "/streetview?"


@pytest.fixture
def server():
    with StreetViewServer([Photo("old", "2015-05"), Photo("-new", "2022-08")]) as server:
        yield server


@pytest.fixture
def index(tmp_path):
    path = tmp_path / "index.csv"
    path.write_text(INDEX)
    return path


@pytest.fixture
def fetch(server, index, out):
    return lambda **options: streetdiff.fetch_streetview(
        index, out=out, base_url=server.url, **options
    )


@pytest.fixture
def command(cli, server, index, out):
    return lambda *more: cli(
        "fetch", "streetview", index, "--out", out, "--base-url", server.url, *more
    )


def test_survivors_are_redated_and_lost_visits_keep_their_labels(fetch):
    result = fetch()
    frames = pd.read_csv(result.table, dtype=str).fillna("")
    assert frames[["standpoint", "path", "date", "change_point"]].to_numpy().tolist() == [
        ["lot", "images/old_0.jpg", "2015-05-01", "0"],
        ["lot", "images/old_180.jpg", "2015-05-01", "0"],
        ["lot", "", "2018-05-01", "1"],
        ["lot", "images/-new_0.jpg", "2022-08-01", "0"],
        ["lot", "images/-new_180.jpg", "2022-08-01", "0"],
        ["corner", "images/old_0.jpg", "2015-05-01", "0"],
        ["corner", "images/old_180.jpg", "2015-05-01", "0"],
        ["corner", "", "2019-05-01", "0"],
    ]
    assert frames["retrieved"][0] == f"{datetime.now(UTC):%Y-%m-%d}"
    survival = {"survival": 0.5, "redated": 1, "standpoints": 2, "standpoints_with_two_visits": 1}
    assert survival.items() <= result.summary.items()


def test_each_view_is_paid_for_once(fetch, server):
    assert fetch(dry_run=True).summary["to_download"] == 4
    assert not server.asked(IMAGES)
    fetch()
    fetch()
    assert len(server.asked("/metadata")) == 4
    asked = [request.query for request in server.asked(IMAGES)]
    assert sorted(query["heading"] for query in asked) == ["0", "0", "180", "180"]
    assert {(q["size"], q["fov"], q["return_error_code"]) for q in asked} == {
        ("640x640", "90", "true")
    }


def test_the_terms_are_mentioned_once(command):
    assert command().err.count("Google's terms") == 1
    assert "Google's terms" not in command().err


@pytest.mark.parametrize(
    ("said", "date"),
    [
        (None, "2015-05-01"),
        ("1970-01", "2015-05-01"),
        ("2015", "2015-05-01"),
        ("2016", "2016-07-01"),
    ],
)
def test_a_missing_absurd_or_partial_date(fetch, server, said, date):
    server.photo("old").fields["date"] = said
    assert fetch().frames["date"][0] == pd.Timestamp(date)


def test_another_panorama_in_the_reply_is_a_lost_visit(fetch, server):
    server.photo("-new").fields["pano_id"] = "neighbour"
    assert fetch().summary["lost_visits"] == 3


def test_columns_dates_and_labels_are_configurable(command, index, out):
    index.write_text(
        "no;image;month;mark;y;x\n7;old;1505;same;1;2\n7;lapsed;1805;Built;1;2\n7;-new;2208;;1;2\n"
    )
    names = [
        "standpoint=no",
        "panorama_id=image",
        "date=month",
        "change_point=mark",
        "lat=y",
        "lon=x",
    ]
    columns = [word for name in names for word in ("--column", name)]
    ran = command(*columns, "--date-format", "%y%m", "--change-label", "built", "--heading", 90)
    assert ran.status == 0
    frames = pd.read_csv(out / "frames.csv", dtype=str).fillna("")
    assert frames[["date", "change_point", "heading"]].to_numpy().tolist() == [
        ["2015-05-01", "0", "90.0"],
        ["2018-05-01", "1", ""],
        ["2022-08-01", "", "90.0"],
    ]


def test_a_bare_list_of_ids_takes_places_and_dates_from_the_endpoint(server, out):
    index = pd.DataFrame({"pano_id": ["old", "lapsed", "-new"]})
    frames = streetdiff.fetch_streetview(index, out=out, base_url=server.url).frames
    assert len(frames) == 4
    assert frames[["path", "date", "lat", "lon"]].notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--column", "place=x"], "choose from panorama_id"),
        (["--column", "standpoint"], "NAME=HEADER"),
        (["--column", "standpoint=place"], "has no column place"),
        (["--column", "standpoint=date", "--column", "city=Date"], "same header twice"),
        (["--date-format", "%y%m"], 'row 2, column date: "2015-05" does not fit'),
        (["--change-label", "built"], "It holds: 0, 1"),
    ],
)
def test_mistaken_options_are_explained(command, server, options, message):
    ran = command(*options)
    assert (ran.status, server.requests) == (2, [])
    assert message in ran.err


def test_an_index_of_lapsed_ids_says_so(command, server):
    server.photos.clear()
    ran = command()
    assert ran.status == 2
    assert "the id no longer resolves (5)" in ran.err


@pytest.mark.parametrize("status", ["OVER_QUERY_LIMIT", "UNKNOWN_ERROR"])
def test_passing_statuses_are_waited_out(fetch, server, status):
    server.fail("metadata?pano=old", Reply({"status": status}), times=3)
    assert fetch().summary["surviving"] == 2


@pytest.mark.parametrize("status", ["INVALID_REQUEST", "UNKNOWN_ERROR"])
def test_an_id_that_cannot_be_checked_is_not_counted_as_lapsed(fetch, server, status):
    server.fail("metadata?pano=-new", Reply({"status": status}))
    result = fetch()
    assert [failure.item for failure in result.failures] == ["-new"]
    assert result.summary["panoramas"] == 3
    server.recover()
    assert fetch().summary["surviving"] == 2


def test_a_spent_quota_stops_the_run(fetch, server):
    server.fail("/metadata", Reply({"status": "OVER_QUERY_LIMIT"}))
    with pytest.raises(streetdiff.RunStoppedError, match="over its quota"):
        fetch()


def test_a_refused_key_stops_the_run_and_is_not_shown(command, monkeypatch, written):
    assert command("--dry-run").status == 0
    assert KEY.encode() not in written()
    monkeypatch.setenv("GOOGLE_MAPS_API_KEY", "wrong-f00dface")
    ran = command()
    assert ran.status == 1
    assert "Check GOOGLE_MAPS_API_KEY" in ran.err
    assert b"f00dface" not in ran.err.encode() + written()


def test_a_key_echoed_by_the_server_is_blanked(command, monkeypatch):
    monkeypatch.setenv("GOOGLE_MAPS_API_KEY", "wrong-f00dface")
    assert "denied (… is invalid)" in command().err


def grey_placeholder():
    file = io.BytesIO()
    Image.new("RGB", (640, 640), (228, 227, 223)).save(file, "JPEG")
    return file.getvalue()


@pytest.mark.parametrize(
    "reply", [Reply(status=404), Reply(grey_placeholder())], ids=["404", "grey"]
)
def test_no_imagery_is_a_lost_visit(fetch, server, out, reply):
    server.fail(f"{IMAGES}pano=-new", reply)
    result = fetch()
    assert result.complete
    assert result.summary["lost_visits"] == 3
    assert not list(out.glob("images/-new*"))


def test_recorded_placeholder(data, fetch, server):
    server.photo("-new").content = (data / "services/streetview/no_imagery.jpg").read_bytes()
    assert fetch().summary["set_aside"]["its photograph is gone"] == 2


def test_requests_are_signed_as_sent(fetch, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_MAPS_SIGNING_SECRET", "c3RyZWV0ZGlmZi0-Pz4_Pw==")
    StreetView.at(server.url).check("a b/ü")
    assert server.requests[0].target == (
        f"/maps/api/streetview/metadata?pano=a+b%2F%C3%BC&key={KEY}"
        "&signature=FjccHYW_rU9lCkykwR0d6OdCBJk="  # From googlemaps.client.sign_hmac.
    )


def test_an_indexs_own_headings_are_requested_only_when_named(fetch, index):
    index.write_text("site,panoid,heading\nlot,old,90\nlot,old,270\nlot,-new,\n")
    assert fetch(dry_run=True).frames["heading"].tolist() == [0, 180, 0, 180]
    assert fetch(columns={"heading": "heading"}).frames["heading"].tolist() == [90, 270, 0, 180]


def test_a_rerun_drops_no_visit_or_heading_unasked(fetch, index, command):
    first = fetch(headings=[0, -90.5]).table.read_text()
    assert fetch(headings=[0, -90.5]).table.read_text() == first
    refused = command("--heading", 0)
    assert (refused.status, "--overwrite" in refused.err) == (2, True)
    index.write_text(INDEX.replace("-new", "other"))
    with pytest.raises(streetdiff.InputError, match="-new"):
        fetch(headings=[0, -90.5], dry_run=True)
    assert command("--overwrite").status == 0
