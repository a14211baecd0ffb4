"""A user's detector is loaded and run again when a file that it reads has changed."""

import sys

import numpy as np
import pytest

from streetdiff.detect.functions import FunctionMarker, fingerprint
from streetdiff.detect.settings import DetectorSettings

HEAD = """
import json, os
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file
HERE = Path(__file__).parent
"""
WAYS = {
    "beside it": ("code/w.npy", "np.load(next(HERE.glob('w*')))"),
    "from the current folder": ("level.txt", "np.loadtxt('level.txt')"),
    "by Rust": ("far/w.safetensors", "load_file('far/w.safetensors')['w']"),
    "by parts": ("code/runs/7/best.npy", "np.load(HERE / 'runs' / str(7) / f'{\"best\"}.npy')"),
    "by a variable": ("far/w.npy", "np.load(os.environ['MY_WEIGHTS'])"),
    "by its settings": ("far/w.npy", "np.load(json.loads(Path('s.json').read_text())['w'])"),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("MY_WEIGHTS", "far/w.npy")
    (tmp_path / "s.json").write_text('{"w": "far/w.npy"}')
    (tmp_path / "code").mkdir()
    yield
    sys.modules.pop("my_network", None)


def save(path, value):
    from safetensors.numpy import save_file

    path.parent.mkdir(parents=True, exist_ok=True)
    savers = {".npy": np.save, ".txt": np.savetxt}
    savers.get(path.suffix, lambda to, w: save_file({"w": w}, to))(path, np.array([value]))


@pytest.mark.parametrize("way", WAYS)
def test_new_weights_give_a_new_function(tmp_path, way):
    file, loading = WAYS[way]
    (tmp_path / "code/my_network.py").write_text(f"{HEAD}\nW = {loading}")
    (tmp_path / "code/mine.py").write_text("from my_network import W\npredict = lambda *_: W")
    name, seen = "code/mine.py:predict", []
    for value in (0.25, 0.75, 0.25):
        save(tmp_path / file, value)
        answer = FunctionMarker.of(DetectorSettings(name)).function(None, None)
        seen.append((fingerprint(name), answer.item()))
    assert [answer for _, answer in seen] == [0.25, 0.75, 0.25]
    assert seen[0][0] == seen[2][0] != seen[1][0]


def test_what_it_writes_or_never_names_makes_nothing_stale(tmp_path):
    (tmp_path / "code/mine.py").write_text(
        f"{HEAD}\nLOG = HERE / 'calls.txt'\n"
        "def predict(*_):\n    with LOG.open('a') as log:\n        log.write('called')"
    )
    first = fingerprint(name := "code/mine.py:predict")
    FunctionMarker.of(DetectorSettings(name)).function()
    (tmp_path / "code/notes.md").write_text("An idea.")
    assert fingerprint(name) == first
