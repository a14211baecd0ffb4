"""What a comparison does not run, load or download unless it must."""

from unittest import mock

import pytest

import streetdiff
from streetdiff import DetectorSettings
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.explain import vlm_in_use
from streetdiff.models.siglip import SiglipImages
from streetdiff.vlm import local


@pytest.mark.parametrize(
    ("pair", "verdict", "tiled"),
    [(("offices", "offices_cool"), "unchanged", 0), (("bridge", "bridge_signs"), "changed", 2)],
)
def test_tiles_are_seen_only_where_a_pair_may_have_changed(photo, pair, verdict, tiled):
    real = SiglipImages.tiled_patches
    with mock.patch.object(SiglipImages, "tiled_patches", autospec=True, side_effect=real) as seen:
        detection = Detector(DetectorSettings()).detect(*map(photo, pair))
    assert (detection.verdict, seen.call_count) == (verdict, tiled)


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
