import pytest
import shapely

from streetdiff.errors import InputError
from streetdiff.publishing.maps import ROSE, Feature, Tiles, map_data

RING = shapely.box(8, 50, 9, 51).difference(shapely.box(8.1, 50.1, 8.9, 50.9))
ISLANDS = shapely.MultiPolygon([shapely.box(8, 50, 8.1, 50.1), shapely.box(9, 51, 9.1, 51.1)])
CORNER = shapely.LineString([(8, 50), (8, 51), (10, 51)])


def middle(shape):
    (feature,) = map_data([Feature(shape.__geo_interface__, ROSE, "")])["features"]
    return feature["middle"]


@pytest.mark.parametrize("shape", [RING, ISLANDS, CORNER])
def test_a_marker_lies_on_what_it_marks(shape):
    assert shape.intersects(shapely.Point(middle(shape)))


def test_an_area_across_the_180th_meridian_is_marked_there():
    assert middle(shapely.Polygon([(179, 0), (-177, 0), (-177, 2), (179, 2)])) == (-179, 1)


@pytest.mark.parametrize(
    "address",
    [
        "tiles.example.org/{z}/{x}/{y}.png",
        "https://tiles.example.org/12/34/56.png",
        "https://tiles.example.org/{z}/{x}/{y}.png?key={apikey}",
        "https://tiles.example.org; script-src */{z}/{x}/{y}.png",
    ],
)
def test_an_address_that_could_give_no_tile_is_refused(address):
    with pytest.raises(InputError, match="--tiles takes"):
        Tiles(address)


def test_every_subdomain_of_a_tile_server_is_allowed():
    tiles = Tiles("https://{s}.tiles.example.org:8443/{z}/{x}/{-y}{r}.png?key=1")
    assert tiles.origin == "https://*.tiles.example.org:8443"
