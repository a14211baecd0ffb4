import json
import logging
import math
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support.imagery_service import AREA, LAT, LON, Photo, Reply
from support.mapillary_server import DELETED, OUTAGE, THROTTLED, TOKEN, MapillaryServer, error

import streetdiff
from streetdiff.sources.mapillary import Describe, ImageFields, Mapillary, ReadTile
from streetdiff.sources.search import Tile

SECRET = TOKEN.rpartition("|")[2]


@pytest.fixture
def server():
    photos = [
        Photo("1", "2019-06-01"),
        Photo("2", "2023-06-01", east_m=2, heading=5),
        Photo("3", "2023-06-01 00:00:01", east_m=5, heading=5),  # A burst with 2.
        Photo("4", "2021-06-01", heading=180),
        Photo("5", "2019-06-01", east_m=100),
        Photo("6", "1970-01-01 00:00:09"),
        Photo("7", "2020-06-01", north_m=200),  # In the tile, outside the area.
    ]
    with MapillaryServer(photos) as server:
        yield server


@pytest.fixture
def fetch(server, out):
    return lambda **options: streetdiff.fetch_mapillary(
        AREA, out=out, base_url=server.url, **options
    )


@pytest.fixture
def command(cli, server, out):
    return lambda *more: cli(
        "fetch", "mapillary", "--bbox", AREA, "--out", out, "--base-url", server.url, *more
    )


def ids(result):
    return sorted(result.frames["source_id"])


def test_a_search_without_the_extra_names_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mapbox_vector_tile", None)
    ran = command()
    assert (ran.status, 'pip install ".[mapillary]"' in ran.err) == (2, True)


def test_only_photographs_that_pair_are_downloaded(fetch, server, out):
    result = fetch()
    assert sorted(r.path for r in server.asked("/thumbs")) == ["/thumbs/1/2048", "/thumbs/2/2048"]
    assert (out / "images/2.jpg").read_bytes() == server.photo("2").content
    assert dict(result.set_aside.to_numpy()) == {
        "3": "another photograph stands for the same visit",
        "4": "no photograph there faces within 20° of it",
        "5": "no photograph nearby is 28 days apart",
        "6": "no believable date",
    }
    assert [r.query["image_ids"] for r in server.asked("/images")] == ["1,2,3,4"]
    row = pd.read_csv(result.table).iloc[1]
    assert (row["path"], row["date"], row["heading"]) == ("images/2.jpg", "2023-06-01", 5)
    assert (row["credit"], row["licence"]) == ("mapper, Mapillary", "CC-BY-SA-4.0")
    assert row["focal"] == pytest.approx(0.5 / math.tan(math.radians(35)))


def test_dry_run_counts_and_its_listing_serves_the_real_run(command, server, out):
    server.photo("2").lon = LON  # Certainly in the same cell as 1.
    counts = command("--dry-run", "--json").json
    assert (counts["found"], counts["repeat_cells"], counts["to_download"]) == (6, 1, 2)
    assert not server.asked("/thumbs")
    assert not (out / "frames.csv").exists()
    server.requests.clear()
    assert command("--json").json["downloaded"] == 2
    assert server.requests == server.asked("/thumbs")


def test_refined_position_and_heading_decide_the_pair(fetch, server):
    refined = {"computed_geometry": {"coordinates": [LON, LAT]}, "computed_compass_angle": 359}
    server.photos[1:] = [Photo("2", "2023-06-01", east_m=25, heading=90, fields=refined)]
    assert fetch().frames[["lon", "heading"]].to_numpy().tolist() == [[LON, 0], [LON, 359]]


def test_unreconstructed_and_damaged_records_are_kept_or_set_aside(fetch, server):
    bare = dict.fromkeys(["computed_geometry", "computed_compass_angle", "camera_type", "creator"])
    server.photos[1:] = [
        Photo("2", "2020-06-01", heading=170, hfov=360, fields=bare | {"geometry": "?"}),
        Photo("3", "2021-06-01", fields={"thumb_2048_url": None, "thumb_original_url": None}),
        Photo("4", "2022-06-01"),
        Photo("5", "2023-06-01"),
    ]
    server.deleted, server.dropped = {"4"}, {"5"}
    result = fetch()
    assert result.complete
    assert ids(result) == ["1", "2", "5"]
    assert result.frames["projection"][1] == "equirectangular"
    assert result.summary["set_aside"] == {
        "deleted from Mapillary": 1,
        "no photograph to download": 1,
    }


def test_batches_that_are_too_large_or_hold_a_deleted_image_are_split(fetch, server):
    server.largest_batch = 2
    server.fail("image_ids=1%2C2&", DELETED)
    assert ids(fetch()) == ["1", "2"]


def test_rerun_fetches_only_a_deleted_file_even_when_its_address_has_expired(fetch, server, out):
    table = fetch().table.read_bytes()
    server.requests.clear()
    assert fetch().summary["downloaded"] == 0
    assert not server.requests
    (out / "images/2.jpg").unlink()
    server.signature = "2"
    assert fetch().table.read_bytes() == table
    assert [r.path for r in server.requests] == ["/thumbs/2/2048", "/2", "/thumbs/2/2048"]


def test_refresh_finds_new_imagery_and_resumes_if_cut_short(fetch, server):
    fetch()
    server.photos.append(Photo("8", "2024-06-01"))
    assert ids(fetch()) == ["1", "2"]
    server.fail("/images", THROTTLED)
    with pytest.raises(streetdiff.RunStoppedError, match="request limit"):
        fetch(refresh=True)
    server.recover()
    assert ids(fetch(refresh=True)) == ids(fetch()) == ["1", "2", "8"]
    assert [r.path for r in server.requests] == ["/images", "/thumbs/8/2048"]


def test_dates_gates_and_size_are_adjustable(command, server):
    ran = command("--since", "2021", "--until", "2023-06", "--max-heading", 180, "--original")
    assert ran.status == 0
    assert {r.path for r in server.asked("/thumbs")} == {"/thumbs/4/original", "/thumbs/2/original"}


@pytest.mark.parametrize("where", ["/maps", "/images"])
@pytest.mark.parametrize(
    "fault",
    [
        THROTTLED,
        OUTAGE,
        Reply(b"Bad gateway", 502),
        Reply(b"\x1a\xff\xff"),
        Reply(b"xx", hang_up=True),
    ],
)
def test_passing_faults_are_waited_out(fetch, server, where, fault):
    server.fail(where, fault, times=2)
    result = fetch()
    assert result.complete
    assert ids(result) == ["1", "2"]


@pytest.mark.parametrize(
    ("where", "fault", "advice"),
    [
        ("/maps", error(500, 190, f"Invalid token {TOKEN}"), "Check MAPILLARY_TOKEN"),
        ("/images", error(200, 190, f"Invalid token {TOKEN}"), "Check MAPILLARY_TOKEN"),
        ("/images", error(500, 100, "Tried accessing nonexisting field"), "upgrade"),
        ("/maps", Reply(status=302, headers={"Location": "/login"}), "blocks an address"),
        ("/maps", Reply(b"<!DOCTYPE html><title>Log in</title>"), "blocks an address"),
    ],
)
def test_lasting_faults_stop_the_run_at_once(command, server, where, fault, advice):
    server.fail(where, fault)
    ran = command()
    assert ran.status == 1
    assert len({request.target for request in server.requests}) == len(server.requests)
    assert advice in ran.err
    assert SECRET not in ran.err


def test_the_token_reaches_no_file_log_or_thumbnail_host(fetch, server, written, caplog):
    caplog.set_level(logging.INFO)
    fetch()
    assert "access_token=…" in caplog.text
    assert SECRET not in caplog.text + repr(server.asked("/thumbs")) + repr(
        Mapillary.at(server.url)
    )
    assert SECRET.encode() not in written()


@pytest.mark.parametrize("token", ["", "MLY|1 |two words", "“MLY|1|quoted”"])
def test_a_missing_or_mangled_token_is_named_before_any_request(
    command, server, monkeypatch, token
):
    monkeypatch.setenv("MAPILLARY_TOKEN", token)
    ran = command()
    assert (ran.status, server.requests) == (2, [])
    assert "MAPILLARY_TOKEN" in ran.err


def test_an_area_that_leaves_nothing_says_what_removed_it(command, server):
    ran = command("--since", "2024")
    assert ran.status == 2
    assert "outside the dates asked for (5)" in ran.err
    server.photos.clear()
    assert "has no photographs" in command("--refresh").err
    assert command("--dry-run", "--json").json["found"] == 0


def test_stages_can_be_pickled(server):
    stage = Describe(Mapillary.at(server.url), "today")
    assert pickle.loads(pickle.dumps(stage)) == stage


@pytest.mark.parametrize(("orientation", "sensor_turn"), [(1, 0), (6, 90), (3, 180), (8, -90)])
def test_pitch_and_roll_are_those_of_the_upright_photograph(orientation, sensor_turn):
    # A level camera facing north has right = east, down = -up and forward = north.
    level = Rotation.from_matrix(np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]))
    to_world = level * Rotation.from_euler("YXZ", [40, 12, 5 + sensor_turn], degrees=True)
    assert to_world.apply([0, 0, 1])[2] > 0  # It looks up.
    fields = {"computed_rotation": to_world.inv().as_rotvec().tolist()}
    record = ImageFields.model_validate(fields | {"exif_orientation": orientation}).record()
    assert (record.pitch, record.roll) == pytest.approx((12, 5))


def test_recorded_graph_replies(data, fetch, server):
    graph = data / "services/mapillary/graph"
    recorded = json.loads((graph / "135511895288847.json").read_bytes())
    recorded = {name: value for name, value in recorded.items() if "thumb" not in name}
    server.photos = [
        Photo(recorded["id"], "2019-07-21", fields=recorded),
        Photo("2", "2023-06-01", fields={"computed_geometry": recorded["geometry"]}),
    ]
    server.fail(
        "/images", Reply((graph / "application_request_limit_reached.json").read_bytes(), 403), 1
    )
    row = fetch().frames.iloc[0]
    assert row["date"] == pd.Timestamp("2019-07-21 14:57:52.184")
    assert row[["lat", "heading", "focal"]].tolist() == [
        39.068354912098,
        1.2865829255371,
        0.85136388143343,
    ]
    server.fail("/maps", Reply((graph / "internal_server_error.json").read_bytes(), 500))
    with pytest.raises(streetdiff.RunStoppedError, match="token was refused"):
        fetch(refresh=True)


def test_roads_run_on_across_the_edge_of_two_recorded_tiles(data, server, out):
    north, south = Tile(14, 3252, 6257), Tile(14, 3252, 6258)
    for tile in (north, south):
        recorded = data / f"services/mapillary/tiles/{tile}.mvt"
        server.fail(str(tile), Reply(recorded.read_bytes()))
    read = ReadTile(Mapillary.at(server.url).tiles, "")
    above, below = (np.array([(s.lon, s.lat) for s in read(tile)]) for tile in (north, south))
    assert (len(above), len(below)) == (8695, 4888)
    at_edge = above[above[:, 1] < north.box.south + 1e-4]
    assert np.median(KDTree(below).query(at_edge)[0]) < 2e-4  # About 20 m.
    # The recording keeps the positions and blanks every number, ids included.
    with pytest.raises(streetdiff.InputError, match="no id"):
        streetdiff.fetch_mapillary(south.quarters()[0].box, out=out, base_url=server.url)


@pytest.mark.parametrize("rotation", [[3.04, 0, 0], [0, 2.22, 2.22]], ids=["pitch 84", "roll 180"])
def test_an_impossible_tilt_takes_its_heading_with_it(rotation):
    fields = ImageFields(computed_rotation=rotation, computed_compass_angle=200, compass_angle=15)
    record = fields.record()
    assert (record.pitch, record.roll, record.heading) == (None, None, 15)
