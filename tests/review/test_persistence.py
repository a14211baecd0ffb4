import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.kiosk import kiosk, placard, planted
from support.panels import write_panel

import streetdiff
from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map
from streetdiff.detect.rectify import Framing
from streetdiff.imagery.pictures import load_rgb
from streetdiff.places.persistence import follow
from streetdiff.runs.timelines import in_symbols

TURN_PX = 12


def watching(story, *, missed=(), imagined=()):
    """Comparisons of one spot, by a camera that turns by the spot's own width at each visit.

    In `story` a letter is the thing that stands there, a dot is nothing, and ? is a useless visit.
    """

    def ids(visit):
        pixels = np.zeros((40, 160), np.uint8)
        pixels[10:30, 10 + TURN_PX * visit : 22 + TURN_PX * visit] = 1
        return encode_map(pixels)

    def look(earlier, later):
        old, new = story[earlier], story[later]
        way = "removed" if new == "." != old else "appeared" if old == "." else "altered"
        found = ChangedObject(1, MaskClass.OBJECT, way, "thing", (0,) * 4, (0,) * 4, 0.9)
        seen = (old != new and (earlier, later) not in missed) or (earlier, later) in imagined
        affine = (1, 0, TURN_PX * (later - earlier), 0, 1, 0)
        detection = Detection((found,) * seen, ids(later), ids(earlier), 1, None, affine)
        glare = "?" in (old, new)
        return Comparison(
            Framing(None, None), (detection.undecided("glare") if glare else detection,)
        )

    return look


def told(story, vouched_for=(), **faults):
    tracks = follow(len(story), watching(story, **faults), vouched_for)
    return [f"{t.found.direction} {t.status} {in_symbols(t, len(story))}" for t in tracks]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (".....", []),
        ("..AAA", ["appeared lasting ·○●●●"]),
        ("....A", ["appeared unconfirmed ···○●"]),
        ("..A..", ["appeared temporary ·○●○·"]),
        (".AA..", ["appeared ended ○●●○·"]),
        ("AA...", ["removed lasting ·○●●●"]),
        ("AA.AA", ["removed temporary ·○●○·"]),
        ("AABAA", ["altered temporary ·○●○·"]),
        (".A?AA", ["appeared lasting ○●·●●"]),
        (".A?..", ["appeared temporary ○●·○·"]),
        ("...A?", ["appeared unconfirmed ··○●·"]),
        ("A.BBB", ["removed lasting ○●●●●", "appeared lasting ·○●●●"]),
        ("ABBCC", ["altered ended ○●●○·", "altered lasting ··○●●"]),
        (".AABA", ["appeared lasting ○●●·●", "altered temporary ··○●○"]),
    ],
)
def test_what_happened_at_a_spot_is_told_once(story, expected):
    assert told(story) == expected


def test_false_alarm_does_not_last_for_want_of_a_removal():
    assert told(".....", imagined={(1, 2)}) == ["appeared temporary ·○●○·"]


@pytest.mark.parametrize("missed", [(1, 2), (2, 3)])
def test_one_visit_object_is_temporary_even_if_its_coming_or_going_is_missed(missed):
    assert told("..A..", missed={missed}) == ["appeared temporary ·○●○·"]


def test_one_poor_second_look_does_not_drop_a_lasting_change():
    assert told("..AAA", missed={(1, 3)}) == ["appeared lasting ·○●●●"]


@pytest.mark.parametrize(
    ("cover", "filtered_out"), [(MaskClass.TRANSIENT, 0), (MaskClass.VEGETATION, 0), (None, 1)]
)
def test_spot_behind_a_van_a_bush_or_what_look_for_left_out_is_not_seen(cover, filtered_out):
    plain = watching(".AB")

    def look(earlier, later):
        comparison = plain(earlier, later)
        if later == 1:
            return comparison
        (one,) = comparison.detections
        objects = tuple(replace(found, mask_class=cover) for found in one.objects if cover)
        hidden = replace(one, objects=objects, filtered_out=filtered_out)
        return replace(comparison, detections=(hidden,))

    (track,) = follow(3, look)
    assert (track.status, in_symbols(track, 3)) == ("unconfirmed", "○●·")


def test_visit_that_could_not_tell_dates_nothing():
    assert told(".?A..") == ["appeared temporary ○·●○·"]


def test_study_that_could_not_tell_does_not_say_that_nothing_changed(detector, tmp_path):
    plain = detector.detect
    detector.detect = lambda *pair, **options: plain(*pair, **options).undecided("Glare.")
    frames = write_panel(tmp_path / "photos", standpoints=1, years=(2016, 2018, 2020))
    page = streetdiff.study(frames, out=tmp_path / "out", vlm="none").report.read_text()
    assert "nothing is known of 2 of 2 pairs" in page
    assert "No object changed" not in page


def test_accepted_change_stands_where_the_detector_cannot_see_it():
    assert told("..AAA", [(2, (0, 1))], missed={(1, 3), (1, 4)}) == ["appeared lasting ·○●●●"]


def test_planted_kiosk_is_kept_and_a_one_visit_placard_dropped_in_michigan(data, tmp_path):
    months = ["2012-09", "2012-10", "2012-11", "2012-12"]
    # It stands at the foot of a lamp, and follows that as the camera moves.
    kiosk_at = {"2012-10": (330, 250), "2012-11": (297, 250), "2012-12": (138, 250)}
    for month in months:
        pixels = load_rgb(data / "michigan" / "place2" / f"visit{month[-2:]}.jpg")
        if month in kiosk_at:
            pixels = planted(pixels, kiosk(), *kiosk_at[month])
        if month == "2012-11":
            pixels = planted(pixels, placard(), 700, 260)
        Image.fromarray(pixels).save(tmp_path / f"{month}.png")
    paths = [tmp_path / f"{month}.png" for month in months]
    frames = pd.DataFrame({"path": paths, "date": months, "standpoint": "hall"})
    frames = frames.assign(lat=42.29, lon=-83.71)

    result = streetdiff.study(frames, out=tmp_path / "study", vlm="none")

    table = result.tables["timelines"]
    (kept,) = table[table["status"] == "lasting"].itertuples()
    assert (kept.visits, kept.still_there) == ("○●●●", True)
    assert (f"{kept.last_seen_absent:%Y-%m}", f"{kept.first_seen:%Y-%m}") == ("2012-09", "2012-10")
    assert "·○●○" in set(table["visits"][table["status"] == "temporary"])
    assert "What lasted" in result.report.read_text()
    exported = json.loads(streetdiff.export(tmp_path / "study", format="geojson").path.read_text())
    assert [one["properties"]["visits"] for one in exported["features"]] == ["○●●●"]
