"""The command that rebuilds the fitted files, short of the hours that a real rebuild takes."""

import hashlib
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

from recipe import __main__ as command
from recipe import calibration, labelled, manifest
from streetdiff.detect import kinds
from streetdiff.detect.default import temporary
from streetdiff.detect.default.score import Score
from streetdiff.imagery.pictures import InMemory

LISTED = "name,read_by,folder,patterns,files,sha256\nlanes,score,--london,*/*.jpg pairs.csv,0,\n"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["recipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            command.main()
        return stop.value.code, capsys.readouterr().err

    return run


@pytest.fixture
def lanes(tmp_path, monkeypatch, run):
    """A set of two files, and a manifest that lists only it."""
    (folder := tmp_path / "lanes" / "old").mkdir(parents=True)
    (folder / "a.jpg").write_text("a")
    (folder.parent / "pairs.csv").write_text("b")
    monkeypatch.setattr(manifest, "MANIFEST", tmp_path / "manifest.csv")
    manifest.MANIFEST.write_text(LISTED)
    assert run("--london", folder.parent, "--update-manifest") == (0, "")
    return folder.parent


def test_a_sets_checksum_is_that_of_what_sha256sum_prints(lanes):
    a, b = (hashlib.sha256(content).hexdigest() for content in (b"a", b"b"))
    expected = hashlib.sha256(f"{a}  old/a.jpg\n{b}  pairs.csv\n".encode()).hexdigest()
    assert [(one.files, one.sha256) for one in manifest.data_sets()] == [(2, expected)]
    for stray in ("old/._a.jpg", "notes.txt"):
        (lanes / stray).write_text("no data")
    manifest.check(["score"], {"--london": lanes})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_text("other"), "lanes has a file that was altered"),
        (lambda file: file.rename(file.with_name("b.jpg")), "altered or renamed"),
        (lambda file: file.unlink(), "lanes has 1 file, not 2"),
    ],
)
def test_other_data_are_refused_before_any_work(run, lanes, tmp_path, spoil, cause):
    spoil(lanes / "old" / "a.jpg")
    status, message = run("--london", lanes, "--out", tmp_path / "out")
    assert (status, cause in message, (tmp_path / "out").exists()) == (2, True, False)


def test_a_missing_folder_is_asked_for_and_never_listed(run, lanes, tmp_path):
    assert run("--only", "score") == (2, "The set lanes is needed. Give its folder as --london.\n")
    listed = manifest.MANIFEST.read_text()
    assert run("--london", tmp_path / "typo", "--update-manifest")[0] == 2
    assert manifest.MANIFEST.read_text() == listed


def test_the_manifest_lists_the_reference_data(data):
    listed = [one for one in manifest.data_sets() if one.folder == "DATA"]
    assert [one.as_found({"DATA": data}) for one in listed] == listed


def test_the_vectors_alone_need_no_data_and_come_out_as_shipped(run, tmp_path, monkeypatch):
    shipped, rows = load_file(kinds.VECTORS), sum(map(len, kinds.DESCRIPTIONS.values()))
    last = dict([*kinds.DESCRIPTIONS.items()][-1:])
    monkeypatch.setattr(kinds, "DESCRIPTIONS", last)
    assert len(shipped["temporary"]) == sum(map(len, temporary.descriptions()))
    monkeypatch.setattr(temporary, "descriptions", lambda: [temporary.SCENERY[-3:]])
    assert run("--only", "vectors", "--out", tmp_path)[0] == 0
    assert [file.name for file in tmp_path.iterdir()] == [kinds.VECTORS.name]
    new = load_file(tmp_path / kinds.VECTORS.name)
    assert len(shipped["owlvit"]) == len(shipped["siglip"]) == rows
    for model in ("owlvit", "siglip", "temporary"):
        assert (new[model] * shipped[model][-len(new[model]) :]).sum(axis=1).min() > 0.99
    # Directions are known only as a subspace.
    shared = new["positions"] @ shipped["positions"].transpose(0, 2, 1)
    assert np.square(shared).sum(axis=2).mean() > 0.9


def test_only_windows_with_a_little_change_are_cut_from_a_strip():
    mask = np.zeros((224, 1024), bool)
    mask[:100, :100] = mask[:, 900:] = True
    strip = InMemory(np.dstack([mask * np.uint8(255)] * 3))
    (window,) = labelled.windows([labelled.Labelled("tsunami", "7", strip, strip, True, mask=mask)])
    assert (window.name, window.mask.shape, window.mask.sum()) == ("7-0", (224, 320), 100 * 100)
    assert np.array_equal(window.after.load()[..., 0] > 0, window.mask)


def test_a_regression_recovers_the_weights_that_made_its_labels():
    random = torch.Generator().manual_seed(0)
    evidence = {"width": 50 + 10 * torch.randn(20_000, generator=random)}
    truth = torch.bernoulli((0.2 * evidence["width"] - 11).sigmoid(), generator=random)
    score = Score({"part": {"width": 0, "bias": 0}}, 0.5, 0.5)
    calibration.fit_regression(score, "part", evidence, truth)
    assert score["part"].plain() == pytest.approx({"width": 0.2, "bias": -11}, rel=0.05)


def test_a_pair_is_changed_exactly_if_it_has_a_sure_thing_and_no_held_out_photograph_is_reused():
    pairs, things = map(pd.read_csv, (labelled.MORE_PAIRS, labelled.MORE_THINGS))
    assert {*pairs.query("changed == 1")["id"]} == {*things.query("sure == 1")["id"]}
    assert not {*pairs.query("changed == 0")["id"]} & {*things["id"]}
    used = {split: {*own["before"], *own["after"]} for split, own in pairs.groupby("split")}
    assert not used["train"] & used["further"]
