"""The parts of the survey's method that need no network, on scenes of known truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streetdiff.drives.tracks import Plane
from streetdiff.places.routes import poses
from streetdiff.places.routes.differences import Candidate, differences
from streetdiff.places.routes.features import unit
from streetdiff.places.routes.findings import Sighting, Thing
from streetdiff.places.routes.matches import Matches, Motion, fit_motion, rough_turn

PLANE = Plane(51.5, -0.1)


def test_a_motion_and_a_lens_are_recovered_although_a_third_of_the_matches_are_wrong():
    rng = np.random.default_rng(0)
    points = rng.uniform((-12, -6, 12), (12, 1.5, 60), (150, 3))
    turn, shift_m = Rotation.from_euler("YXZ", [8, -3, 4], degrees=True), np.array([2, 0.3, 5])
    # The second lens is a fifth longer than its camera says.
    seen = unit(turn.inv().apply(points - shift_m) * (1.2, 1.2, 1) + rng.normal(0, 0.03, (150, 3)))
    seen[:50] = rng.permutation(seen[:50])
    every, nearness = np.arange(150), 1 / np.linalg.norm(points, axis=1)
    matches = Matches(every, every, unit(points), seen, np.full(150, 0.005), np.ones(150))
    guess = Motion(rough_turn(matches), np.zeros(3))
    found = fit_motion(matches, nearness, nearness / 5, guess, np.diag([4, 1, 8]), 0.3)
    assert found.shift_m == pytest.approx(shift_m, abs=0.4)
    assert np.exp(-found.zoom) == pytest.approx(1.2, abs=0.03)
    assert (Rotation.from_matrix(found.turn) * turn.inv()).magnitude() < np.radians(0.5)
    assert 80 < found.support < 105


def test_windows_cover_a_long_run_and_those_with_no_positions_are_joined_into_one_path():
    run, path = range(130), []
    for window in poses.windows(run):
        assert len(window) <= poses.WINDOW
        # Each window has a frame of its own, with its own origin, bearing and scale.
        turn = Rotation.from_euler("Y", window.start)
        positions = turn.apply(
            [(0, 0, (n - window.start) * (3 + window.start / 50)) for n in window]
        )
        path = poses.extended(
            path,
            window.start,
            [poses.Pose(tuple(at), tuple(turn.as_quat()), 1.6) for at in positions],
        )
    assert np.array([one.point for one in path]) == pytest.approx(np.outer(run, (0, 3)), abs=1e-6)


def candidate(kind, points, frame, box=(0.6, 0.4, 0.8, 0.6), side="after", probability=0.8):
    own = Sighting(frame, box)
    thing = Thing(
        id=f"{side} {kind} {points}",
        kind=kind,
        confidence=0.9,
        line=tuple(map(PLANE.degrees, np.array(points))),
        error_m=4.0,
        triangulated=True,
        sightings=(own,),
        appearance=b"",
    )
    return Candidate(
        side, thing, probability, False, own, own, np.array([*points, points[-1]]), 0.5
    )


def test_the_pieces_of_a_long_barrier_are_one_line_and_the_other_kerb_has_its_own():
    pieces = [candidate("barrier", [(5, at), (5, at + 9)], at) for at in (0, 12, 24)]
    pieces[2] = replace(pieces[2], probability=0.3)
    far_side = candidate("barrier", [(-6, 0), (-6, 9)], 0, (0.1, 0.4, 0.3, 0.6))
    found = differences([*pieces, far_side], 0.5, PLANE)
    assert sorted(len(one.parts) for one in found) == [1, 3]
    line = PLANE.metres(*np.transpose(max(found, key=lambda one: len(one.parts)).thing.line))
    assert line[:, 0] == pytest.approx(5, abs=0.05)
    assert sorted(line[[0, -1], 1]) == pytest.approx([0, 33], abs=0.05)


def test_a_site_takes_in_what_hangs_on_it_and_leaves_what_stands_in_front_of_it():
    site = replace(candidate("scaffolding", [(8, 0), (8, 30)], 3, (0.5, 0, 1, 0.7)), is_site=True)
    banner = candidate("banner", [(40, 150)], 3, (0.6, 0.1, 0.7, 0.2), probability=0.9)
    banner = replace(banner, thing=replace(banner.thing, error_m=80.0))
    barrier = candidate("barrier", [(4, 10)], 3, (0.6, 0.6, 0.7, 0.7))
    in_front = barrier, candidate("bin", [(5, 20)], 3, (0.8, 0.6, 0.85, 0.7))
    found = {one.thing.kind: one for one in differences([site, banner, *in_front], 0.5, PLANE)}
    parts = {kind: len(one.parts) for kind, one in found.items()}
    assert parts == {"scaffolding": 2, "barrier": 1, "bin": 1}
    line = PLANE.metres(*np.transpose(found["scaffolding"].thing.line))
    assert line[:, 0] == pytest.approx(8, abs=0.05)
    assert np.ptp(line[:, 1]) == pytest.approx(30, abs=0.05)


def test_two_bins_side_by_side_are_two_changes_and_a_faint_one_alone_is_none():
    bins = [
        candidate("bin", [(5 + n * 0.8, 10)], 3, (0.5 + n / 10, 0.5, 0.58 + n / 10, 0.6))
        for n in (0, 1)
    ]
    faint = candidate("bin", [(5, 40)], 9, probability=0.3)
    assert [one.parts for one in differences([*bins, faint], 0.5, PLANE)] == [
        (one.thing.id,) for one in bins
    ]


def test_a_thing_that_took_another_s_place_is_one_alteration():
    gone, come = (
        candidate("kiosk", [(5, 10)], 3, side="before"),
        candidate("bus stop", [(5, 11)], 3),
    )
    (found,) = differences([gone, come], 0.5, PLANE)
    assert (found.direction, found.thing.kind) == ("altered", "bus stop")
