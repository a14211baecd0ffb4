import io
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.pages import page_of
from support.panels import street
from support.pixel_detector import MAGENTA, with_object

from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map
from streetdiff.imagery.pictures import InMemory, PhotoFile
from streetdiff.publishing import page as pages
from streetdiff.publishing.maps import (
    BY_DIRECTION,
    FELL,
    ROSE,
    Feature,
    Look,
    Position,
    choose_tiles,
)
from streetdiff.publishing.page import Photo, write_page
from streetdiff.publishing.viewer import SIDE_FILES, Change, View, write_views
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.runs.folder import writer_of

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

MARKUP = "</script><img src=x onerror=fail()> & #1"
CAMERA = Position(52.5, 13.4, bearing_deg=90, at_camera=True)


SHARP = Blurrer(Blur(enabled=False))
PAGE = page_of("""
{% if features is defined %}{{ show.map(features) }}{% endif %}
{% if wide is defined %}{% call show.table(wide, folded=true) %}Folded{% endcall %}{% endif %}
{% if photos is defined %}{{ show.card("First", photos, change=rows.id[0]) }}{% endif %}
{% if rows is defined %}
{{ show.list(rows, changes, filters=["verdict"], chosen={"verdict": "changed"}) }}
{% endif %}
""")


def written(folder, **values):
    write_page(writer_of(folder), PAGE, **values)
    return (folder / "report.html").as_uri()


def showing(folder, view):
    """The address of a page whose viewer opens on `view`."""
    change = Change("a", pictures=write_views(writer_of(folder), [view], SHARP))
    rows = pd.DataFrame({"id": ["a"], "verdict": "changed"})
    return written(folder, rows=rows, changes=[change]) + "#change=a"


@contextmanager
def on_loopback(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def listing(folder, length=60):
    before, after = street(1), with_object(street(1))
    outline = {"after": [[(0.2, 0.15), (0.52, 0.15), (0.52, 0.63), (0.2, 0.63)]]}
    pictures = write_views(
        writer_of(folder), [View(InMemory(before), InMemory(after), outlines=outline)], SHARP
    )
    ids = [MARKUP, *map(str, range(2, length + 1))]
    rows = pd.DataFrame({"id": ids, "verdict": "changed", "area": np.arange(length) * 100 - 200})
    rows.loc[1, "verdict"] = "unchanged"
    links = {"mask": "a #1/mask.png"}
    changes = [Change(name, f"About {name}", pictures, links, CAMERA) for name in ids]
    photos = [Photo.of(InMemory(pixels), blur=SHARP) for pixels in (before, after)]
    return {"rows": rows, "changes": changes, "photos": photos}


def pixels_of(element):
    return np.array(Image.open(io.BytesIO(element.screenshot())).convert("RGB")).astype(int)


def magenta_share(tab):
    return (np.abs(pixels_of(tab.locator("#stage")) - MAGENTA).max(axis=2) < 70).mean()


def test_list_sorts_filters_and_opens_its_last_change_from_a_file_beside_it(
    tab, tmp_path, monkeypatch
):
    monkeypatch.setattr(pages, "_MOST_DATA_BYTES", 1000)
    tab.goto(written(tmp_path, **listing(tmp_path)))
    assert "About 60" not in (tmp_path / "report.html").read_text()
    first, status = tab.locator("tbody td").first, tab.locator(".pages [role=status]")
    expect(first).to_have_text(MARKUP)
    expect(status).to_have_text("1 to 25 of 59, out of 60 in all")
    tab.click("th >> text=area")
    expect(first).to_have_text("60")
    tab.click("th >> text=area")
    expect(first).to_have_text(MARKUP)
    tab.select_option("select", "unchanged")
    expect(first).to_have_text("2")
    tab.select_option("select", "")
    tab.fill("input", "5,700")
    first.click()
    expect(tab.locator("#about")).to_contain_text("About 60")
    assert tab.locator("#about >> text=mask").evaluate("a => a.href") == (
        (tmp_path / "a #1" / "mask.png").as_uri()
    )


def test_viewer_slides_blinks_zooms_and_hides_its_outlines(tab, tmp_path):
    tab.goto(written(tmp_path, **listing(tmp_path)))
    tab.click(".card img")
    expect(tab.locator("#viewer-title")).to_have_text(MARKUP)
    assert tab.locator("[data-side=after] image").bounding_box()["width"] > 700
    expect(tab.locator("[data-side=after] path.class-1")).to_be_visible()
    tab.click("text=Outlines")
    expect(tab.locator("[data-side=after] path.class-1")).to_be_hidden()
    assert magenta_share(tab) < 0.02
    tab.mouse.move(600, 300)
    tab.mouse.down()
    tab.mouse.move(5, 300)
    tab.mouse.up()
    whole = magenta_share(tab)
    tab.click("[aria-label='Zoom in']")
    assert 0.05 < whole < magenta_share(tab) / 1.5
    tab.click("text=Blink")
    for state in ("visible", "hidden"):
        tab.wait_for_selector("[data-side=before]", state=state)


def test_page_sent_by_itself_still_shows_its_first_pictures(tab, tmp_path):
    url = written(tmp_path, **listing(tmp_path))
    shutil.rmtree(tmp_path / "figures")
    tab.goto(url)
    tab.click("text=Enlarge")
    expect(tab.locator("[data-side=after] image")).to_be_visible()
    tab.keyboard.press("Escape")
    tab.click("tbody button >> text='3'")
    expect(tab.locator("#empty")).to_contain_text("Keep this page in the folder")


def test_pictures_that_no_change_uses_any_more_are_removed(tmp_path):
    written(tmp_path, **listing(tmp_path))
    assert len(list((tmp_path / SIDE_FILES).iterdir())) == 3
    written(tmp_path)
    assert not (tmp_path / SIDE_FILES).exists()


def test_point_gives_its_place_and_pictures(tab, tmp_path):
    point = Feature(CAMERA, BY_DIRECTION["appeared"], MARKUP, {"kind": MARKUP}, change="7")
    tab.goto(written(tmp_path, features=[point], **listing(tmp_path)))
    tab.click(".canvas")
    expect(tab.locator(".popup h3")).to_have_text(MARKUP)
    expect(tab.locator(".popup .place")).to_have_text(
        "52.500000, 13.400000 openstreetmap.org "
        "This is only where the camera stood. Look east, at 90°."
    )
    assert "mlat=52.500000&mlon=13.400000" in tab.get_attribute(".popup a", "href")
    tab.click("text=See the photographs")
    expect(tab.locator("#viewer-title")).to_have_text("7")


def test_back_closes_the_viewer_and_forward_opens_it_again(tab, tmp_path):
    url = written(tmp_path, **listing(tmp_path, 4))
    tab.goto(url)
    tab.click("tbody button >> text='3'")
    tab.click("#viewer >> text=Next")
    expect(tab.locator("#viewer-title")).to_have_text("4")
    tab.go_back()
    expect(tab.locator("#viewer")).to_be_hidden()
    assert tab.url == url
    tab.go_forward()
    expect(tab.locator("#viewer-title")).to_be_visible()
    tab.keyboard.press("Escape")
    expect(tab).to_have_url(url)


@pytest.mark.parametrize("suffix", [".heic", ".tif"])
def test_viewer_shows_photographs_that_a_browser_cannot_read(tab, tmp_path, suffix):
    Image.new("RGB", (96, 64), tuple(MAGENTA)).save(path := tmp_path / f"photo{suffix}")
    tab.goto(showing(tmp_path, View(PhotoFile(path), PhotoFile(path))))
    tab.wait_for_selector("#viewer[aria-busy=false]")
    tab.evaluate("document.querySelector('#stage image').decode()")
    assert magenta_share(tab) > 0.4


def test_viewer_has_a_legend_and_tells_its_objects_apart(tab, tmp_path):
    ids = np.zeros((64, 96), np.uint8)
    found = []
    for number, kind in enumerate(["bench", None, None], start=1):
        ids[20:40, 25 * number : 25 * number + 10] = number
        box = (25 * number, 20, 25 * number + 10, 40)
        found.append(
            ChangedObject(number, MaskClass.OBJECT, "appeared", "object", box, box, 0.9, kind=kind)
        )
    detection = Detection(tuple(found), encode_map(ids), encode_map(ids), 1)
    tab.goto(showing(tmp_path, View(InMemory(street(1)), InMemory(street(1)), detection)))
    expect(tab.locator("#about button")).to_have_text(
        [
            "Zoom to bench, appeared",
            "Zoom to object, appeared (1 of 2)",
            "Zoom to object, appeared (2 of 2)",
        ]
    )
    expect(tab.locator("#key span")).to_have_text([re.compile("object"), re.compile("its place")])


def test_stacked_points_are_all_reached_and_rows_and_places_lead_to_each_other(tab, tmp_path):
    def point(name, north):
        return Feature(Position(52.5 + north, 13.4), BY_DIRECTION["removed"], name, change=name)

    features = [point("6", -0.002), point("5", 0.002), point("4", 2e-6), point("3", 0)]
    tab.goto(written(tmp_path, features=features, **listing(tmp_path, 6)))
    tab.click(".canvas")
    expect(tab.locator(".popup .count")).to_have_text("2 here")
    assert sorted(tab.locator(".popup h3").all_inner_texts()) == ["3", "4"]
    tab.click("[aria-label='Show 5 on the map']")
    expect(tab.locator(".popup h3")).to_have_text(["5"])
    expect(tab.locator(".popup")).to_be_in_viewport()
    tab.click("text=See the photographs")
    tab.click("#viewer >> text=Next")
    expect(tab.locator("#viewer-title")).to_have_text("6")
    tab.click("#viewer >> text=Show on the map")
    expect(tab.locator(".popup h3")).to_have_text(["6"])


@pytest.mark.parametrize("symbol", [None, "square"])
def test_short_gap_opens_itself_and_not_the_line_drawn_over_it(tab, tmp_path, symbol):
    def stretch(title, look, west, east):
        return Feature({"type": "LineString", "coordinates": [(west, 0), (east, 0)]}, look, title)

    compared, gap = Look("compared", "#333"), Look("not compared", "#fa0", symbol, dashed=True)
    features = [
        stretch("Gap", gap, -1e-5, 1e-5),
        stretch("West", compared, -0.01, -1e-5),
        stretch("East", compared, 1e-5, 0.01),
    ]
    tab.goto(written(tmp_path, features=features))
    box = tab.locator(".canvas").bounding_box()
    for across, title in ((3, "Gap"), (300, "East")):
        tab.click(".canvas", position={"x": box["width"] / 2 + across, "y": box["height"] / 2})
        expect(tab.locator(".popup h3")).to_have_text([title])


def test_map_opens_on_the_city_with_most_data(tab, tmp_path):
    features = [
        Feature(Position(40, -3), ROSE, "Few", group="Avila", weight=2),
        Feature(Position(40, -3.001), ROSE, "Few", group="Avila", weight=2),
        Feature(Position(47, 8), ROSE, "Many", group="Zug", weight=90),
    ]
    tab.goto(written(tmp_path, features=features))
    tab.click(".canvas")
    expect(tab.locator(".popup h3")).to_have_text("Many")


def test_tiles_come_from_the_given_address_and_from_no_other_unasked(tab, tmp_path):
    asked = []

    class Magenta(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            Image.new("RGB", (256, 256), tuple(MAGENTA)).save(self.wfile, "PNG")

    features = [Feature(CAMERA, ROSE, "Here")]
    tab.goto(written(tmp_path, features=features))
    expect(tab.locator(".map .controls")).to_contain_text("--tiles ADDRESS")
    with on_loopback(Magenta) as server:
        choose_tiles(tmp_path, server + "/{z}/{x}/{y}.png?key=a&b")
        tab.goto(written(tmp_path, features=features))
        expect(tab.locator(".leaflet-tile").last).to_have_css("opacity", "1")
        expect(tab.locator(".leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
    # By the slippy map formulas, at 52.5° N and 13.4° E.
    assert "/19/281659/171990.png?key=a&b" in asked
    assert (np.abs(pixels_of(tab.locator(".canvas")) - MAGENTA).max(axis=2) < 70).mean() > 0.8
    expect(tab.locator("[aria-label=Background] option")).to_have_count(2)
    with on_loopback(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        choose_tiles(tmp_path, "none")
        written(tmp_path, features=features)
        tab.goto(f"{server}/report.html")
        expect(tab.locator("[aria-label=Background]")).to_have_text(
            "No backgroundStreets from OpenStreetMap"
        )
    assert not tab.refused


def test_areas_either_side_of_the_180th_meridian_are_neighbours_and_differ_in_shape(tab, tmp_path):
    def square(lon):
        ring = [(lon, 0), (lon + 0.001, 0), (lon + 0.001, 0.001), (lon, 0.001), (lon, 0)]
        return {"type": "Polygon", "coordinates": [ring]}

    road = {"type": "LineString", "coordinates": [(179.999, 0), (-179.999, 0)]}
    features = [
        Feature(square(179.999), ROSE, "West"),
        Feature(square(-180), FELL, "East"),
        Feature(road, Look("not compared", "#000", dashed=True), "Road"),
    ]
    tab.goto(written(tmp_path, features=features))
    expect(tab.locator(".leaflet-control-scale")).to_have_text(re.compile(r"^\d\d m$"))
    rose, fell = (pixels_of(tab.locator(".legend canvas").nth(n)).min(axis=2) < 150 for n in (0, 1))
    assert (rose != fell).mean() > 0.15
    box = tab.locator(".canvas").bounding_box()
    tab.click(".canvas", position={"x": box["width"] * 0.6, "y": box["height"] / 2})
    expect(tab.locator(".popup")).to_contain_text("East0.000500, -179.999500")


def test_print_clips_and_folds_nothing(tab, tmp_path):
    wide = pd.DataFrame({f"a_long_heading_{n}": [-1234.5] for n in range(16)} | {"path": "x" * 200})
    tab.goto(written(tmp_path, wide=wide, **listing(tmp_path)))
    expect(tab.locator("tr.opens")).to_have_count(25)
    expect(tab.locator(".folded")).to_be_hidden()
    tab.set_viewport_size({"width": 680, "height": 900})
    tab.emulate_media(media="print")
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(tab.locator(".folded")).to_be_visible()
    expect(tab.locator("tr.opens")).to_have_count(60)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 680
