"""The path that a GPU takes. PyTorch's lazy device, which will not mix with a CPU, stands in."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch._lazy.ts_backend

from recipe.flow import correlate_staged
from streetdiff import DetectorSettings
from streetdiff.detect.default import detector as default
from streetdiff.detect.default.head import Head
from streetdiff.detect.settings import HEAD_WEIGHTS
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.models import runtime
from streetdiff.models.dinov2 import Dinov2


def test_descriptors_stay_on_their_device_and_give_the_cpus_correlations():
    torch._lazy.ts_backend.init()
    torch.manual_seed(0)
    features = torch.randn(8, 12, 4, 384)
    pixels = np.random.default_rng(0).integers(256, size=(112, 140, 3), dtype=np.uint8)

    def channels(device):
        head = Head.load(HEAD_WEIGHTS)
        both = [head.patches(pixels, features[:, n : n + 10].to(device)) for n in (0, 2)]
        assert both[0].descriptors[0].device.type == device
        return correlate_staged(*both)[0].channels

    torch.testing.assert_close(channels("lazy"), channels("cpu"), atol=1e-2, rtol=0)


def test_the_coming_pairs_are_encoded_as_one_batch_and_a_broken_one_waits_its_turn(
    photo, monkeypatch, tmp_path
):
    monkeypatch.setattr(default, "_on_gpu", lambda device: True)
    detector = default.Detector(DetectorSettings())
    pictures = [photo(name) for name in ("lane", "bridge", "lane_banner")]
    with mock.patch.object(Dinov2, "on_device", autospec=True, side_effect=Dinov2.on_device) as run:
        detector.prepare([*pictures, PhotoFile(tmp_path / "gone.jpg")])
        detector.prepare(pictures)
        assert detector.detect(*pictures[:2]).verdict == "unchanged"
    assert [len(call.args[1]) for call in run.call_args_list] == [3, 3], "one batch at each size"


@pytest.mark.parametrize(("device", "precision"), [("cpu", "bfloat16"), ("cpu@float32", "float32")])
def test_a_folders_precision_reaches_the_networks_whatever_is_fastest(
    photo, monkeypatch, device, precision
):
    """The timings are made up, so that float32 is not the fastest on any machine."""
    for name in ("STREETDIFF_PRECISION", "STREETDIFF_RUNTIME"):
        monkeypatch.delenv(name, raising=False)
    seconds = {("torch", "float32"): 1, ("torch", "bfloat16"): 0.1}
    monkeypatch.setattr(runtime, "timings", lambda device: seconds)
    detector = default.Detector(DetectorSettings(device=device))
    with (
        mock.patch.object(runtime.Runtime, "shared", autospec=True, side_effect=EOFError) as load,
        pytest.raises(EOFError),
    ):
        detector.detect(photo("lane"), photo("bridge"))
    assert load.call_args.args[0].precision == precision
