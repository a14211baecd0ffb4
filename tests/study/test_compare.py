import json
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.chat_server import Raw
from support.panels import observer, street
from support.pixel_detector import with_object
from support.scenes import save, turned, world

import streetdiff
from streetdiff.publishing.pairs import finding
from streetdiff.runs.pairs import PairResults

pytestmark = pytest.mark.usefixtures("detector")
BOX = (20, 10, 50, 40)


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def mask_in(folder, name="mask.png"):
    return np.array(Image.open(folder / name))


@pytest.fixture
def table(tmp_path):
    """Nothing, a small object and a large one."""
    afters = {"same": street(1, 20), "small": with_object(street(1), (5, 5, 15, 15))}
    afters["large"] = with_object(street(1))
    save(tmp_path / "old.png", street(1))
    for name, pixels in afters.items():
        save(tmp_path / f"{name}.png", pixels)
    rows = "".join(f"{name},old.png,{name}.png\n" for name in afters)
    (tmp_path / "pairs.csv").write_text("id,before,after\n" + rows)
    return tmp_path / "pairs.csv"


def test_one_pair_gets_every_file_with_names_and_captions(cli, table, out, server):
    photos = table.parent
    ran = cli("compare", photos / "old.png", photos / "large.png", "--out", out, *server.options)
    expected = np.zeros((64, 96), np.uint8)
    expected[10:40, 20:50] = 1
    result = result_in(out)
    assert (ran.status, ran.out.splitlines()[0]) == (0, "Changed: kiosk appeared.")
    assert Image.open(out / "mask.png").mode == "P"
    assert np.array_equal(mask_in(out), expected)
    assert np.array_equal(mask_in(out, "mask_before.png"), expected)
    assert [(o["class"], o["label"], tuple(o["bbox"])) for o in result["objects"]] == [
        (1, "kiosk", BOX)
    ]
    assert result["captions"]["only_after"] == ["a kiosk"]
    assert {"overlay.png", "report.html", "changes.csv"} < {path.name for path in out.iterdir()}


def test_the_finding_counts_changes_of_one_name():
    row = {"verdict": "changed", "changes": "bin removed; sign altered; bin removed"}
    assert finding(pd.DataFrame([row])) == "Changed: bin removed (×2) and sign altered."


def test_arrays_need_no_folder():
    result = streetdiff.compare(with_object(street(1)), Image.fromarray(street(1)), vlm="none")
    assert (result.verdict, result.objects[0].direction) == ("changed", "removed")
    assert result.mask.sum() == 30 * 30


def test_changes_come_likeliest_first_and_a_rerun_does_nothing(table, out, server, detector):
    first = streetdiff.compare(pairs=table, out=out, vlm=server.settings())
    written_at = (out / "large" / "mask.png").stat().st_mtime_ns
    again = streetdiff.compare(pairs=table, out=out, vlm=server.settings())
    assert pd.read_csv(out / "changes.csv")["id"].tolist() == ["large", "small", "same"]
    assert first.summary["vlm_calls"] == len(server.calls) == 2 + 2 * 3
    assert (again.summary["vlm_calls"], detector.pairs) == (0, 3)
    assert (out / "large" / "mask.png").stat().st_mtime_ns == written_at
    assert [pair.verdict for pair in PairResults(out).compared()] == [
        "unchanged",
        "changed",
        "changed",
    ]


def test_new_image_bytes_and_a_dropped_pair_leave_nothing_stale(table, out):
    streetdiff.compare(pairs=table, out=out, vlm="none")
    save(table.parent / "large.png", street(1, 5))
    table.write_text("id,before,after\nlarge,old.png,large.png\n")
    streetdiff.compare(pairs=table, out=out, vlm="none", overwrite=True)
    assert result_in(out / "large")["verdict"] == "unchanged"
    assert not (out / "small").exists()


@pytest.mark.parametrize("content", [None, b"", b"<html>", "half"])
def test_an_unreadable_photograph_is_named_and_spares_the_rest(cli, table, out, content):
    bad = table.parent / "small.png"
    if content is None:
        bad.unlink()
    else:
        bad.write_bytes(bad.read_bytes()[:150] if content == "half" else content)
    ran = cli("compare", "--pairs", table, "--out", out, "--vlm", "none", "--json")
    assert (ran.status, ran.json["failed"], ran.json["changed"]) == (1, 1, 1)
    assert "small.png" in ran.err
    assert result_in(out / "small")["verdict"] == "cannot_tell"
    assert not (out / "small" / "mask.png").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,before\na,old.png\n", "after"),
        ("id,before,after\n../a,old.png,same.png\n", "row 2"),
        ("id,before,after\na,old.png,same.png\na,old.png,large.png\n", "row 3"),
    ],
)
def test_an_unusable_table_is_refused_before_anything_is_written(cli, table, out, text, words):
    table.write_text(text)
    ran = cli("compare", "--pairs", table, "--out", out, "--vlm", "none")
    assert (ran.status, out.exists()) == (2, False)
    assert "pairs.csv" in ran.err
    assert words in ran.err


def test_an_id_cannot_replace_the_folders_own_files(table, out):
    table.write_text("id,before,after\nreport.html,old.png,large.png\nStore,old.png,same.png\n")
    changes = streetdiff.compare(pairs=table, out=out, vlm="none").changes
    assert [result_in(out / name)["verdict"] for name in changes["folder"]] == [
        "changed",
        "unchanged",
    ]
    assert (out / "report.html").is_file()


def test_two_folders_pair_by_name(tmp_path, out):
    for name, pixels in {"old/a.png": street(1), "new/a.png": with_object(street(1))}.items():
        save(tmp_path / name, pixels)
    save(tmp_path / "new/alone.png", street(2))
    result = streetdiff.compare(tmp_path / "old", tmp_path / "new", out=out, vlm="none")
    assert result.changes[["id", "verdict"]].to_numpy().tolist() == [["a", "changed"]]


def test_a_failed_caption_is_cannot_tell_and_is_asked_again(table, out, server):
    server.script = lambda call: Raw({"error": {"message": "no"}}, 400)
    failed = streetdiff.compare(pairs=table, out=out, vlm=server.settings())
    assert sorted(failure.item for failure in failed.failures) == ["large", "small"]
    assert result_in(out / "large")["verdict"] == "cannot_tell"
    assert not mask_in(out / "large").any()
    server.script = observer
    assert streetdiff.compare(pairs=table, out=out, vlm=server.settings()).summary["changed"] == 2


def test_a_failed_name_keeps_the_verdict_and_is_asked_again(table, out, server):
    server.script = lambda call: "" if call.keys == ["name"] else observer(call)
    unnamed = streetdiff.compare(pairs=table, out=out, vlm=server.settings())
    server.script = observer
    named = streetdiff.compare(pairs=table, out=out, vlm=server.settings())
    assert [run.changes["changes"][0] for run in (unnamed, named)] == [
        "object appeared",
        "kiosk appeared",
    ]
    assert named.summary["vlm_calls"] == 2


def test_pairs_are_put_to_a_served_model_at_the_same_time(table, out, server):
    both_pairs = threading.Barrier(2, timeout=20)

    def script(call):
        if call.keys == ["name"]:
            both_pairs.wait()
        return observer(call)

    server.script = script
    assert streetdiff.compare(pairs=table, out=out, vlm=server.settings()).summary["changed"] == 2
    assert not both_pairs.broken


def grey(pixels):
    return pixels[..., 1:2].repeat(3, axis=2)


def test_panoramas_are_compared_all_the_way_round(tmp_path, out):
    """The object is behind the camera, and the second camera faces another way."""
    after = with_object(grey(turned(90)), (350, 350, 420, 420))
    save(tmp_path / "a.png", grey(world()))
    save(tmp_path / "b.png", after)
    pairs = pd.DataFrame({"id": ["p"], "before": tmp_path / "a.png", "after": tmp_path / "b.png"})
    pairs = pairs.assign(before_heading=0, after_heading=270)
    pairs = pairs.assign(before_projection="equirectangular", after_projection="equirectangular")
    streetdiff.compare(pairs=pairs.astype({"before": str, "after": str}), out=out, vlm="none")
    result = result_in(out / "p")
    changed = [view for view in result["views"] if view["verdict"] == "changed"]
    assert result["verdict"] == "changed"
    assert 0 < len(changed) < len(result["views"])
    for view in result["views"]:
        assert (mask_in(out / "p" / view["folder"]) == 1).any() == (view in changed)
        assert (out / "p" / view["folder"] / "before.jpg").is_file()


def test_quiet_silences_progress(cli, panel, out):
    assert "Comparing pairs" in cli("study", panel, "--out", out / "a", "--vlm", "none").err
    assert cli("study", panel, "--out", out / "b", "--vlm", "none", "--quiet").err == ""


def test_study_names_its_own_flag_for_pairing(cli, tmp_path, out):
    (table := tmp_path / "frames.csv").write_text("path,date,lat,lon\na.jpg,2020-01,1,1\n")
    assert "--pair-by appearance" in cli("study", table, "--out", out, "--pair-by", "name").err
