import json
import signal
import threading

import pandas as pd
import pytest
from support.imagery_service import AREA, Photo, Reply, jpeg
from support.panoramax_server import PanoramaxServer

import streetdiff
from streetdiff.sources import panoramax, web


def street(places):
    return [
        Photo(f"{year}-{place}", f"{year}-06-01", east_m=25 * place - 120, north_m=7)
        for place in range(places)
        for year in (2019, 2023)
    ]


@pytest.fixture
def server():
    with PanoramaxServer(street(2)) as server:
        yield server


@pytest.fixture
def fetch(server, out):
    def run(area=AREA, **options):
        return streetdiff.fetch_panoramax(area, out=out, base_url=server.url, **options)

    return run


def test_full_boxes_are_split_until_nothing_is_missed(fetch, server, monkeypatch):
    monkeypatch.setattr(panoramax, "SEARCH_LIMIT", 5)
    server.photos = street(8)
    result = fetch()
    assert sorted(result.frames["source_id"]) == sorted(photo.id for photo in server.photos)
    assert result.summary["standpoints"] == result.summary["repeat_cells"] == 8


def test_too_many_photographs_at_one_point_is_reported(fetch, server, monkeypatch):
    monkeypatch.setattr(panoramax, "SEARCH_LIMIT", 3)
    server.photos = [Photo(str(year), f"{year}-06-01", 7, 7) for year in range(2018, 2023)]
    assert "only 3 photographs at one point" in fetch().failures[0].cause


def test_a_polygon_leaves_out_the_rest_of_its_box(fetch, server):
    lon, lat = server.photos[0].lon, server.photos[0].lat
    corners = [
        [lon - 1e-4, lat - 1e-4],
        [lon + 2e-4, lat - 1e-4],
        [lon + 1e-3, lat + 1e-3],
        [lon - 1e-4, lat + 1e-3],
    ]
    result = fetch({"type": "Polygon", "coordinates": [corners]})
    assert list(result.frames["source_id"]) == ["2019-0", "2023-0"]


def test_incomplete_items_are_kept_or_set_aside(fetch, server):
    lens = {
        "field_of_view": 360,
        "sensor_array_dimensions": [800, 400],
        "visible_area": [0, 50, 0, 150],
    }
    server.photos = [
        Photo(
            "plain",
            "2019-06-01",
            fields={"properties": {"datetime": "2019-06-01T09:00:00Z"}, "providers": None},
        ),
        Photo(
            "cropped",
            "2021-06-01",
            fields={
                "properties": {
                    "datetime": "2021-06-01T09:00:00+02:00",
                    "pers:interior_orientation": lens,
                }
            },
        ),
        Photo("unset", "1970-01-01"),
        Photo("nowhere", "2022-06-01", fields={"geometry": None}),
        Photo("empty", "2023-06-01", fields={"assets": {}}),
    ]
    result = fetch()
    assert list(result.frames["source_id"]) == ["plain", "cropped"]
    assert result.frames.loc[1, ["crop_top", "crop_height"]].tolist() == [0.125, 0.5]
    assert dict(result.set_aside.to_numpy()) == {
        "unset": "no believable date",
        "nowhere": "no position",
        "empty": "no photograph to download",
    }


def test_a_reply_chooses_neither_a_path_nor_a_formula(fetch, server, out):
    server.photos = [
        Photo("../../escaped", "2019-06-01", fields={"providers": [{"name": "=1+1"}]}),
        Photo(str(out.parent / "absolute"), "2023-06-01"),
    ]
    result = fetch()
    assert len(list((out / "images").iterdir())) == 2
    assert list(out.parent.iterdir()) == [out]
    assert pd.read_csv(result.table)["credit"][0] == "'=1+1, Panoramax"


@pytest.mark.parametrize(
    "fault",
    [
        Reply(b"<html>Sorry</html>"),
        Reply(b""),
        Reply(jpeg(size=(900, 900))[:5000]),
        Reply(status=503),
    ],
    ids=["html", "empty", "half", "outage"],
)
def test_a_bad_download_fails_alone_and_is_tried_again(cli, fetch, server, out, fault):
    server.fail("/storage/0/", fault)
    ran = cli("fetch", "panoramax", "--area", AREA, "--out", out, "--base-url", server.url)
    assert ran.status == 1
    assert "images/2019-0.jpg" in ran.err
    assert len(pd.read_csv(out / "frames.csv")) == len(list((out / "images").iterdir())) == 3
    server.recover()
    assert len(fetch().frames) == 4
    assert len(server.asked("/storage")) == 1


def test_a_withdrawn_picture_is_set_aside_and_is_no_failure(fetch, server):
    server.fail("/pictures/0/", Reply(status=404))
    for result in (fetch(), fetch()):
        assert result.complete
        assert dict(result.set_aside.to_numpy()) == {"2019-0": "its photograph is gone"}


def test_an_outage_stops_the_run_and_keeps_the_table_whole(fetch, server, monkeypatch):
    monkeypatch.setattr(web, "ATTEMPTS", 1)
    fetch()
    server.photos = [
        *street(2),
        *(Photo(f"new-{y}", f"{y}-01-01", -120, 7) for y in range(1995, 2019)),
    ]
    server.fail("/storage", Reply(status=500))
    result = fetch(refresh=True)
    assert "keeps failing" in result.stopped
    assert sorted(result.frames["source_id"]) == ["2019-0", "2019-1", "2023-0", "2023-1"]


def test_a_wrong_address_or_refused_search_is_explained(cli, fetch, server, out):
    arguments = ("fetch", "panoramax", "--area", AREA, "--out", out, "--base-url")
    assert "Most end in /api" in cli(*arguments, f"{server.url}/wrong").err
    assert cli(*arguments, "127.0.0.1").status == 2
    server.fail("/search", Reply({"message": "Bad bbox", "status_code": 400}, 400))
    with pytest.raises(streetdiff.RunStoppedError, match="HTTP 400: Bad bbox"):
        fetch()


def test_a_killed_run_resumes(spawn, fetch, server, out):
    reached, killed, answer = threading.Event(), threading.Event(), server.answer

    def stall_on_the_last(request):
        if request.path.startswith("/storage/19/") and not reached.is_set():
            reached.set()
            killed.wait(60)
        return answer(request)

    server.photos, server.answer = street(10), stall_on_the_last
    process = spawn("fetch", "panoramax", "--area", AREA, "--out", out, "--base-url", server.url)
    assert reached.wait(60)
    process.kill()
    process.communicate()
    killed.set()
    assert process.returncode == -signal.SIGKILL
    kept = len(list((out / "images").glob("20*.jpg")))
    result = fetch()
    assert (result.summary["downloaded"], len(result.frames)) == (20 - kept, 20)
    assert len(server.asked("/search")) == 1


def test_recorded_item(data, fetch, server):
    [item] = json.loads((data / "services/panoramax/search_response.json").read_bytes())["features"]
    del item["assets"]  # They are replaced by the loopback server's.
    server.photos = [
        Photo(item["id"], "2022-05-30", fields=item),
        Photo("later", "2024-05-30", heading=200, fields={"geometry": item["geometry"]}),
    ]
    for photo in server.photos:
        photo.lon, photo.lat = item["geometry"]["coordinates"]
    row = fetch("7.73,48.50,7.74,48.51").frames.iloc[0]
    assert row[["projection", "heading", "licence"]].tolist() == [
        "equirectangular",
        3,
        "etalab-2.0",
    ]
    assert row["credit"] == "Eurométropole de Strasbourg, Panoramax"
    assert row["date"] == pd.Timestamp("2022-05-30 17:23:19.423")


def test_a_portraits_field_of_view_is_across_its_width(fetch, server):
    server.photos = [
        Photo("portrait", "2019-06-01", hfov=69, content=jpeg(size=(48, 64))),
        Photo("landscape", "2023-06-01", hfov=69, content=jpeg(size=(64, 48))),
    ]
    assert fetch().frames["hfov"].tolist() == pytest.approx([54.5, 69], abs=0.1)


def test_a_yaw_turns_the_heading_unless_it_repeats_the_azimuth(fetch, server):
    def photo(year, azimuth, yaw):
        about = {"datetime": f"{year}-06-01T09:00:00Z", "view:azimuth": azimuth, "pers:yaw": yaw}
        return Photo(str(year), f"{year}-06-01", fields={"properties": about})

    angles = [(250, 0), (250, 250.2), (70, 180), (340, 90), (None, 180)]
    server.photos = [photo(year, *both) for year, both in enumerate(angles, start=2018)]
    result = fetch()
    assert result.frames["heading"].tolist() == [250] * 4
    assert result.set_aside.to_numpy().tolist() == [["2022", "a yaw and no azimuth"]]


def test_a_rerun_may_add_photographs_but_drops_none_and_spares_an_edited_table(fetch, server):
    server.photos += [Photo("2025-0", "2025-06-01", east_m=-120, north_m=7)]
    assert len(fetch(until=2023).frames) == 4
    table = fetch().table
    with pytest.raises(streetdiff.InputError, match=r"2025-0.*--overwrite"):
        fetch(until=2023)
    table.write_text(edited := table.read_text().replace("Panoramax", "mine"))
    with pytest.raises(streetdiff.InputError, match=r"frames\.csv.*--overwrite"):
        fetch()
    assert table.read_text() == edited
    assert len(fetch(until=2023, overwrite=True).frames) == 4
