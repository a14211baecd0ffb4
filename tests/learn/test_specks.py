"""What a trained model marks beside a sure change, given logits that are known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from streetdiff.detect.langscd import network
from streetdiff.detect.langscd.config import Config, Design
from streetdiff.imagery.pictures import InMemory

CONFIG = Config(design=Design("correlation", "", 84, True, 8), threshold=0.3, weights_sha256="")


@pytest.mark.parametrize(("piece_alarm", "speck_marked"), [(0.8, False), (0.0, True)])
def test_a_sure_change_keeps_its_faint_edge_but_lets_no_faint_speck_through(
    monkeypatch, piece_alarm, speck_marked
):
    probs = torch.full((84, 84), 0.01)
    probs[:56, :56], probs[:49, :49], probs[70:, 70:] = 0.5, 0.99, 0.6
    monkeypatch.setattr(network, "image_encoder", lambda *_: SimpleNamespace(cell_px=14))
    model = network.Trained(None, replace(CONFIG, alarm=0.8, piece_alarm=piece_alarm), "cpu")
    monkeypatch.setattr(model, "_logits", lambda *_: torch.stack([1 - probs, probs]).log())
    picture = InMemory(np.zeros((84, 84, 3), np.uint8))
    marked = model.marks(picture, picture)["after"].labels
    assert marked[:56, :56].all()
    assert marked[70:, 70:].any() == speck_marked
