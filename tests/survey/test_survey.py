"""`survey`, from two videos to its files, on a rendered street whose truth is known."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import colour_detector, streets

import streetdiff
from streetdiff.detect import pipeline
from streetdiff.detect.default.score import Score
from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map
from streetdiff.detect.settings import SCORE_WEIGHTS
from streetdiff.imagery.cameras import Camera
from streetdiff.runs.folder import writer_of
from streetdiff.runs.survey import Describe, Judge, Merge, SurveyReview
from streetdiff.workflows.survey import republish


def features(path):
    return json.loads(path.read_text())["features"]


def misses_m(street, changes):
    truth = {thing.direction: thing.point for thing in street.things if thing.direction}
    points = map(streets.east_north, changes["lat"], changes["lon"])
    return np.linalg.norm(
        [truth[way] for way in changes["direction"]] - np.array([*points]), axis=1
    )


def test_each_change_is_one_point_where_it_stands_and_a_glint_is_none(street, surveyed):
    changes = surveyed.result.changes
    assert sorted(changes["direction"]) == ["appeared", "removed"]
    assert (changes["sightings"] >= 2).all()
    assert (misses_m(street, changes) < np.minimum(3, changes["position_error_m"])).all()
    assert surveyed.result.summary["unconfirmed_sightings"] >= 1


def test_the_tracks_are_evidence_of_the_place(surveyed):
    assert set(surveyed.placed) == {True}


def test_a_change_has_its_pictures_and_is_outlined_on_the_one_that_shows_it(surveyed):
    for change in SurveyReview(surveyed.out).changes():
        side = "after" if change.direction == "appeared" else "before"
        picture = Image.open(surveyed.out / getattr(change, side))
        middle = np.mean(getattr(change, f"outline_{side}")[0], axis=0) * picture.size
        lit = np.array(picture.getpixel(tuple(middle.astype(int)))) > 100
        assert list(lit) == [bool(level) for level in colour_detector.COLOURS[change.direction]]
    layer = features(surveyed.out / "changes.geojson")
    assert [one["properties"]["id"] for one in layer] == list(surveyed.result.changes["id"])


def test_where_only_one_pass_went_is_not_compared(surveyed):
    lengths_m = surveyed.result.coverage.groupby("status")["length_m"].sum()
    assert lengths_m["compared"] == pytest.approx(22, abs=5)
    assert lengths_m["only_old"] == pytest.approx(9, abs=5)
    share = lengths_m["compared"] / lengths_m.sum()
    assert surveyed.result.summary["compared_share"] == pytest.approx(share, abs=0.01)
    assert "Only the old pass went here" in (surveyed.out / "report.html").read_text()


def test_a_rerun_detects_nothing_and_writes_the_same_layer(surveyed, folder, detector):
    surveyed.again(folder)
    assert detector.pairs == 0
    assert features(folder / "changes.geojson") == features(surveyed.out / "changes.geojson")


def test_an_interrupted_run_goes_on_where_it_stopped(surveyed, folder, detector, monkeypatch):
    shutil.rmtree(folder / "pairs")
    (folder / "store" / "survey.json").unlink()
    settings, detect = streetdiff.DetectorSettings(alarm_threshold=0.5), detector.detect

    def interrupted(*arguments, **options):
        if detector.pairs == 3:
            raise KeyboardInterrupt
        return detect(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(detector, "detect", interrupted)
        with pytest.raises(KeyboardInterrupt):
            surveyed.again(folder, detector=settings)
    resumed = surveyed.again(folder, detector=settings)
    assert detector.pairs == resumed.summary["pairs"]
    pd.testing.assert_frame_equal(resumed.changes, surveyed.result.changes)


def test_ids_and_decisions_outlast_a_run_with_other_frames(surveyed, folder, detector):
    kept, dropped = surveyed.result.changes["id"]
    review = SurveyReview(folder)
    review.decide(Describe(kept, label="=news stand"))
    review.decide(Judge(dropped, "discarded"))
    result = surveyed.again(folder, spacing_m=4.5)
    assert result.changes[["id", "name"]].to_numpy().tolist() == [[kept, "=news stand"]]
    assert result.headline.startswith("1 change after review (the model found 2)")


def test_an_accepted_change_stays_when_a_later_run_misses_it(
    surveyed, folder, detector, monkeypatch
):
    accepted = surveyed.result.changes["id"][1]
    SurveyReview(folder).decide(Judge(accepted, "accepted"))
    monkeypatch.setattr(
        colour_detector, "COLOURS", dict.fromkeys(["appeared", "removed"], (0, 1, 0))
    )
    result = surveyed.again(folder, detector=streetdiff.DetectorSettings(alarm_threshold=0.9))
    assert result.summary["model_changes"] == 0
    assert result.changes[["id", "labels"]].to_numpy().tolist() == [[accepted, "reviewed"]]
    assert (folder / result.changes["after"][0]).is_file()


@pytest.mark.parametrize("marks", [False, True])
def test_frames_that_their_score_does_not_settle_are_not_cleared(
    surveyed, folder, detector, monkeypatch, marks
):
    """In the detector's doubt, or sighted faintly and confirmed by no other view."""
    score = Score.load(SCORE_WEIGHTS).sure_from / 2

    def unsure(before, after, caption="", ignored=None, placed=False):
        ids = np.zeros(after.load().shape[:2], np.uint8)
        ids[2:8, 2:8] = 1
        box, png = (2, 2, 8, 8), encode_map(ids)
        faint = ChangedObject(1, MaskClass.OBJECT, "appeared", "object", box, box, score)
        obstacle = None if marks else "Light could explain it."
        return Detection((faint,) * marks, png, png, 1.0, obstacle, score=score)

    monkeypatch.setattr(detector, "detect", unsure)
    monkeypatch.setattr(pipeline, "detector_fingerprint", lambda _: {"model": "unsure"})
    result = surveyed.again(folder)
    assert set(result.coverage["status"]) == {"cannot_tell", "only_old"}
    assert result.headline.startswith("Nothing was compared")


def test_a_closer_look_that_matches_too_little_leaves_its_frame_compared(
    surveyed, folder, detector, monkeypatch
):
    """The tracks let it through the gate, so it has a score, although it verifies nothing."""
    strips = []

    def calm(before, after, caption="", ignored=None, placed=False):
        height, width = after.load().shape[:2]
        png = encode_map(np.zeros((height, width), np.uint8))
        strips.append(width > 2.5 * height)
        return Detection(
            (), png, png, 1.0, "Too little matches." if strips[-1] else None, score=0.01
        )

    monkeypatch.setattr(detector, "detect", calm)
    monkeypatch.setattr(pipeline, "detector_fingerprint", lambda _: {"model": "calm"})
    assert set(surveyed.again(folder).coverage["status"]) == {"compared", "only_old"}
    assert any(strips)


def test_two_changes_merge_into_one_and_part_again(surveyed, folder):
    first, second = surveyed.result.changes["id"]
    SurveyReview(folder).decide(Merge(second, into=first))
    (merged,) = republish(writer_of(folder)).changes.to_dict("records")
    assert (merged["id"], merged["merged"], merged["direction"]) == (first, second, "altered")
    with pytest.raises(streetdiff.InputError, match="no change"):
        SurveyReview(folder).decide(Merge(first, into=second))
    assert SurveyReview(folder).undo() == second
    pd.testing.assert_frame_equal(republish(writer_of(folder)).changes, surveyed.result.changes)
    assert SurveyReview(folder).redo() == first


def test_with_no_positions_changes_are_listed_by_frame(surveyed, folder, detector, tmp_path):
    old, new = sorted((folder / "frames").iterdir(), key=lambda one: -len([*one.iterdir()]))
    result = streetdiff.survey(old, new, out=folder, vlm="none", overwrite=True)
    layer = features(folder / "changes.geojson")
    assert sorted(one["properties"]["direction"] for one in layer) == ["appeared", "removed"]
    assert [one["geometry"] for one in layer] == [None, None]
    assert (new / layer[0]["properties"]["new_frame"]).is_file()
    assert result.summary["compared_share"] > 0.6
    with pytest.raises(streetdiff.InputError, match="has a position"):
        streetdiff.export(folder, format="maproulette")


def test_opposite_directions_are_not_compared(street, tmp_path, detector):
    there = streets.Drive(street, False, 8, 20, speed_m_s=6, fps=1)
    back = replace(there, new=True, start_m=20, end_m=8, right_m=-1.5)
    tables = there.write_photographs(tmp_path / "old"), back.write_photographs(tmp_path / "new")
    result = streetdiff.survey(*tables, out=tmp_path / "out", vlm="none")
    assert (detector.pairs, result.summary["compared_share"]) == (0, 0)
    assert set(result.coverage["status"]) == {"opposite"}
    assert result.headline.startswith("Nothing was compared")


def test_panoramas_are_compared_in_opposite_directions(street, tmp_path, detector):
    sphere = Camera("equirectangular", (768, 384))
    there = streets.Drive(street, False, 14, 24, speed_m_s=4, fps=1, camera=sphere)
    back = replace(there, new=True, start_m=23, end_m=13, right_m=-1)
    tables = there.write_photographs(tmp_path / "old"), back.write_photographs(tmp_path / "new")
    changes = streetdiff.survey(*tables, out=tmp_path / "out", vlm="none").changes
    assert sorted(changes["direction"]) == ["appeared", "removed"]
    assert (misses_m(street, changes) < 1).all()


def test_a_flat_pass_is_compared_with_panoramas_from_the_other_direction(
    street, tmp_path, detector
):
    sphere = Camera("equirectangular", (1024, 512))
    there = streets.Drive(street, False, 16, 4, -1, speed_m_s=3, fps=1, camera=sphere)
    flat = streets.Drive(street, True, 5, 15, speed_m_s=3, fps=1)
    tables = there.write_photographs(tmp_path / "old"), flat.write_photographs(tmp_path / "new")
    changes = streetdiff.survey(*tables, out=tmp_path / "out", hfov_deg=80, vlm="none").changes
    assert sorted(changes["direction"]) == ["appeared", "removed"]
    assert (misses_m(street, changes) < changes["position_error_m"]).all()


def test_a_closer_look_finds_the_horizon_of_a_tilted_camera_and_a_far_thing_on_it(
    tmp_path, detector
):
    street = streets.Street(40, seed=5, bend_deg=0)
    street.add("bin", 42, 5, "appeared", colour_detector.COLOURS["appeared"])
    tilted = Camera.pinhole((640, 360), 80, 0, pitch_deg=-10)
    old = streets.Drive(street, False, 0, 15, speed_m_s=3, fps=1, camera=tilted)
    new = replace(old, new=True, right_m=0.5)
    tables = old.write_photographs(tmp_path / "old"), new.write_photographs(tmp_path / "new")
    result = streetdiff.survey(*tables, out=tmp_path / "out", hfov_deg=80, vlm="none")
    (change,) = SurveyReview(tmp_path / "out").changes()
    assert sum(pair.startswith("frame") for pair in change.pairs) <= 1 < change.sightings
    assert misses_m(street, result.changes) < 3


def test_a_lone_sighting_counts_where_there_is_no_second_view(street, tmp_path, detector):
    old = streets.Drive(street, False, 14, 54, speed_m_s=40, fps=1)
    new = replace(old, new=True)
    tables = old.write_photographs(tmp_path / "old"), new.write_photographs(tmp_path / "new")
    result = streetdiff.survey(*tables, out=tmp_path / "out", hfov_deg=80, vlm="none")
    (change,) = result.changes.to_dict("records")
    camera = old.pose(0)[0]
    east, north = street.things[-1].point - camera
    assert (change["position"], change["sightings"]) == ("camera", 1)
    assert np.linalg.norm(streets.east_north(change["lat"], change["lon"]) - camera) < 1
    # The camera's heading comes from the track, whose two fixes miss the bend between them.
    assert change["bearing_deg"] == pytest.approx(np.degrees(np.arctan2(east, north)), abs=12)
    assert change["position_error_m"] > np.hypot(east, north)


def test_passes_part_and_rejoin_and_a_blank_frame_is_not_unchanged(tmp_path, detector):
    lens = Camera.pinhole((320, 180), 80, 0)
    old = streets.Drive(streets.Street(100, 6), False, 0, 90, speed_m_s=9, fps=1, camera=lens)
    elsewhere = replace(old, street=streets.Street(100, 7), end_m=20)
    first = pd.read_csv(old.write_photographs(tmp_path / "old"))
    detour = pd.read_csv(elsewhere.write_photographs(tmp_path / "detour"))
    Image.new("RGB", lens.size).save(tmp_path / "blank.jpg")
    second = first.copy()
    second.loc[1, "path"] = str(tmp_path / "blank.jpg")
    second.loc[4:6, "path"] = detour["path"].to_numpy()
    second.loc[4:6, "lon"] += 0.001
    result = streetdiff.survey(first, second, out=tmp_path / "out", vlm="none")
    spans = result.coverage.query("status != 'gap'")
    assert spans[["status", "frames"]].to_numpy().tolist() == [
        ["compared", 1],
        ["cannot_tell", 1],
        ["compared", 2],
        ["only_new", 3],
        ["compared", 4],
        ["only_old", 3],
    ]
    assert "blank" in spans["reason"].iloc[1]


def test_routes_that_never_meet_are_named(surveyed, cli, tmp_path):
    for name in ("old.mp4", "old.gpx", "new.mp4", "new.gpx"):
        shutil.copy(surveyed.videos[0].with_name(name), tmp_path)
    track = tmp_path / "new.gpx"
    track.write_text(track.read_text().replace('lat="50.', 'lat="51.'))
    ran = cli("survey", tmp_path / "old.mp4", tmp_path / "new.mp4", "--out", tmp_path / "out")
    assert ran.status == 2
    assert "never meet" in ran.err
    assert "111 km apart" in ran.err


def test_the_demo_drives_never_replace_a_users_own(cli, tmp_path):
    assert cli("demo-drives", "--out", tmp_path).status == 0
    assert {file.suffix for file in tmp_path.iterdir()} == {".mp4", ".gpx"}
    (tmp_path / "old.mp4").write_bytes(b"mine")
    assert cli("demo-drives", "--out", tmp_path).status == 2
    assert (tmp_path / "old.mp4").read_bytes() == b"mine"
