import io

import geopandas
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from pyarrow import parquet
from support.imagery_service import AREA, ImageryService, Reply
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff.sources import osm

KEY = "made-up-key"
FILTER = "highway=cycleway or amenity=bench"
SCHEMA = pa.schema(
    {
        "osm_type": pa.string(),
        "osm_id": pa.int64(),
        "edit_timestamp": pa.timestamp("us", "UTC"),
        "user_name": pa.string(),
        "tags": pa.map_(pa.string(), pa.string()),
        "geom": pa.binary(),
    }
)


def line(west, east, lat=52.515):
    return shapely.LineString([(west, lat), (east, lat)])


# Type, id, date, geometry, and whether it is there today.
VERSIONS = [
    ("way", 1, "2015-03-01", line(13.379, 13.381), False),
    ("way", 1, "2021-05-01", line(13.379, 13.380), True),
    ("way", 2, "2021-05-01", line(13.380, 13.381), True),  # Split from the first.
    ("way", 3, "2019-07-01", line(13.379, 13.381, 52.5152), True),
    ("way", 4, "2012-01-01", line(13.379, 13.381, 52.5155), False),
    ("node", 1, "2017-02-01", shapely.Point(13.38, 52.515), False),
    ("node", 1, "2022-02-01", shapely.Point(13.38, 52.5151), True),
]


class OhsomeServer(ImageryService):
    def answer(self, request):
        query = request.query
        if request.headers.get("Authorization") != KEY:
            return Reply({"error": f"{request.headers.get('Authorization')} is disallowed"}, 403)
        if "=" not in query["filter"]:
            return Reply({"detail": [{"loc": ["filter"], "msg": "mismatched input"}]}, 422)
        assert request.path == "/extraction/features.parquet"
        assert [float(edge) for edge in query["aoi"].split(",")] == [13.378, 52.514, 13.382, 52.516]
        rows = [
            (kind, number, pd.Timestamp(day, tz="UTC"), "a mapper", [("name", "Lane")], shape.wkb)
            for kind, number, day, shape, current in VERSIONS
            if query["filter"] == FILTER and (current or query["time"] == "earliest/latest")
        ]
        file = io.BytesIO()
        records = [dict(zip(SCHEMA.names, row, strict=True)) for row in rows]
        parquet.write_table(pa.Table.from_pylist(records, SCHEMA), file)
        return Reply(file.getvalue())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delattr(osm, "API_URL")
    monkeypatch.setenv(osm.KEY_VARIABLE, KEY)
    with OhsomeServer() as running:
        yield running


def test_todays_features_are_dated_by_their_first_mapping(server, out, written):
    server.fail("earliest", Reply(status=503), times=1)
    result = streetdiff.fetch_osm(AREA, osm_filter=FILTER, out=out, base_url=server.url)
    dates = geopandas.read_file(result.layer).set_index("osm")["first_mapped"].astype("str")
    assert dates.to_dict() == {
        "node/1": "2017-02-01",
        "way/1": "2015-03-01",
        "way/2": "2015-03-01",
        "way/3": "2019-07-01",
    }
    assert "not the date of building" in result.headline
    assert b"OpenStreetMap contributors" in written()
    assert KEY.encode() not in written()
    assert b"a mapper" not in written()
    assert_report_restores(out)


@pytest.mark.parametrize(
    ("key", "osm_filter", "status", "words"),
    [
        ("", FILTER, 2, "Set OHSOME_API_KEY"),
        ("another-key", FILTER, 1, "… is disallowed. Check OHSOME_API_KEY"),
        (KEY, "cycleway", 2, "mismatched input"),
        (KEY, "natural=tree", 2, "Nothing in that area matches"),
    ],
)
def test_a_refusal_names_its_cause(server, out, cli, monkeypatch, key, osm_filter, status, words):
    monkeypatch.setenv(osm.KEY_VARIABLE, key)
    options = ["--filter", osm_filter, "--out", out, "--base-url", server.url]
    ran = cli("fetch", "osm", "--area", AREA, *options)
    assert (ran.status, words in ran.err) == (status, True), ran.err


def test_a_layer_keeps_features_that_a_rerun_would_drop(server, out, monkeypatch):
    def fetch(**options):
        return streetdiff.fetch_osm(
            AREA, osm_filter=FILTER, out=out, base_url=server.url, **options
        )

    assert len(fetch().features) == len(fetch().features) == 4
    monkeypatch.setitem(globals(), "VERSIONS", VERSIONS[:3])
    with pytest.raises(streetdiff.InputError, match=r"node/1 and way/3.*--overwrite"):
        fetch()
    assert len(fetch(overwrite=True).features) == 2
