import json

import pandas as pd
import pytest

from streetdiff import InputError
from streetdiff.panel.gates import Gates
from streetdiff.sources.search import Area, Box, Search, Tile, repeat_cells

SQUARE = {"type": "Polygon", "coordinates": [[[-2, 50], [-1, 50], [-1, 51], [-2, 51], [-2, 50]]]}


@pytest.mark.parametrize(
    "area", ["-2,50,-1,51", "[−2, 50.0, −1, 51]", "-2 50 -1 51", (-2, 50, -1, 51), SQUARE]
)
def test_ways_to_write_a_box(area):
    assert Area.of(area).boxes() == [Box(-2, 50, -1, 51)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_feature_collection_gives_its_polygons(tmp_path, encoding):
    geometries = [{"type": "Point", "coordinates": [0, 0]}, SQUARE]
    features = [{"type": "Feature", "geometry": geometry} for geometry in geometries]
    path = tmp_path / "area.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding)
    assert Area.of(path).boxes() == [Box(-2, 50, -1, 51)]


@pytest.mark.parametrize(
    ("area", "message"),
    [
        ("1,2,3", "has 3 numbers"),
        ("-1,50,-2,51", "is not a box"),
        ("37.7,-122.5,37.8,-122.4", "is not a box"),
        ("Berlin", "Berlin cannot be read as a GeoJSON file"),
        ({"type": "Point", "coordinates": [0, 0]}, "holds no polygon"),
        ({"type": "Polygon", "coordinates": [[1, 2]]}, "is not GeoJSON"),
        ({"type": "Polygon", "coordinates": [[[0, 0], [5e5, 0], [0, 5e6]]]}, "WGS 84"),
    ],
)
def test_unusable_areas(area, message):
    with pytest.raises(InputError, match=message):
        Area.of(area)


def test_tiles_are_numbered_as_on_the_web():
    # OpenStreetMap's tile for the Brandenburg Gate.
    assert [*Area.of("13.3777,52.5162,13.3778,52.5163").tiles(14)] == [Tile(14, 8800, 5373)]


def test_a_box_may_cross_the_date_line():
    assert {tile.x for tile in Area.of("179.999,-16.801,-179.999,-16.8").tiles(14)} == {0, 16383}


def test_until_includes_the_whole_period_named():
    assert Search.of(SQUARE, Gates(), None, "2019-06").until.day == 30
    with pytest.raises(InputError, match="write 2019"):
        Search.of(SQUARE, Gates(), "03/04/2019", None)


def test_a_repeat_cell_needs_two_years_one_square_and_one_sector():
    rows = pd.DataFrame(
        [
            *[(1e-5, 10, "2019-12"), (2e-5, 40, "2020-01"), (3e-5, 20, "2021-01")],
            *[(1e-5, 50, "2019-01"), (1e-5, 60, "2019-12")],
            *[(1e-5, 100, "2019-01"), (2e-4, 100, "2020-01")],
        ],
        columns=["lat", "heading", "date"],
    )
    assert repeat_cells(rows.assign(lon=1e-5, date=pd.to_datetime(rows["date"]))) == 1
