"""A survey in a folder that holds one.

format_1/ is a reviewed survey of two rendered drives as commit 8941abb wrote it, less its report,
pairs and stored results. Never write it again. Of its two bins 7 m apart, one is named and accepted
and one discarded. A third is merged into an accepted kiosk, whose naming was undone.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import colour_detector
from support.review_page import finish

import streetdiff
from streetdiff.detect import pipeline
from streetdiff.runs.survey import Mark, SurveyReview, read_survey
from streetdiff.runs.survey_reruns import Earlier

FORMAT_1 = Path(__file__).with_name("format_1")
KIOSK, BIN, TWIN = "c-1953ff2b", "c-8b90783d", "c-e16138cd"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "acme ltd") / "survey"


def rerun(root, names=("old.mp4", "new.mp4"), **options):
    drives = (root.parent / "drives" / name for name in names)
    return streetdiff.survey(*drives, out=root, **{"vlm": "none", "hfov_deg": 80} | options)


def shown(root):
    """The layer's reviewed changes, and the pictures of all that were decided about."""
    layer = json.loads((root / "changes.geojson").read_text())["features"]
    pictures = [file for name in (KIOSK, BIN, TWIN) for file in (root / "changes" / name).iterdir()]
    reviewed = [one for one in layer if one["properties"]["labels"] == "reviewed"]
    return reviewed, {file.relative_to(root): file.read_bytes() for file in pictures}


def contents(root):
    files = (file for file in root.rglob("*") if file.is_file() and file.name != ".lock")
    return {file: file.read_bytes() for file in files if "results.sqlite" not in file.name}


def test_the_released_folder_opens_whole(stored):
    result = finish(stored)
    assert shown(stored) == shown(FORMAT_1 / "survey")
    assert result.summary == json.loads((FORMAT_1 / "survey" / "summary.json").read_text())
    exported = pd.read_csv(streetdiff.export(stored, format="csv").path)
    assert exported["name"].tolist() == ["object", "litter bin"]
    review = SurveyReview(stored)
    assert review.redo() == KIOSK
    assert review.changes()[0].label == "news stand"


def test_its_review_is_what_was_seen_through_other_frames_and_detectors(
    stored, detector, monkeypatch
):
    seen = shown(FORMAT_1 / "survey")
    (mine := stored / "changes" / "site visit" / "notes.txt").parent.mkdir()
    mine.write_text("mine")
    for options in ({"spacing_m": 5}, {}):
        result = rerun(stored, **options)
        assert shown(stored) == seen
    assert list(result.changes["id"]) == [KIOSK, BIN]

    # The next detector is blind to the bins.
    colours = {"appeared": (0, 1, 0), "removed": (0, 255, 255)}
    monkeypatch.setattr(colour_detector, "COLOURS", colours)
    monkeypatch.setattr(pipeline, "detector_fingerprint", lambda _: {"method": "next"})
    summary = rerun(stored).summary
    assert shown(stored) == seen
    assert (summary["accepted"], summary["discarded"]) == (2, 1)
    assert {BIN, TWIN} <= {missed.id for missed in read_survey(stored).earlier}
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("found_again", [True, False])
def test_a_reviewed_change_follows_a_corrected_clock(stored, detector, monkeypatch, found_again):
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
    if not found_again:
        colours = {"appeared": (0, 1, 0), "removed": (0, 2, 0)}
        monkeypatch.setattr(colour_detector, "COLOURS", colours)
    then = pd.read_csv(stored / "changes.csv", index_col="id")
    for _ in range(2):
        now = rerun(stored, time_offset_s=10).changes.set_index("id")
        assert list(now.index) == [KIOSK, BIN]
        assert now[["name", "labels"]].equals(then[["name", "labels"]])
        off_deg = (now[["lat", "lon"]] - then[["lat", "lon"]] - 10 * step).abs()
        assert (off_deg * 111_250 < 3).all(axis=None)
    assert shown(stored)[1] == shown(FORMAT_1 / "survey")[1]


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
def test_a_decision_passes_to_no_other_thing(north_m, marks, direction, same):
    (old,) = (one for one in read_survey(FORMAT_1 / "survey").changes if one.id == BIN)
    old = replace(old, marks=(Mark("a", 10, 2), Mark("b", 15, 3)))
    moved = {"lat": old.lat + north_m / 111_250, "marks": tuple(Mark(*one) for one in marks)}
    new = replace(old, id="c-new", direction=direction, **moved)
    (change,) = Earlier([old], {BIN}).reconciled([new])
    assert replace(change, linked=True) == (old if same else new)


def test_other_drives_replace_a_survey_only_when_asked(stored, detector):
    other = "new.mp4", "old.mp4"
    with pytest.raises(streetdiff.InputError, match=r"reviewed survey of .*--overwrite"):
        rerun(stored, other)
    assert shown(stored) == shown(FORMAT_1 / "survey")

    assert "after review" not in rerun(stored, other, overwrite=True).headline
    log = "survey_decisions.json"
    kept = stored / "store" / "replaced-survey-1" / log
    assert kept.read_bytes() == (FORMAT_1 / "survey" / "store" / log).read_bytes()

    written = contents(stored)
    with pytest.raises(streetdiff.InputError, match=r"holds a survey of .*--overwrite"):
        rerun(stored, spacing_m=1)
    assert contents(stored) == written


def test_photographs_may_be_added_but_not_dropped(tmp_path, detector):
    folders = sorted((FORMAT_1 / "survey" / "frames").iterdir())
    old, new = (
        pd.DataFrame({"path": sorted(one.iterdir()), "date": "2024-05-04"}) for one in folders
    )

    def survey(rows):
        return streetdiff.survey(old[:3], rows, out=tmp_path, vlm="none", hfov_deg=80)

    assert survey(new[1:3]).summary["new_frames"] < survey(new[:3]).summary["new_frames"]
    with pytest.raises(streetdiff.InputError, match="--overwrite"):
        survey(new[:1])


def test_a_dry_run_leaves_a_finished_survey_as_it_is(surveyed, folder, detector):
    def results():
        return {
            file: held
            for file, held in contents(folder).items()
            if not {"frames", "store"} & set(file.parts)
        }

    written, vlm = results(), streetdiff.VlmSettings("local", dry_run=True)
    streetdiff.survey(*surveyed.videos, out=folder, hfov_deg=80, vlm=vlm, spacing_m=6)
    assert results() == written


def test_no_file_names_a_folder_outside_the_run(stored, detector, tmp_path):
    (stored.parent / "drives" / "old.gpx").unlink()
    (walk := stored.parent / "client walk").mkdir()
    for frame in sorted((stored / "frames").iterdir())[0].iterdir():
        shutil.copy(frame, walk)
    (walk / "broken.jpg").write_text("<html>")
    out = tmp_path / "out"
    streetdiff.survey(stored.parent / "drives" / "old.mp4", walk, out=out, vlm="none")
    streetdiff.export(out, format="csv", out=tmp_path / "sent" / "far" / "changes.csv")
    files = [*(one for one in out.iterdir() if one.is_file()), *tmp_path.glob("sent/far/*.csv")]
    text = "".join(file.read_text() for file in files)
    assert "old.mp4 has no track" in text
    assert "broken.jpg" in text
    assert not [name for name in ("acme ltd", "client walk", tmp_path.name) if name in text]
