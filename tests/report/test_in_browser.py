import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.panels import street
from support.pixel_detector import MAGENTA, with_object

from streetdiff.imagery.pictures import InMemory
from streetdiff.publishing import page as pages
from streetdiff.publishing.maps import BY_DIRECTION, FELL, ROSE, Feature, Look, Map, Position
from streetdiff.publishing.page import (
    Card,
    ChangeList,
    Gallery,
    Page,
    Photo,
    Section,
    Table,
    write_page,
)
from streetdiff.publishing.viewer import SIDE_FILES, Change, View, write_views
from streetdiff.runs.folder import writer_of

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

MARKUP = "</script><img src=x onerror=fail()> & #1"
CAMERA = Position(52.5, 13.4, bearing_deg=90, at_camera=True)


def written(folder, *parts):
    write_page(writer_of(folder), Page("Title", "Finding.", [Section("Section", parts)]))
    return (folder / "report.html").as_uri()


def listing(folder, length=60):
    before, after = street(1), with_object(street(1))
    outline = {"after": [[(0.2, 0.15), (0.52, 0.15), (0.52, 0.63), (0.2, 0.63)]]}
    pictures = write_views(
        writer_of(folder), [View(InMemory(before), InMemory(after), outlines=outline)]
    )
    ids = [MARKUP, *map(str, range(2, length + 1))]
    rows = pd.DataFrame({"id": ids, "verdict": "changed", "area": np.arange(length) * 100 - 200})
    rows.loc[1, "verdict"] = "unchanged"
    links = {"mask": "a #1/mask.png"}
    changes = [Change(name, f"About {name}", pictures, links, CAMERA) for name in ids]
    card = Card("First", [Photo.of(InMemory(before)), Photo.of(InMemory(after))], change=MARKUP)
    chosen = {"verdict": "changed"}
    return Gallery([card]), ChangeList(rows, "All", changes, filters=["verdict"], chosen=chosen)


def pixels_of(element):
    return np.array(Image.open(io.BytesIO(element.screenshot())).convert("RGB")).astype(int)


def magenta_share(tab):
    return (np.abs(pixels_of(tab.locator("#stage")) - MAGENTA).max(axis=2) < 70).mean()


def test_list_sorts_filters_and_opens_its_last_change_from_a_file_beside_it(
    tab, tmp_path, monkeypatch
):
    monkeypatch.setattr(pages, "_MOST_DATA_BYTES", 1000)
    tab.goto(written(tmp_path, *listing(tmp_path)))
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
    tab.goto(written(tmp_path, *listing(tmp_path)))
    tab.click(".card img")
    expect(tab.locator("#viewer-title")).to_have_text(MARKUP)
    assert tab.locator("[data-side=after] image").bounding_box()["width"] > 750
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
    url = written(tmp_path, *listing(tmp_path))
    shutil.rmtree(tmp_path / "figures")
    tab.goto(url)
    tab.click("text=Enlarge")
    expect(tab.locator("[data-side=after] image")).to_be_visible()
    tab.keyboard.press("Escape")
    tab.click("tbody button >> text='3'")
    expect(tab.locator("#empty")).to_contain_text("Keep this page in the folder")


def test_pictures_that_no_change_uses_any_more_are_removed(tmp_path):
    written(tmp_path, *listing(tmp_path))
    assert len(list((tmp_path / SIDE_FILES).iterdir())) == 3
    written(tmp_path)
    assert not (tmp_path / SIDE_FILES).exists()


def test_point_gives_its_place_and_pictures_and_tiles_wait_to_be_asked_for(tab, tmp_path):
    point = Feature(CAMERA, BY_DIRECTION["appeared"], MARKUP, {"kind": MARKUP}, change="7")
    tab.goto(written(tmp_path, Map([point], "Map"), *listing(tmp_path)))
    tab.click(".canvas")
    expect(tab.locator(".popup h3")).to_have_text(MARKUP)
    expect(tab.locator(".popup .place")).to_have_text(
        "52.500000, 13.400000 openstreetmap.org "
        "This is only where the camera stood. Look east, at 90°."
    )
    assert "mlat=52.500000&mlon=13.400000" in tab.get_attribute(".popup a", "href")
    tab.click("text=See the photographs")
    expect(tab.locator("#viewer-title")).to_have_text("7")
    tab.keyboard.press("Escape")
    assert not tab.refused
    tab.select_option("[aria-label=Background]", "OpenStreetMap")
    expect(tab.locator(".map .controls")).to_contain_text("The background did not load")
    expect(tab.locator(".leaflet-control-attribution")).to_contain_text(
        "OpenStreetMap contributors"
    )
    assert {url.split("/")[2] for url in tab.refused} == {"tile.openstreetmap.org"}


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
    tab.goto(written(tmp_path, Map(features, "Map")))
    expect(tab.locator(".leaflet-control-scale")).to_have_text(re.compile(r"^\d\d m$"))
    rose, fell = (pixels_of(tab.locator(".legend canvas").nth(n)).min(axis=2) < 150 for n in (0, 1))
    assert (rose != fell).mean() > 0.15
    box = tab.locator(".canvas").bounding_box()
    tab.click(".canvas", position={"x": box["width"] * 0.6, "y": box["height"] / 2})
    expect(tab.locator(".popup")).to_contain_text("East0.000500, -179.999500")


def test_print_clips_and_folds_nothing(tab, tmp_path):
    wide = pd.DataFrame({f"a_long_heading_{n}": [-1234.5] for n in range(16)} | {"path": "x" * 200})
    tab.goto(written(tmp_path, Table(wide, "Folded", folded=True), *listing(tmp_path)))
    expect(tab.locator("tr.opens")).to_have_count(25)
    expect(tab.locator(".folded")).to_be_hidden()
    tab.set_viewport_size({"width": 680, "height": 900})
    tab.emulate_media(media="print")
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(tab.locator(".folded")).to_be_visible()
    expect(tab.locator("tr.opens")).to_have_count(60)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 680
