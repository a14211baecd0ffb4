import pytest
import shapely

from streetdiff.publishing.maps import ROSE, Feature, Map

RING = shapely.box(8, 50, 9, 51).difference(shapely.box(8.1, 50.1, 8.9, 50.9))
ISLANDS = shapely.MultiPolygon([shapely.box(8, 50, 8.1, 50.1), shapely.box(9, 51, 9.1, 51.1)])
CORNER = shapely.LineString([(8, 50), (8, 51), (10, 51)])


def middle(shape):
    (feature,) = Map([Feature(shape.__geo_interface__, ROSE, "")], "").data["features"]
    return feature["middle"]


@pytest.mark.parametrize("shape", [RING, ISLANDS, CORNER])
def test_a_marker_lies_on_what_it_marks(shape):
    assert shape.intersects(shapely.Point(middle(shape)))


def test_an_area_across_the_180th_meridian_is_marked_there():
    assert middle(shapely.Polygon([(179, 0), (-177, 0), (-177, 2), (179, 2)])) == (-179, 1)
