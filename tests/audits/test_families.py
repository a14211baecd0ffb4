"""Each family against the physics that it claims, on a street whose every surface is known."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.scenes import SPHERE, difference, photograph, turned, world

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.effects import Regions
from streetdiff.imagery.perturbations import FAMILIES, Base, Level, Perturbed, levels_of
from streetdiff.imagery.pictures import InMemory
from streetdiff.imagery.pixels import image_statistics
from streetdiff.imagery.rendering import render

SIZE = (400, 300)
CAMERA = Camera.pinhole(SIZE, 90, 0)
SKY, GROUND, PLANTS = (np.zeros(SIZE[::-1], bool) for _ in range(3))
SKY[:70], GROUND[150:], PLANTS[80:140, 40:140] = True, True, True
GREEN_DOOR = np.s_[90:140, 300:330]


def base_of(pixels, camera=CAMERA):
    return Base(InMemory(pixels), camera, Regions.of(sky=SKY, ground=GROUND, plants=PLANTS))


@pytest.fixture(scope="module")
def street():
    pixels = photograph(0, 90, size=SIZE).astype(float) * 0.7
    pixels[SKY], pixels[GROUND], pixels[PLANTS] = (110, 160, 230), 90, (60, 120, 40)
    pixels[GREEN_DOOR] = (60, 120, 40)
    pixels += np.random.default_rng(0).normal(0, 8, (*SKY.shape, 1))
    return base_of(pixels.clip(0, 255).astype(np.uint8))


def at(base, family, value):
    return Perturbed(base, Level(family, value)).load()


def linear(code):
    return ((np.asarray(code) / 255 + 0.055) / 1.055) ** 2.4


def statistic(name, sign=1):
    return lambda pixels, _: sign * getattr(image_statistics(pixels), name)


def greenness_lost(pixels, _):
    red, green, blue = pixels[PLANTS].mean(axis=0)
    return (red + blue) / green


SIGNATURES = {
    "scattering": statistic("dark_channel"),
    "motion_blur": lambda pixels, _: -np.abs(np.diff(pixels.astype(float), axis=1)).mean(),
    "defocus": statistic("sharpness", -1),
    "yaw": lambda pixels, _: -pixels.shape[1],
    "lens_contamination": statistic("sharpness", -1),
    "rain": statistic("sharpness", -1),
    "glare": statistic("luminance"),
    "reflection": lambda pixels, _: pixels[GROUND].mean(),
    "foliage": greenness_lost,
    "field_of_view": lambda pixels, _: pixels.shape[1],
    "jpeg": lambda pixels, source: -difference(pixels, source),
    "exposure": statistic("luminance"),
    "white_balance": lambda pixels, _: -pixels[..., 0].mean() / pixels[..., 2].mean(),
    "contrast": statistic("contrast"),
    "saturation": statistic("saturation"),
}


def test_the_levels_are_those_of_the_papers_appendix():
    paper = (
        "0.5 1 2; 5 11 21; 2 4 8; 5 10 20; 0.3 0.6 1; 0.3 0.6 1; 0.15 0.35 0.6; 0.2 0.4 0.7; "
        "0.33 0.66 1; 45 60 75; 0.5 1 2.1 5.1 8.3 12; 25 40 60 80 95; -1.5 -0.75 0.75 1.5; "
        "4000 5000 8000 10000; 0.6 0.8 1.25 1.6; 0.4 0.7 1.3 1.8"
    )
    assert paper == "; ".join(" ".join(map("{:g}".format, f.values)) for f in FAMILIES.values())
    assert (len(FAMILIES), len(levels_of()), len(levels_of(strongest=True))) == (16, 57, 20)


@pytest.mark.parametrize("family", SIGNATURES)
def test_a_familys_signature_grows_with_its_level_and_through_the_source(street, family):
    source, neutral = street.picture.load(), FAMILIES[family].neutral
    pictures = {value: at(street, family, value) for value in FAMILIES[family].values}
    pictures[math.inf if neutral is None else neutral] = source
    signatures = [SIGNATURES[family](pictures[value], source) for value in sorted(pictures)]
    assert (np.diff(signatures) > 0).all(), signatures


def test_resolution_gives_the_megapixels_asked_for_and_never_enlarges():
    base = Base(InMemory(np.zeros((1200, 1800, 3), np.uint8)), Camera.pinhole((1800, 1200), 70, 0))
    for megapixels in (0.5, 1, 2.1):
        height, width, _ = at(base, "resolution", megapixels).shape
        assert (width * height / 1e6, width / height) == pytest.approx((megapixels, 1.5), rel=0.01)
    assert base.obstacle(Level("resolution", 5.1)) == "the source has only 2.16 megapixels"


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if FAMILIES[name].neutral is not None]
)
def test_the_neutral_value_changes_nothing(street, family):
    pixels = at(street, family, FAMILIES[family].neutral)
    assert difference(pixels, street.picture.load()[:, : pixels.shape[1]]) < 0.01


def test_a_stop_of_exposure_doubles_the_light_and_not_the_code():
    brighter = at(base_of(np.full((300, 400, 3), 100, np.uint8)), "exposure", 1)
    assert linear(brighter[0, 0, 0]) == pytest.approx(2 * linear(100), rel=0.01)


def test_white_balance_tints_grey_as_a_black_body_would():
    def light_of(x, y):
        return cv2.cvtColor(np.float32([[[x, y, 1 - x - y]]]), cv2.COLOR_XYZ2RGB)[0, 0]

    # The CIE 1931 chromaticities of the Planckian locus at 4000 K and 6500 K.
    expected = light_of(0.3805, 0.3768) / light_of(0.3135, 0.3237)
    tinted = linear(at(base_of(np.full((300, 400, 3), 128, np.uint8)), "white_balance", 4000)[0, 0])
    assert tinted / tinted[0] == pytest.approx(expected / expected[0], rel=0.03)


def test_fog_follows_koschmieder_with_the_distance_of_a_flat_road():
    dark, light = (base_of(np.full((300, 400, 3), code, np.uint8)) for code in (40, 200))

    def transmission(beta):
        seen = linear(at(light, "scattering", beta)) - linear(at(dark, "scattering", beta))
        return seen[:, 200, 1] / (linear(200) - linear(40))

    thin, thick = transmission(1), transmission(2)
    assert thick[100:] == pytest.approx(thin[100:] ** 2, abs=0.02)
    far, near, sky = thick[[160, 290, 20]]
    assert sky < 0.02 < far < 0.7 < 0.9 < near


def test_a_blurred_highlight_keeps_its_light():
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[145:155, 195:205] = 255
    for family, value in (("motion_blur", 21), ("defocus", 8)):
        spread = at(base_of(pixels), family, value)[..., 0]
        assert linear(spread[spread > 0]).sum() == pytest.approx(100, rel=0.02)


@pytest.mark.parametrize("projection", ["perspective", "fisheye"])
def test_yaw_is_what_a_turned_camera_sees_with_no_invented_pixel(projection):
    camera = replace(CAMERA, projection=projection)
    source = render(world(), SPHERE, camera)
    seen = at(Base(InMemory(source), camera), "yaw", 20)
    height, width, _ = seen.shape
    truth = render(world(), SPHERE, replace(camera, heading_deg=20))
    truth = truth[(300 - height) // 2 :][:height, :width]
    assert difference(seen, truth) < 0.6 * difference(seen[:, 1:], truth[:, :-1])
    assert seen.max(axis=2).min() > 0
    assert width > 250


def test_yaw_carries_a_panorama_round_its_seam():
    assert difference(at(Base(InMemory(world()), SPHERE), "yaw", 15), turned(15)) < 0.5


def test_a_narrower_field_is_what_a_longer_lens_sees():
    for base in (
        Base(InMemory(photograph(0, 90, size=SIZE)), CAMERA),
        Base(InMemory(world()), SPHERE),
    ):
        seen = at(base, "field_of_view", 60)
        assert difference(seen, photograph(0, 60, size=seen.shape[1::-1])) < 5


def test_foliage_touches_plants_and_no_other_green(street):
    changed = (at(street, "foliage", 1) != street.picture.load()).any(axis=2)
    assert changed[PLANTS].mean() > 0.95
    assert not changed[~PLANTS].any()


def test_rain_greys_the_sky_and_wets_the_road_without_streaks(street):
    source, wet = street.picture.load(), at(street, "rain", 1)
    assert np.ptp(wet[:50].mean(axis=(0, 1))) < 0.2 * np.ptp(source[:50].mean(axis=(0, 1)))
    assert wet[260:].mean() < 0.9 * source[260:].mean()
    across, down = (
        np.abs(np.diff(wet[SKY].reshape(70, -1, 3) * 1.0, axis=n)).mean() for n in (1, 0)
    )
    assert across < 1.2 * down


def test_a_seed_fixes_the_dirt_and_another_moves_it(street):
    again = replace(street, picture=InMemory(street.picture.load().copy()))
    for family in ("lens_contamination", "rain", "glare", "reflection", "foliage"):
        first, same, other = (
            Perturbed(base, Level(family, 0.6)) for base in (street, again, replace(street, seed=1))
        )
        assert difference(first.load(), same.load()) == 0 < difference(first.load(), other.load())
        assert first.digest == same.digest != other.digest


def test_new_masks_make_stale_only_the_families_that_use_them(street):
    other = replace(street, regions=Regions.of(sky=GROUND, ground=SKY, plants=PLANTS))
    stale = {
        level.family
        for level in levels_of()
        if Perturbed(street, level).digest != Perturbed(other, level).digest
    }
    assert stale == {"scattering", "rain", "foliage"}


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (900, 2), (30, 20)])
def test_any_shape_and_any_masks_give_a_picture(size):
    pixels = cv2.resize(photograph(0), size)
    for everywhere in ("sky", "ground", "plants"):
        masks = {name: np.full((4, 4), name == everywhere) for name in ("sky", "ground", "plants")}
        base = Base(InMemory(pixels), Camera.pinhole(size, 80, 0), Regions.of(**masks))
        for level in levels_of(strongest=True):
            assert base.obstacle(level) or Perturbed(base, level).load().size
