"""Following sightings, with cameras and boxes worked out by hand on a straight street."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streetdiff.detect.detection import ChangedObject, MaskClass
from streetdiff.drives.passes import Frame
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.places.pairwise.poses import Pose
from streetdiff.places.pairwise.sightings import Sighting
from streetdiff.places.pairwise.stations import Station, Viewpoint
from streetdiff.places.pairwise.things import things

FRAME = Frame("frame", PhotoFile(Path("frame.jpg")), Camera.pinhole((640, 360), 90, 0), True)


def station(number, old_east_m=0.0):
    """The cameras go north, 3 m at a time, and look north."""
    poses = (
        Pose((east, 0, 3.0 * number), (0, 0, 0, 1), True, True, 1.0) for east in (old_east_m, 0)
    )
    return Station(0, *(Viewpoint(number, FRAME, pose) for pose in poses), (number,))


STATIONS = [station(number) for number in range(14)]


def seen(numbers, east, north, up=(-1.5, -0.5), width=0.8, *, at=STATIONS, **object):
    about = {"direction": "appeared", "confidence": 0.9, "label": "object"} | object
    found = ChangedObject(1, MaskClass.OBJECT, bbox=(0,) * 4, bbox_before=(0,) * 4, **about)
    sightings = []
    for number in numbers:
        ahead = north - 3.0 * number
        away = np.hypot(east, ahead)
        box = np.arctan2(east, ahead), np.arctan(width / 2 / away), *np.arctan(np.divide(up, away))
        sightings.append(Sighting(number, at[number], 0, found, *box, False, np.zeros(3)))
    return sightings


def followed(sightings, at=STATIONS, sure=0.0):
    return things(sightings, at, range(len(at)), sure)


def places(found):
    return sorted(thing.point[::2].round().tolist() for thing in found)


def test_like_bins_in_a_row_are_each_placed_and_leave_no_ghost():
    row = [*seen(range(5), 4, 18), *seen(range(1, 7), 4, 24), *seen(range(3, 9), 4, 30)]
    assert places(followed(row)) == [[4, 18], [4, 24], [4, 30]]


def test_two_bins_side_by_side_are_two_changes():
    assert len(followed([*seen(range(4), 4, 16), *seen(range(4), 5.2, 16)])) == 2


def test_a_cabinet_that_one_frame_splits_is_one_change_though_two_looks_follow_it():
    closer = [replace(one, view=FRAME.camera) for one in STATIONS]
    halves = [*seen([0], 3.75, 16, width=0.5), *seen([0], 4.25, 16, width=0.5)]
    wholes = [*seen([1, 2, 3], 4, 16, width=1), *seen([1, 2, 3], 4, 16, width=1, at=closer)]
    assert places(followed([*halves, *wholes])) == [[4, 16]]


def test_a_blob_around_a_sign_is_not_its_picture():
    blob = seen([3], 4, 16, (-1.5, 3), 5, label="blob")
    (sign,) = followed([*seen(range(4), 4, 16, (0.6, 1.4), label="sign"), *blob])
    assert len(sign.sightings) == 5
    assert (sign.best.found.label, sign.best.number) == ("sign", 3)


def test_a_sign_and_its_pole_are_one_change():
    (sign,) = followed(
        [*seen(range(4), 4, 16, (0.6, 1.4)), *seen(range(4), 4, 16, (-1.6, 0.6), 0.1)]
    )
    assert sign.views == 4
    assert sign.point[::2] == pytest.approx((4, 16), abs=0.2)


def test_a_thing_that_gave_way_to_another_is_one_change():
    assert len(followed([*seen(range(4), 4, 16), *seen(range(4), 4, 16, direction="removed")])) == 1


def test_the_wall_that_a_removed_kiosk_uncovers_is_no_part_of_the_change():
    kiosk = seen(range(3), 4, 16, (-1.5, 1), 1.5, direction="removed")
    wall = seen(range(4), 4.8, 19, (-1.5, 1.2), 1.5)
    (change,) = followed([*wall, *kiosk])
    assert {one.side for one in change.sightings} == {"before"}
    assert places([change]) == [[4, 16]]


def test_sightings_whose_rays_do_not_meet_are_no_change():
    assert followed([*seen([2], 4, 16), *seen([3], -4, 20), *seen([4], 4, 40, (8, 10))]) == []


def test_what_nearer_frames_do_not_show_is_no_change():
    assert followed(seen([0, 1], 4, 30)) == []


def test_a_spot_on_the_lens_is_no_change():
    spots = [one for n in range(10) for one in seen([n], 3, 10 + 3 * n)]
    assert followed(spots) == []


def test_a_thing_that_the_old_frames_did_not_reach_is_no_change():
    other_lane = [station(number, old_east_m=-6) for number in range(14)]
    assert followed(seen([3, 4], 3, 16, at=other_lane), other_lane) == []


def test_what_the_passes_see_from_far_apart_needs_sure_sightings():
    other_lane = [station(number, old_east_m=5) for number in range(14)]
    for confidence, expected in ((0.7, 0), (0.95, 1)):
        sightings = seen([3, 4], 3, 16, at=other_lane, confidence=confidence)
        assert len(followed(sightings, other_lane, sure=0.5)) == expected


def test_weak_sightings_count_only_if_they_add_up():
    assert followed(seen([2, 3], 4, 16, confidence=0.3), sure=0.5) == []
    assert len(followed(seen(range(4), 4, 16, confidence=0.3), sure=0.5)) == 1


def test_a_thing_dead_ahead_is_not_placed_as_surely_as_one_at_the_kerb():
    (ahead,), (kerb,) = (followed(seen([2, 3, 4], east, 18, (-0.5, 0.5))) for east in (0.2, 5))
    assert ahead.error_m > 1.5 * kerb.error_m
