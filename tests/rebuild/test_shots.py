"""Worlds in three dimensions, whose truth is checked against their own pixels."""

import numpy as np
import pytest
import torch

from recipe import shots, two_view
from recipe.streets import Cutout, Street
from recipe.views import View
from recipe.worlds import CAMERA_HEIGHT_M, COLLECTIONS, Backdrop, Panel, Stock, World
from streetdiff import DetectorSettings
from streetdiff.detect.detection import Surface
from streetdiff.detect.masks import PATCH_PX

SIZE = 24 * PATCH_PX, 18 * PATCH_PX
FOCAL_PX = 280


def street(name, *bands):
    """Grey, with a band of each surface from top to bottom."""
    surfaces = np.uint8(bands).repeat(480 // len(bands))[:, None].repeat(640, axis=1)
    pixels = np.random.default_rng(0).integers(100, 140, (480, 640, 1), np.uint8).repeat(3, axis=2)
    return Street(name, pixels, surfaces=surfaces)


@pytest.fixture(scope="module")
def stock():
    streets = [street(f"{x}/a", Surface.SKY, Surface.BUILT, Surface.GROUND) for x in COLLECTIONS]
    streets += [street("samples/a", surface) for surface in Surface]
    blob = np.full((40, 30, 3), (40, 40, 200), np.uint8), np.ones((40, 30), bool)
    return Stock(streets, [Cutout(*blob, surface) for surface in Surface])


def board(x, z, days, surface=Surface.BUILT, side_m=2):
    """Red, square, and standing on the ground with its middle that far to the right and ahead."""
    across, down = side_m * np.eye(3)[:2]
    corner = np.array([x - side_m / 2, CAMERA_HEIGHT_M - side_m, z])
    red = np.full((32, 32, 4), (255, 0, 0, 255), np.uint8)
    return Panel(corner, across, down, red, surface, np.array(days, bool))


def photographed(stock, *panels):
    """From the start, from 5 m on, and from 1 m to the right, with a wall 100 m ahead."""
    ground = street("a", Surface.BUILT, Surface.GROUND)
    backdrop = Backdrop(ground, 400, 240, np.full((60, 80), 0.01, np.float32), ground.pixels)
    views = [
        View(np.float32(position), np.eye(3, dtype=np.float32), FOCAL_PX, 0, SIZE)
        for position in ((0, 0, 0), (0, 0, 5), (1, 0, 0))
    ]
    return shots.photographed(
        stock, World(backdrop, [*panels]), views, 0.05, np.random.default_rng(2)
    )


def red_patches(shot):
    middles = shot[PATCH_PX // 2 :: PATCH_PX, PATCH_PX // 2 :: PATCH_PX].astype(int)
    return middles[..., 0] > middles[..., 1] + 100


def test_a_thing_that_stays_moves_as_a_pinhole_says_and_is_no_change(stock):
    scene = photographed(stock, board(1, 10, (1, 1, 1)))
    red, ahead, aside = red_patches(scene.shots[0]), scene.truths[0, 1], scene.truths[0, 2]
    columns = np.nonzero(red)[1]
    assert red.sum() == 16, "2 m at 10 m is 56 pixels"
    assert ahead.x[red] - 11.5 == pytest.approx(2 * (columns - 11.5), abs=0.1)
    assert aside.x[red] == pytest.approx(columns - FOCAL_PX / 10 / PATCH_PX, abs=0.1)
    assert not any(one.holds.any() or one.lacks.any() for one in scene.truths.values())


def test_a_thing_that_goes_is_marked_on_itself_and_where_it_stood(stock):
    scene = photographed(stock, board(1, 10, (1, 0, 1)))
    assert scene.truths[0, 1].holds[red_patches(scene.shots[0])].min() == 1
    assert not red_patches(scene.shots[1]).any()
    assert scene.truths[1, 0].lacks.sum() == pytest.approx(64, rel=0.25)
    assert not scene.truths[0, 2].holds.any()


@pytest.mark.parametrize(
    "panels",
    [
        [board(1, 4, (1, 0, 1))],
        [board(1, 14, (1, 0, 1)), board(0.5, 9, (0, 1, 0), Surface.MOVER, side_m=3)],
        [board(1, 10, (1, 0, 1), Surface.MOVER)],
    ],
    ids=["passed", "behind a van", "a van itself"],
)
def test_what_the_other_shot_cannot_rule_out_is_no_change(stock, panels):
    scene = photographed(stock, *panels)
    assert red_patches(scene.shots[0]).any()
    assert not scene.truths[0, 1].holds.any()


def test_a_few_steps_on_one_batch_bring_its_loss_down(stock, monkeypatch):
    batches, loss, losses = two_view._batches, two_view.loss, []

    def recorded(*arguments):
        losses.append(loss(*arguments))
        return losses[-1]

    monkeypatch.setattr(two_view, "SHAPES", [(9, 12)])
    monkeypatch.setattr(two_view, "_batches", lambda *given: [next(batches(*given))] * 6)
    monkeypatch.setattr(two_view, "loss", recorded)
    plan = two_view.Plan(steps=6, worlds=1, learning_rate=0.01)
    network = two_view.trained(stock, DetectorSettings(), plan)
    assert losses[-1] < 0.8 * losses[0]
    assert all(torch.isfinite(weight).all() for weight in network.parameters())
