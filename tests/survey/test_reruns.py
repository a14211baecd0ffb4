"""A survey in a folder that holds one. test_migration.py describes the folder."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from support.registers import OPTIONS, Route, Street, Truth, finding

import streetdiff
from streetdiff.runs.folder import read_record
from streetdiff.runs.survey import Mark, Survey
from streetdiff.runs.survey_reruns import Earlier, _retimed
from streetdiff.runs.survey_review import log_of

FORMAT_1 = Path(__file__).with_name("format_1")
KIOSK, BIN, TWIN = "c-1953ff2b", "c-8b90783d", "c-e16138cd"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "acme ltd") / "survey"


@pytest.fixture
def blind():
    with finding():
        yield


def rerun(root, names=("old.mp4", "new.mp4"), **options):
    drives = (root.parent / "drives" / name for name in names)
    return streetdiff.survey(*drives, out=root, **OPTIONS | options)


def shown(root):
    """The layer's reviewed changes, and the pictures of all that were decided about."""
    layer = json.loads((root / "changes.geojson").read_text())["features"]
    pictures = [file for name in (KIOSK, BIN, TWIN) for file in (root / "changes" / name).iterdir()]
    reviewed = [
        (one["id"], one["geometry"], *map(one["properties"].get, ("name", "direction", "merged")))
        for one in layer
        if one["properties"]["labels"] == "reviewed"
    ]
    return reviewed, {file.relative_to(root): file.read_bytes() for file in pictures}


def test_a_review_is_what_was_seen_under_another_method(stored):
    (mine := stored / "changes" / "site visit" / "notes.txt").parent.mkdir()
    mine.write_text("mine")
    lat, lon = pd.read_csv(stored / "changes.csv", index_col="id").loc[BIN, ["lat", "lon"]]
    nearly, elsewhere = [(lat + 1e-5, lon)], [(lat - 2e-4, lon)]
    with finding(("appeared", "bin", nearly), ("appeared", "bench", elsewhere)):
        result = rerun(stored)
    assert result.changes.query("labels != 'reviewed'")["kind"].tolist() == ["bench"]
    assert shown(stored) == shown(FORMAT_1 / "survey")
    assert (result.summary["accepted"], result.summary["discarded"]) == (2, 1)
    assert set(result.changes["after_date"]) == {"2024-05-04"}
    assert mine.read_text() == "mine"


def test_a_reviewed_change_that_is_missed_stays_and_follows_a_corrected_clock(stored, blind):
    """The cameras' clocks were 10 s slow, so all stands 45 m further up the street."""
    for track in (stored.parent / "drives").glob("*.gpx"):
        fixes = re.findall(r'lat="(.*?)" lon="(.*?)"', track.read_text())
        start, step = np.array(fixes[0], float), np.diff(np.array(fixes, float), axis=0).mean(0)
        more = "".join(
            '<trkpt lat="{}" lon="{}">'.format(*start + second * step)
            + f"<time>2024-05-04T09:30:{second:02}Z</time></trkpt>"
            for second in range(len(fixes), len(fixes) + 11)
        )
        track.write_text(track.read_text().replace("</trkseg>", f"{more}</trkseg>"))
    then = pd.read_csv(stored / "changes.csv", index_col="id")
    for _ in range(2):
        now = rerun(stored, time_offset_s=10).changes.set_index("id")
        assert list(now.index) == [KIOSK, BIN]
        assert now[["name", "labels"]].equals(then[["name", "labels"]])
        off_deg = (now[["lat", "lon"]] - then[["lat", "lon"]] - 10 * step).abs()
        assert (off_deg * 111_250 < 3).all(axis=None)
    assert shown(stored)[1] == shown(FORMAT_1 / "survey")[1]


def test_a_bearing_of_due_north_turns_with_a_corrected_clock(stored):
    (thing,) = (one for one in read_record(stored, Survey).things if one.id == BIN)
    read = mock.Mock(track_time_s=lambda _: 0.0)
    read.track.carried = lambda points, *_: np.add(points, (0, 0, 90))
    for bearing_deg, turned_deg in ((0.0, 90), (None, None)):
        facing = replace(thing, place=replace(thing.place, bearing_deg=bearing_deg))
        assert _retimed(facing, dict.fromkeys((0, 1), (read, 10))).place.bearing_deg == turned_deg


@pytest.mark.parametrize(
    ("north_m", "marks", "direction", "same"),
    [
        (1, [], "appeared", True),
        (1, [], "removed", False),
        (1, [("a", 30, 2), ("b", 40, 3)], "appeared", False),  # Beside it.
        (7, [("a", 11, 1.5)], "appeared", False),  # Behind it.
        (7, [("a", 11, 1.5), ("b", 13, 2)], "appeared", False),
        (7, [("a", 10, 2), ("b", 15, 3)], "appeared", True),  # Only its range is misjudged.
    ],
)
def test_a_decision_passes_to_no_other_thing(stored, north_m, marks, direction, same):
    survey = read_record(stored, Survey)
    (old,) = (one for one in survey.things if one.id == BIN)
    old, (lat, lon) = replace(old, marks=(Mark("a", 10, 2), Mark("b", 15, 3))), old.place.point
    new = replace(
        old,
        id="c-new",
        place=replace(old.place, line=((lat + north_m / 111_250, lon),)),
        changes=(replace(old.change, direction=direction),),
        marks=tuple(Mark(*one) for one in marks),
    )
    (thing,) = Earlier(dict(enumerate(survey.drives)), [old], {BIN}).reconciled([new], [0, 1])
    assert replace(thing, marks=()) == replace(old if same else new, marks=())


def test_other_drives_replace_a_survey_only_when_asked(stored, blind):
    other = "new.mp4", "old.mp4"
    with pytest.raises(streetdiff.InputError, match=r"reviewed survey of .*--overwrite"):
        rerun(stored, other)
    assert shown(stored) == shown(FORMAT_1 / "survey")

    assert "after review" not in rerun(stored, other, overwrite=True).headline
    shutil.copytree(stored / "store" / "replaced-survey-1", stored.parent / "back" / "store")
    assert len(log_of(stored.parent / "back").entries()) == 5

    frames = sorted(stored.rglob("*.jpg"))
    with pytest.raises(streetdiff.InputError, match=r"holds a survey of .*--overwrite"):
        rerun(stored, spacing_m=1)
    assert sorted(stored.rglob("*.jpg")) == frames


def test_photographs_may_be_added_but_not_dropped(tmp_path):
    street = Street([Truth("bin", 5, 20, "o-")], [Route()] * 2, tmp_path)
    rows = pd.read_csv(street.tables[1])

    def survey(first):
        street.tables[1], street.routes[1] = rows[:first], Route(0, 6 * (first - 1))
        return street.survey(tmp_path / "out")

    fewer, more = survey(6), survey(11)
    assert (fewer.summary["new_frames"], more.summary["new_frames"]) == (6, 11)
    assert list(fewer.changes["id"]) == list(more.changes["id"])
    with pytest.raises(streetdiff.InputError, match="--overwrite"):
        survey(6)
