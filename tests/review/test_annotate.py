import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.chat_server import ChatServer
from support.review_page import click_photograph, press, visit

import streetdiff
from streetdiff.imagery.pictures import load_rgb
from streetdiff.reviewer.server import serving

BURST = "berlin/03b565dd-c427-4148-b5d1-ec2b39aff75a.jpeg"
CYCLIST = "berlin/39f18706-4207-4019-a658-40274196e2b0.jpeg"
TORSO = np.s_[310:365, 725:770]
BIN, NEW_BIN = np.s_[220:380, 100:204], np.s_[520:680, 180:284]


def mask_in(path):
    return np.array(Image.open(path))


def captioner(call):
    """Reports a bin, and a fountain that is not there."""
    objects = "plants" not in call.prompt
    return {"before": ["fountain"] * objects, "after": ["orange bin"] * objects}


def test_served_captions_choose_the_masks_and_no_person_is_sent(data, tmp_path):
    before, after = (load_rgb(data / name)[::2, ::2] for name in (BURST, CYCLIST))
    after = after.copy()
    after[NEW_BIN] = after[BIN]
    for name, pixels in (("before", before), ("after", after)):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("id,before,after\nstop,before.png,after.png\nlost,before.png,none.png\n")
    out = tmp_path / "out"

    with ChatServer(captioner) as server:
        result = streetdiff.annotate(pairs, out=out, blank=True, vlm=server.settings())
        again = streetdiff.annotate(pairs, out=out, blank=True, vlm=server.settings())

    assert [failure.item for failure in result.failures] == ["lost"]
    assert set(result.changes["changes"][0].split("; ")) == {"orange bin appeared"}
    marked = mask_in(out / "stop" / "mask.png") == 1
    assert marked[NEW_BIN].mean() > 0.7
    assert marked[NEW_BIN].sum() > 0.8 * marked.sum()
    assert again.summary["vlm_calls"] == 0
    whole = [call.images[1] for call in server.calls if call.keys == ["before", "after"]]
    for sent in (*whole, load_rgb(out / result.changes["after"][0])):
        same_size = np.array(Image.fromarray(sent).resize(after.shape[1::-1]))
        assert same_size[TORSO].std() < 3 < after[TORSO].std()


@mock.patch("streetdiff.detect.annotation.NAMED", 1)  # Each name takes the embedded VLM seconds.
def test_unlabelled_pairs_become_a_detector_by_way_of_a_review(data, page, tmp_path, cli):
    razed = [data / "tsunami" / visit / "00000057.jpg" for visit in ("t1", "t0")]
    quiet = [data / "michigan" / "place2" / f"visit{visit}.jpg" for visit in ("09", "10")]
    pairs = pd.DataFrame([["razed", *razed], ["quiet", *quiet]], columns=["id", "before", "after"])
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    proposed, labelled, model = (tmp_path / name for name in ("proposed", "labelled", "model"))

    assert cli("annotate", tmp_path / "pairs.csv", "--out", proposed).status == 0
    assert set(pd.read_csv(proposed / "changes.csv")["labels"]) == {"model-labelled"}
    assert "model-labelled" in (proposed / "report.html").read_text()
    assert json.loads((proposed / "razed" / "result.json").read_text())["verdict"] == "changed"

    with serving(proposed) as (url, _):
        visit(page, url)
        press(page, "ArrowUp", "x")
        click_photograph(page, "after", 0.29, 0.7)  # A heap of gravel.
        first_outline = page.get_attribute("[data-side=after] .selected", "d")
        press(page, "g")
        assert page.get_attribute("[data-side=after] .selected", "d") != first_outline
        press(page, "z", "2", "a", "a")

    counts = cli("export", proposed, "--format", "dataset", "--out", labelled, "--json").json
    assert [counts[n] for n in ("accepted", "objects_removed", "objects_added")] == [2, 1, 1]
    rows = pd.read_csv(labelled / "pairs.csv", dtype=str)
    assert set(rows["labels"]) == {"reviewed"}
    assert (mask_in(labelled / rows["mask"][0])[154:160, 290:304] == 2).all()

    trained = cli("train", labelled, "--out", model, "--side-px", 112, "--steps", 30)
    assert trained.status == 0, trained.err
    ran = cli("compare", *razed, "--detector", model, "--vlm", "none", "--out", tmp_path / "new")
    assert ran.status == 0, ran.err
    found = np.isin(mask_in(tmp_path / "new" / "mask.png"), (1, 2, 4))
    truth = mask_in(data / "tsunami" / "mask" / "00000057.png") > 127
    assert truth[found].mean() > 1.5 * truth.mean()


def test_options_of_another_pipeline_are_refused(tmp_path):
    settings = streetdiff.DetectorSettings(geometric=True)
    with pytest.raises(streetdiff.InputError, match="its own matching"):
        streetdiff.annotate(tmp_path / "pairs.csv", out=tmp_path / "out", detector=settings)
