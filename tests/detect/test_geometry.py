"""Registration, on a street whose every point is computed: a road between two straight walls."""

import numpy as np
import pytest
import torch

from streetdiff.detect.default.flow import margin_within, positions
from streetdiff.detect.default.geometry import Layout, register
from streetdiff.detect.default.matching import Matches
from streetdiff.detect.detection import Surface

SHAPE = (30, 40)
CENTRE, FOCAL = np.array([19.5, 14.5]), 28
EYE_M, WALL_M, ROOF_M, END_M = 1.6, 7, 9, 60
GRID = positions(SHAPE).numpy()


def street(ahead_m):
    """For each patch of a camera that far along: the point that it shows, and its surface."""
    across, down = ((GRID - CENTRE) / FOCAL).T
    to_wall = np.minimum(WALL_M / np.abs(across), END_M - ahead_m)
    to_ground = np.where(down > 0, EYE_M / down, np.inf)
    surfaces = np.where(to_ground < to_wall, Surface.GROUND, Surface.BUILT)
    surfaces[down * to_wall < EYE_M - ROOF_M] = Surface.SKY
    depth = np.minimum(to_wall, to_ground)
    return np.column_stack([across * depth, down * depth, depth + ahead_m]), surfaces


def layout(surfaces):
    return Layout.of(torch.eye(len(Surface))[surfaces].T.unflatten(1, SHAPE))


def driven(ahead_m, wrong_share=0.0):
    """The registration on a camera that far ahead, where each patch truly lies, and its surface."""
    points, surfaces = street(0)
    depth = np.maximum(points[:, 2:] - ahead_m, 1e-3)
    truth = points[:, :2] / depth * FOCAL + CENTRE
    shown = (margin_within(SHAPE, torch.tensor(truth)).numpy() > 0) & (surfaces == Surface.BUILT)
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.flatnonzero(shown))[:120]
    others = truth[chosen] + rng.normal(0, 0.2, (len(chosen), 2))
    wrong = rng.random(len(chosen)) < wrong_share
    others[wrong] = rng.permutation(GRID)[: wrong.sum()]
    matches = Matches(GRID[chosen], others.astype(np.float32), np.ones(len(chosen), np.float32))
    alike = torch.tensor(0.3 + 0.5 * (surfaces[:, None] == surfaces))
    return register(layout(surfaces), layout(street(ahead_m)[1]), matches, alike), truth, surfaces


@pytest.mark.parametrize("wrong_share", [0, 0.25])
def test_what_the_camera_has_passed_is_out_of_view_though_nothing_there_matches(wrong_share):
    found, truth, surfaces = driven(8, wrong_share)
    margin, in_view = margin_within(SHAPE, torch.tensor(truth)), found.flow.margin.flatten() > 0
    for surface in (Surface.GROUND, Surface.BUILT):
        own = torch.tensor(surfaces == surface)
        assert in_view[own & (margin < -4)].float().mean() < 0.05
        assert in_view[own & (margin > 4)].float().mean() > 0.95


def test_walls_are_laid_on_their_places_and_the_travel_is_measured():
    found, truth, surfaces = driven(8)
    errors = np.linalg.norm(found.flow.target.flatten(0, 1).numpy() - truth, axis=1)
    shown = (margin_within(SHAPE, torch.tensor(truth)).numpy() > 0) & (surfaces == Surface.BUILT)
    assert np.median(errors[shown]) < 0.5
    assert found.travel == pytest.approx(8 / EYE_M, rel=0.4)


def test_a_camera_that_stood_still_shows_everything():
    found, _, _ = driven(0)
    assert (found.flow.margin > 0).float().mean() > 0.97
    assert found.travel < 0.5


def test_matches_at_random_verify_nothing():
    assert driven(8, wrong_share=1)[0].agreement < 0.15 < 0.8 < driven(8)[0].agreement


def strip_registered(moved):
    """With matches only along the horizon, as where all that stood nearer has gone."""
    shape, rng = (16, 74), np.random.default_rng(0)
    bare = Layout.of(torch.eye(len(Surface))[Surface.BUILT, :, None, None].expand(-1, *shape))
    own = np.column_stack([np.arange(6, 68), rng.integers(8, 10, 62)]).astype(np.float32)
    matches = Matches(own, moved(own).astype(np.float32), np.ones(len(own), np.float32))
    found = register(bare, bare, matches, torch.full((16 * 74,) * 2, 0.7))
    truth = torch.tensor(moved(positions(shape).numpy()))
    return (found.flow.target.flatten(0, 1) - truth).norm(dim=1)


def test_a_panoramas_wavy_horizon_does_not_shear_what_stands_above_it():
    def rolled_and_turned(places):
        x, y = places.T
        return np.column_stack([x + 2, y + 0.8 * np.sin(2 * np.pi * x / 74)])

    assert strip_registered(rolled_and_turned).quantile(0.95) < 0.6


def test_a_wide_photograph_taken_nearer_is_still_enlarged():
    assert strip_registered(lambda places: (places - (36.5, 8)) * 1.25 + (36.5, 8)).median() < 0.6
