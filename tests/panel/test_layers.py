import geopandas
import pandas as pd
import pyproj
import pytest
import shapely
from support.scores import table

from streetdiff import InputError
from streetdiff.panel.intervention import label_intervention, treatment_of
from streetdiff.panel.layers import reached, read_layer
from streetdiff.panel.scores import read_scores


def layer_of(shapes, **columns):
    return geopandas.GeoDataFrame(columns, geometry=shapes, crs=4326)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "parquet"])
def test_a_layer_in_feet_is_read_in_degrees(tmp_path, suffix):
    line = shapely.LineString([(-73.99, 40.7), (-73.95, 40.7)])
    layer = layer_of([line, None], name=["Æ", "lost"]).to_crs(2263)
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
