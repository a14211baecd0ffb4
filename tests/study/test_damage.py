"""Photographs that go away, files that are damaged, and names that Windows refuses."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.panels import WITH_SUPPORT, results_in

import streetdiff
from streetdiff import InputError, RunStoppedError
from streetdiff.engine.stage import file_digest
from streetdiff.engine.store import Store
from streetdiff.imagery import pictures
from streetdiff.runs.pairs import Decisions, PairResults
from streetdiff.runs.reruns import folders_for

pytestmark = pytest.mark.usefixtures("detector")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "moved") / "study"


def findings(out):
    """The report's own pictures need the photographs."""
    kept = results_in(out)
    return {
        name: kept[name]
        for name in kept
        if name.startswith(("tables", "pairs", "figures/", "changes.csv"))
    }


def test_photographs_that_go_away_keep_their_results_and_are_listed(
    panel, out, server, monkeypatch
):
    hashed = []
    monkeypatch.setattr(pictures, "file_digest", lambda p: hashed.append(p) or file_digest(p))
    streetdiff.study(panel, out=out, vlm=server.settings())
    assert sorted(hashed) == sorted(panel.parent.glob("*.png"))
    finished, calls = findings(out), len(server.calls)
    damaged, *others = sorted(panel.parent.glob("*.png"))
    damaged.write_bytes(b"no image")
    for photograph in others:
        photograph.unlink()
    again = streetdiff.study(panel, out=out, vlm=server.settings())
    assert len(again.failures) == 12
    assert (findings(out), len(server.calls)) == (finished, calls)


def test_a_released_study_without_its_photographs_is_left_as_it_is(stored):
    finished = results_in(stored)
    (stored.parent / "panel" / "s1_2022.png").unlink()
    with pytest.raises(RunStoppedError, match=r"s1_2022\.png"):
        streetdiff.study(stored.parent / "panel" / "frames.csv", out=stored, vlm="none")
    assert results_in(stored) == finished


def test_a_pair_keeps_its_result_only_for_its_own_photographs(panel, out):
    old, new = panel.with_name("s0_2020.png"), panel.with_name("s0_2022.png")
    streetdiff.compare(old, new, out=out, vlm="none")
    new.unlink()
    again = streetdiff.compare(old, new, out=out, vlm="none")
    assert (again.verdict, again.complete) == ("changed", False)
    other = streetdiff.compare(old, out / new.name, out=out, vlm="none", overwrite=True)
    assert other.verdict == "cannot_tell"


@pytest.mark.parametrize(
    ("harm", "fewest"),
    [
        (lambda whole: bytes(100) + whole[100:], 300),
        (lambda whole: whole[:4096] + bytes(8192) + whole[12288:], 300),
        (lambda whole: whole[: len(whole) // 2], 130),
    ],
    ids=["header", "roots", "cut"],
)
def test_a_damaged_store_is_kept_and_gives_up_what_can_be_read(tmp_path, harm, fewest):
    path = tmp_path / "replies.sqlite"
    entries = {f"key {n}": json.dumps(f"é{n}" * (3000 if n % 10 == 0 else 50)) for n in range(300)}
    with Store(path) as store:
        for key, value in entries.items():
            store.put(key, value)
    path.write_bytes(damaged := harm(path.read_bytes()))
    with pytest.raises(InputError, match=r"replies\.sqlite was damaged"), Store(path) as store:
        store.contents()
    assert (tmp_path / "replies.damaged-1.sqlite").read_bytes() == damaged
    with Store(path) as store:
        saved = store.contents()
    assert len(saved) >= fewest
    assert saved.items() <= entries.items()


def test_decisions_are_saved_from_a_damaged_file(stored):
    decisions = PairResults(stored).decisions.log
    made = decisions.by_subject()
    decisions.path.write_bytes(bytes(100) + decisions.path.read_bytes()[100:])
    with pytest.raises(InputError, match=r"review\.damaged-1"):
        decisions.by_subject()
    assert decisions.by_subject() == made != {}


def test_a_cut_manifest_is_named_and_the_way_out_works(cli, stored):
    manifest = stored / "manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:50])
    command = "study", stored.parent / "panel" / "frames.csv", "--out", stored, "--vlm", "none"
    assert "manifest.json is damaged" in cli(*command).err
    manifest.unlink()
    assert "with scores, which this run would drop" in cli(*command).err
    assert cli(*command, "--overwrite").status == 0
    assert (
        "news stand" in Decisions(stored).log.by_subject()["s0_2020-06_2022-06"][0].decision.label
    )


def test_ids_give_distinct_folders_that_windows_allows():
    ids = ["CON", "a:b", "a?b", "a_b", "x.", "x", "nul.txt", "console"]
    names = list(folders_for(ids, "", ()).values())
    assert names == ["_CON", "a_b_", "a_b__", "a_b", "x_", "x", "_nul.txt", "console"]
    assert folders_for(ids, "pairs", ["pairs/a:b"])["a:b"] == "pairs/a:b"


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_output_survives_a_narrow_code_page(spawn, tmp_path, flags):
    narrow = os.environ | WITH_SUPPORT | {"PYTHONIOENCODING": "cp1252"}
    process = spawn("instrument", "--out", tmp_path / "街.toml", *flags, env=narrow)
    assert ("\\u8857" in process.communicate()[0], process.returncode) == (True, 0)
