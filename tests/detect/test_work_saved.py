"""What a comparison does not run, load or download unless it must."""

from unittest import mock

import pytest

import streetdiff
from streetdiff import DetectorSettings
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.explain import vlm_in_use
from streetdiff.imagery.pictures import InMemory
from streetdiff.models.siglip import SiglipImages
from streetdiff.vlm import local


def spy(method):
    real = getattr(SiglipImages, method)
    return mock.patch.object(SiglipImages, method, autospec=True, side_effect=real)


def readings(before, after):
    """The verdict, and how many photographs SigLIP read whole and in tiles."""
    with spy("patches") as whole, spy("tiled_patches") as tiled:
        verdict = Detector(DetectorSettings()).detect(before, after).verdict
    return verdict, whole.call_count, tiled.call_count


def test_siglip_reads_neither_photograph_of_a_plainly_unchanged_pair(photo):
    assert readings(photo("offices"), photo("offices_cool")) == ("unchanged", 0, 0)


def test_siglip_reads_tiles_only_of_the_photograph_with_the_temporary_thing(photo):
    pixels = photo("lane").load().copy()
    for number, left in enumerate(range(200, 380, 30)):
        pixels[360:420, left : left + 30] = (240, 240, 240) if number % 2 else (220, 40, 30)
    verdict, _, tiled = readings(photo("lane"), InMemory(pixels))
    assert (verdict, tiled) == ("changed", 1)


def test_the_embedded_vlm_is_fetched_only_if_names_are_asked_for(photo):
    pair = photo("bridge").path, photo("bridge_signs").path
    with mock.patch.object(local, "checkpoint", side_effect=EOFError):
        objects = streetdiff.compare(*pair).objects
        with pytest.raises(EOFError):
            streetdiff.compare(*pair, detector=DetectorSettings(names=1))
    assert "traffic sign" in [found.label for found in objects]


def test_semantic_matching_keeps_the_embedded_vlm_though_it_names_nothing():
    assert vlm_in_use("local", DetectorSettings(names=0)) == "none"
    assert vlm_in_use("local", DetectorSettings(names=0, semantic=True)) == "local"
