"""The survey's method with its real networks, on rendered streets whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import streets

from streetdiff.detect import networks
from streetdiff.detect.settings import DetectorSettings
from streetdiff.drives.passes import Frame, Pass
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.places.routes.findings import Spot
from streetdiff.places.routes.mapping import map_pass
from streetdiff.places.routes.revisit import questions, revisit
from streetdiff.results import RunLog

LENS = Camera.pinhole((640, 360), 80, 0)
STREET = streets.Street(30, seed=3)
KIOSK = STREET.add("kiosk", 19, -5.6, "removed")
SIGN = STREET.add("sign", 22, 4.6, "appeared")
BIN = STREET.add("bin", 27, -4.8)
OLD = streets.Drive(STREET, False, 0, 20, 1.5, 4, camera=LENS, fps=1)
NEW = replace(OLD, new=True, start_m=1.5, end_m=17.5, right_m=0.5, seed=1)
NEW = replace(NEW, light=replace(streets.EVENING, glare=0))


@pytest.fixture(scope="module")
def driven(tmp_path_factory):
    """A drive's Pass, with a track that is right. Each is rendered once."""
    folder, done = tmp_path_factory.mktemp("passes"), {}

    def of(drive):
        if drive not in done:
            frames = []
            for number, (time_s, image) in enumerate(
                zip(drive.times_s, drive.pictures(), strict=True)
            ):
                Image.fromarray(image).save(
                    path := folder / f"{len(done)}-{number}.jpg", quality=90
                )
                lat, lon = map(float, streets.lat_lon(*drive.pose(time_s)[0]))
                lens = replace(drive.camera, heading_deg=None)
                frames.append(Frame(path.name, PhotoFile(path), lens, True, lat, lon))
            done[drive] = Pass(f"pass {len(done)}", frames, 4)
        return done[drive]

    return of


@pytest.fixture(scope="module")
def mapped():
    with Store() as store:
        yield lambda route, log=None: map_pass(route, DetectorSettings(), store, log or RunLog())


@pytest.fixture(scope="module")
def compared(mapped):
    return lambda old, new: revisit(mapped(old), mapped(new), RunLog())


def moved(route, along_m):
    """With a track that is so far out along the street. NaN leaves it with no positions."""
    lat, lon = np.subtract(streets.lat_lon(*STREET.at(20)), streets.ORIGIN) * along_m / 20
    return replace(
        route, frames=[replace(one, lat=one.lat + lat, lon=one.lon + lon) for one in route.frames]
    )


def miss_m(thing, truth):
    return np.linalg.norm(streets.east_north(*thing.line[0]) - truth.point)


def lengths_m(found):
    statuses = {span.status for span in found.spans}
    return {
        one: sum(span.length_m for span in found.spans if span.status == one) for one in statuses
    }


def summary(found):
    return sorted((one.direction, one.thing.kind) for one in found.differences)


CHANGES = [("appeared", "traffic sign"), ("removed", "kiosk")]


def test_each_change_is_found_once_where_it_stands(driven, compared):
    found = compared(driven(OLD), driven(NEW))
    assert summary(found) == CHANGES
    for one in found.differences:
        truth = SIGN if one.direction == "appeared" else KIOSK
        assert miss_m(one.thing, truth) < min(2, one.thing.error_m)
    assert lengths_m(found) == {"compared": pytest.approx(17, abs=2)}


def test_the_other_pass_shows_where_a_new_thing_was_to_stand(driven, compared):
    (sign,) = (
        one for one in compared(driven(OLD), driven(NEW)).differences if one.direction == "appeared"
    )
    point, camera = OLD.pose(OLD.times_s[sign.before.frame])
    east, north = SIGN.point - point
    place = np.ravel(camera.project(np.array([[east], [1.6 - 2.5], [north]]))[:2]) / LENS.size
    assert np.reshape(sign.before.box, (2, 2)).mean(axis=0) == pytest.approx(place, abs=0.05)


def test_a_thing_that_stays_is_the_same_one_in_both_passes(driven, mapped, compared):
    old, new = (
        next(
            one
            for one in mapped(driven(drive)).things()
            if one.kind == "bin" and miss_m(one, BIN) < 2
        )
        for drive in (OLD, NEW)
    )
    answers = compared(driven(OLD), driven(NEW)).answers
    assert (answers[old.id].status, answers[old.id].thing) == ("same", new.id)
    assert (answers[new.id].status, answers[new.id].thing) == ("same", old.id)


def test_a_thing_is_not_the_same_as_one_far_behind_it(driven, mapped):
    onward = questions(mapped(driven(OLD)), mapped(driven(NEW)))[1]
    judged = min(onward.judged(RunLog()), key=lambda one: miss_m(one.thing, BIN))
    here, behind = (
        replace(judged.thing, line=(streets.lat_lon(*STREET.at(along_m, -4.8)),), error_m=60)
        for along_m in (27, 79)
    )
    assert [onward._stand_apart(judged, one) for one in (here, behind)] == [False, True]


def test_one_frame_places_furniture_by_its_usual_size(driven, mapped):
    lone = replace(driven(NEW), frames=driven(NEW).frames[2:3])
    heading_deg = NEW.pose(NEW.times_s[2])[1].heading_deg
    camera = replace(lone.frames[0].camera, heading_deg=heading_deg)
    things = mapped(replace(lone, frames=[replace(lone.frames[0], camera=camera)])).things()
    assert min(miss_m(one, SIGN) for one in things if one.kind == "traffic sign") < 3


def test_one_pass_says_what_stands_at_a_spot(driven, mapped):
    points = [BIN.point, KIOSK.point, STREET.at(-30, 5)]
    spots = [Spot(*map(float, streets.lat_lon(*point)), "bin", 2) for point in points]
    there, gone, behind = mapped(driven(NEW)).look_at(spots)
    assert [one.status for one in (there, gone, behind)] == ["same", "empty", "not_seen"]
    assert behind.view is None
    kinds = {
        "traffic sign": "empty",
        "traffic light": "empty",
        "bollard": "empty",
        "pole": "not_seen",
    }
    answers = mapped(driven(NEW)).look_at([replace(spots[1], kind=kind) for kind in kinds])
    assert [one.status for one in answers] == [*kinds.values()]
    # The kiosk stood there then. It is no bin, but nor was the spot empty.
    (taken,) = mapped(driven(OLD)).look_at(spots[1:2])
    assert taken.status == "not_seen"
    assert taken.view


def test_a_track_that_is_20_m_out_finds_the_same_changes_and_owns_to_its_error(driven, compared):
    found = compared(moved(driven(OLD), 20), driven(NEW))
    assert summary(found) == CHANGES
    for one in found.differences:
        assert (
            miss_m(one.thing, SIGN if one.direction == "appeared" else KIOSK)
            < one.thing.error_m
            < 20
        )


def test_with_no_positions_changes_have_only_their_frames(driven, compared):
    found = compared(moved(driven(OLD), np.nan), moved(driven(NEW), np.nan))
    assert summary(found) == CHANGES
    assert [(one.thing.line, one.thing.error_m) for one in found.differences] == [((), None)] * 2


def test_a_second_comparison_runs_no_network(driven, compared, monkeypatch):
    first = compared(driven(OLD), driven(NEW))
    for name in ("features", "thing_finder", "image_embedder"):
        monkeypatch.delattr(networks, name)
    assert compared(driven(OLD), driven(NEW)) == first


def test_a_lens_that_is_no_longer_known_is_not_served_from_the_store(driven, mapped, monkeypatch):
    known = driven(NEW)
    guessed = replace(known, frames=[replace(one, lens_known=False) for one in known.frames])
    sure_m, unsure_m = (sum(one.error_m for one in mapped(r).things()) for r in (known, guessed))
    assert sure_m < unsure_m
    questions(mapped(driven(OLD)), mapped(known))
    monkeypatch.setattr("streetdiff.places.routes.revisit.align", lambda *_: ({}, {}))
    assert questions(mapped(driven(OLD)), mapped(known))[0].abreast
    assert not questions(mapped(driven(OLD)), mapped(replace(known, focal_error=0.1)))[0].abreast


def test_frames_that_show_nothing_are_not_compared(driven, mapped, compared, tmp_path):
    Image.new("RGB", LENS.size).save(tmp_path / "black.jpg")
    (tmp_path / "cut.jpg").write_bytes(driven(NEW).frames[0].picture.path.read_bytes()[:900])
    frames = list(driven(NEW).frames)
    for number, name in ((0, "cut.jpg"), (4, "black.jpg")):
        frames[number] = replace(frames[number], name=name, picture=PhotoFile(tmp_path / name))
    damaged, log = replace(driven(NEW), frames=frames), RunLog()
    mapped(damaged, log)
    assert list(log.causes) == ["cut.jpg"]
    (span,) = (one for one in compared(driven(OLD), damaged).spans if one.status == "compared")
    assert (span.first_frame, span.last_frame) == (frames[1].name, frames[3].name)


def test_flat_frames_that_look_in_opposite_directions_are_not_compared(driven, compared):
    """Even if their pictures are the same: the track has them taken on the way back."""
    first, second = driven(OLD).frames[2:4]
    frames = [replace(a, lat=b.lat, lon=b.lon) for a, b in ((first, second), (second, first))]
    found = compared(driven(OLD), Pass("back", frames, 4))
    assert (set(lengths_m(found)), found.differences, found.answers) == ({"opposite"}, [], {})


def test_passes_that_are_far_apart_share_nothing_and_one_frame_is_a_pass(driven, compared):
    lone = replace(driven(NEW), frames=driven(NEW).frames[:1])
    found = compared(moved(driven(OLD), 500), lone)
    assert (set(lengths_m(found)), found.differences) == ({"only_old", "only_new"}, [])


def test_a_camera_that_faces_the_side_places_what_it_passes(driven, mapped):
    side = replace(OLD, start_m=23, end_m=32, speed_m_s=3, camera=replace(LENS, heading_deg=-90))
    found = mapped(driven(side))
    assert found.viewpoint(1)[2] == pytest.approx(side.pose(1)[1].heading_deg, abs=15)
    assert min(miss_m(one, BIN) for one in found.things() if one.kind == "bin") < 1.5


def test_panoramas_from_the_other_direction_are_compared_with_flat_frames(driven, compared):
    sphere = Camera("equirectangular", (2048, 1024))
    back = replace(OLD, start_m=17, end_m=12, right_m=-1, speed_m_s=4.5, camera=sphere)
    found = compared(driven(back), driven(NEW))
    assert lengths_m(found)["compared"] > 5
    assert ("appeared", "traffic sign") in summary(found)
