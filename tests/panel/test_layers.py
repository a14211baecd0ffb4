import json

import geopandas
import pandas as pd
import pyproj
import pytest
import shapely
from support.scores import table

from streetdiff import InputError
from streetdiff.panel.intervention import label_intervention, treatment_of
from streetdiff.panel.layers import reached, read_areas, read_inventory, read_layer, read_polygons
from streetdiff.panel.scores import read_scores
from streetdiff.panel.transitions import build_panel


def layer_of(shapes, **columns):
    return geopandas.GeoDataFrame(columns, geometry=shapes, crs=4326)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "parquet"])
def test_a_layer_in_feet_is_read_in_degrees(tmp_path, suffix):
    line = shapely.LineString([(-73.99, 40.7), (-73.95, 40.7)])
    layer = layer_of([line], name=["Æ"]).to_crs(2263)
    path = tmp_path / f"lanes.{suffix}"
    layer.to_parquet(path) if suffix == "parquet" else layer.to_file(path)
    found = read_layer(path)
    assert found.feature_names().tolist() == ["Æ"]
    assert found.shapes[1].equals_exact(line, 1e-7)


def test_unusable_layers_name_the_cause(tmp_path):
    layer = layer_of([shapely.Point(8, 50)]).to_crs(25832)
    for name in ("lanes", "trees"):
        layer.to_file(tmp_path / "city.gpkg", layer=name)
    layer.to_file(tmp_path / "bare.shp")
    (tmp_path / "bare.prj").unlink()
    (tmp_path / "text.gpkg").write_text("not a layer")
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    assert len(read_layer(f"{tmp_path}/city.gpkg:trees").shapes) == 1
    for name, cause in {
        "city.gpkg": "the layers lanes, trees",
        "bare.shp": r"\.prj",
        "text.gpkg": "cannot be read as GeoJSON, GeoPackage",
        "rows.csv": "has no geometry",
        "absent.geojson": "no such file",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_layer(tmp_path / name)


def test_a_buffer_is_in_true_metres_in_cities_far_apart():
    cities = [(18.96, 69.65), (-78.5, -0.2), (174.8, -41.3)]
    walk = pyproj.Geod(ellps="WGS84").fwd
    positions = pd.DataFrame(
        [walk(*city, way, m)[:2] for city in cities for way in (0, 90) for m in (199, 201)],
        columns=["lon", "lat"],
    )
    found = reached(pd.Series(shapely.points(cities)), positions, 200)
    assert sorted(found["point"]) == [0, 2, 4, 6, 8, 10]


def test_a_layer_of_points_serves_as_scores(tmp_path):
    layer = layer_of(
        [shapely.Point(8, 50)] * 2, standpoint="a", date=["2010-01", "2012-01"], safe=4
    )
    layer.to_crs(25832).to_parquet(tmp_path / "scores.parquet")
    layer.to_crs(25832).to_file(tmp_path / "scores.gpkg")
    for source in (layer, *tmp_path.iterdir()):
        rows = read_scores(source).table.rows
        assert rows[["lon", "lat"]].iloc[1].tolist() == pytest.approx([8, 50])


def test_the_first_feature_dates_a_standpoint_and_a_vague_date_stays_vague():
    rows = [f"{at},{day},0,{at},5" for at in range(5) for day in ("2015-06-10", "2018-06-10")]
    scores = read_scores(table("standpoint,date,lat,lon,safe " + " ".join(rows)))
    opened = [(0, "2017-03"), (0, "2016-02"), (1, "2018"), (2, None), (3, "2018-06-20")]
    layer = read_layer(
        layer_of([shapely.Point(at, 0) for at, _ in opened], Opened=[when for _, when in opened])
    )
    labelled = label_intervention(scores, layer, "opened", buffer_m=10)
    found = treatment_of(labelled, pd.Series(list("01234"))).standpoints
    assert (found["start"] - 2016 * 12).fillna(-1).tolist() == [1, 24, -1, 30, -1]
    assert found["settled"][1] == 2019 * 12
    unknown = labelled.table.rows["change_point"].isna()
    assert set(labelled.table.rows["standpoint"][unknown]) == {"2"}
    with pytest.raises(InputError, match="--buffer"):
        label_intervention(scores, layer, "opened")
    with pytest.raises(InputError, match="which has: Opened"):
        label_intervention(scores, layer, "built", buffer_m=10)


FLAT = shapely.Polygon([(8, 50), (9, 50), (10, 50)])


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "parquet"])
@pytest.mark.parametrize("lost", [None, shapely.Polygon(), FLAT])
def test_a_feature_that_covers_nothing_is_refused_by_name(tmp_path, suffix, lost):
    layer = layer_of([shapely.box(8, 50, 9, 51), lost], name=["Kept", "Lost"])
    path = tmp_path / f"layer.{suffix}"
    layer.to_parquet(path) if suffix == "parquet" else layer.to_file(path)
    for read in (read_layer, read_areas):
        with pytest.raises(InputError, match=r"no usable geometry for 1 feature: Lost\."):
            read(path)
    with pytest.raises(InputError, match="no usable geometry"):
        read_polygons(layer.__geo_interface__)


def test_a_polygon_that_crosses_itself_is_repaired_and_a_failed_geocode_is_refused():
    bow_tie = shapely.Polygon([(8, 50), (10, 52), (10, 50), (8, 52)])
    assert read_layer(layer_of([bow_tie])).shapes[1].area == pytest.approx(2)
    with pytest.raises(InputError, match="Feature 2"):
        read_layer(layer_of([shapely.Point(8, 50), shapely.Point(0, 0)]))


def test_scores_with_no_geometry_are_kept_without_a_position(tmp_path):
    layer = layer_of([shapely.Point(8, 50), None], standpoint=["a", "b"], date="2010-01", safe=4)
    layer.to_file(tmp_path / "scores.gpkg")
    rows = read_scores(tmp_path / "scores.gpkg").table.rows
    assert rows[["safe", "lat"]].fillna(-1).to_numpy().tolist() == [[4, 50], [4, -1]]


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"OBJECTID": [1, 2], "population": [900, 700], "ward": [17.0, 4.0]}, ["17", "4"]),
        ({"ward": [17, 4], "label": ["North", "South"]}, ["North", "South"]),
        ({"population": [900, 700]}, ["Feature 1", "Feature 2"]),
        ({"name": ["Mitte", "Mitte"]}, ["Mitte (Feature 1)", "Mitte (Feature 2)"]),
    ],
)
def test_areas_keep_the_names_or_numbers_that_they_came_with(columns, names):
    boxes = [shapely.box(west, 50, west + 1, 51) for west in (8, 9)]
    assert read_areas(layer_of(boxes, **columns)).index.tolist() == names


def treated_by(tmp_path, opened):
    rows = [f"{at},{day},50,{at},5" for at in (1, 2) for day in ("2015-06", "2018-06")]
    scores = read_scores(table("standpoint,date,lat,lon,safe " + " ".join(rows)))
    features = [
        {"type": "Feature", "properties": {"opened": when}, "geometry": point.__geo_interface__}
        for when, point in zip([opened, 2016, opened], shapely.points([1, 1, 2], 50), strict=True)
    ]
    path = tmp_path / "lanes.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return label_intervention(scores, read_layer(path), "opened", buffer_m=10)


@pytest.mark.parametrize(
    "never", [0, 0.0, "0", "Never", "not treated", "Inf", 9999, "9999-12-31", 10000]
)
def test_streets_at_a_feature_that_was_never_treated_are_controls(tmp_path, never):
    panel = build_panel(treated_by(tmp_path, never))
    assert panel.standpoints["role"].tolist() == ["change", "control"]


@pytest.mark.parametrize("unreadable", ["soon", "2019-13-45", -1, "2019/20"])
def test_an_unreadable_date_of_treatment_is_refused_by_its_row(tmp_path, unreadable):
    with pytest.raises(InputError, match="row 1, column opened"):
        treated_by(tmp_path, unreadable)


def test_a_feature_that_is_not_geojson_is_not_skipped(tmp_path):
    geojson = layer_of([shapely.Point(8, 50)] * 2).__geo_interface__
    geojson["features"][0]["type"] = "FEATURE"
    (path := tmp_path / "lanes.geojson").write_text(json.dumps(geojson))
    with pytest.raises(InputError, match="2 features, of which 1 cannot be read"):
        read_layer(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("position", ["lon,lat", "X,Y", "POINT_X,POINT_Y"])
def test_a_register_is_placed_as_a_gis_exports_it_and_an_asset_may_lack_a_place(tmp_path, position):
    (path := tmp_path / "bins.csv").write_text(f"{position},id\n13.4,52.5,a\n13.5,,b\n")
    register = read_inventory(path)
    assert register.shapes.tolist() == [shapely.Point(13.4, 52.5), None]
    assert list(register.columns) == ["id"]
