"""--detector FILE.py:NAME@CHECKPOINT."""

import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.labelled import write_dataset

from streetdiff import DetectorSettings, InputError
from streetdiff.detect.functions import FunctionMarker
from streetdiff.imagery.pictures import InMemory

SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.drop = torch.nn.Parameter(torch.zeros(())), torch.nn.Dropout(0.9)

    def forward(self, before, after):
        return self.gain * self.drop((after - before).abs().amax(dim=1, keepdim=True)) - 1

class TwoClasses(Net):
    def forward(self, *pair):
        return torch.cat([0 * (logits := super().forward(*pair)), logits], dim=1)

class WithSigmoid(Net):
    def forward(self, *pair):
        return super().forward(*pair).sigmoid()

def make():
    return Net()
"""
GAIN = {"gain": torch.tensor(3.0)}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "net.py").write_text(SOURCE)
    (tmp_path / "runs").mkdir()


def probabilities(model):
    """Where nothing differs, and where black has turned white. The photographs differ in size."""
    before, after = np.zeros((4, 4, 3), np.uint8), np.zeros((8, 8, 3), np.uint8)
    after[:, 4:] = 255
    marks = FunctionMarker.of(DetectorSettings(model)).marks(InMemory(before), InMemory(after))
    return marks["after"].probs[0, [0, -1]].tolist()


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("Net", GAIN),
        ("TwoClasses", {"epoch": 7, "state_dict": {"model.module.gain": GAIN["gain"]}}),
        ("WithSigmoid", {"model": GAIN}),
        ("make", GAIN),
    ],
)
def test_a_module_runs_with_its_checkpoint(name, saved):
    torch.save(saved, "runs/best.pt")
    expected = [1 / (1 + np.e), 1 / (1 + np.e**-2)]
    assert probabilities(f"net.py:{name}@runs/best.pt") == pytest.approx(expected)


def test_a_module_is_given_itself_in_python():
    exec(SOURCE, names := {})
    assert probabilities(names["Net"]()) == pytest.approx([1 / (1 + np.e)] * 2)


def test_new_weights_give_new_scores_and_no_file_names_their_folder(tmp_path, cli):
    table, scores = write_dataset(tmp_path / "set", train=0, test=1), []
    weights = tmp_path / "runs" / "best.safetensors"
    for gain in (0.0, 20.0):
        save_file({"gain": torch.tensor(gain)}, weights)
        options = ["--detector", f"net.py:Net@{weights}", "--no-gate", "--out", "out", "--json"]
        scores.append(cli("evaluate", table, *options).json["f1"])
    assert scores == [0, 1]
    texts = (path for path in (tmp_path / "out").rglob("*.*") if "store" not in path.parts)
    assert not [path.name for path in texts if str(tmp_path).encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (None, "there is no file runs/best.pt"),
        ({"other": torch.zeros(1)}, 'Missing key.*"gain"'),
        (torch.nn.Linear(1, 1), "holds more than tensors"),
    ],
)
def test_an_unusable_checkpoint_is_explained(saved, cause):
    if saved is not None:
        torch.save(saved, "runs/best.pt")
    with pytest.raises(InputError, match=cause):
        probabilities("net.py:Net@runs/best.pt")
