"""What a plain install holds, and what is said of the rest."""

import subprocess
import sys

import pytest
import torch

from streetdiff import InputError
from streetdiff.engine.running import open_engine
from streetdiff.models.encoders import ConvNet
from streetdiff.models.runtime import Runtime


def test_without_extras_or_pytorch_the_commands_for_tables_load_and_a_network_is_refused(tmp_path):
    program = """
import sys
from PIL import Image
class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "timm", "ray", "mapbox_vector_tile"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
from streetdiff import analyze, compare, export, fetch_mapillary, rates, report, study
from streetdiff.cli.app import main
for shade in (0, 9):
    Image.new("L", (64, 64), shade).save(f"{shade}.png")
main()
"""
    command = [sys.executable, "-c", program, "compare", "0.png", "9.png", "--out", "out"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "needs PyTorch" in ran.stderr) == (2, True), ran.stderr


def test_a_convolutional_encoder_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r'pip install "\.\[train\]"'):
        ConvNet("timm/resnet18.a1_in1k", Runtime(torch.device("cpu")))


def test_ray_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ray\]"'), open_engine("ray"):
        pass
