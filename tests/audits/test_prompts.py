from functools import partial

import numpy as np
import pandas as pd
import pytest
from support.redrawing import assert_report_restores
from support.scenes import save

import streetdiff
from streetdiff.vlm.instrument import built_in

# How much brighter the later photograph is, whether the street changed, and the later year.
PAIRS = {
    "rebuilt": (90, 1, 2021),
    "missed": (20, 1, 2021),
    "long and sunny": (80, 0, 2024),
    "<b>hoarding<b>": (70, 0, 2021),
    "cloud": (40, 0, 2021),
    "same": (5, 0, 2021),
}


def stricter_with_each_block(call):
    blocks = built_in().blocks
    threshold = 10 + 20 * (blocks.artefacts in call.prompt) + 30 * (blocks.threshold in call.prompt)
    changed = bool(call.images[1].mean() - call.images[0].mean() > threshold)
    return {"evidence": "a new wall", "changed": changed, "kinds": ["boundary"]}


@pytest.fixture
def pairs(tmp_path):
    def grey(name, level):
        return str(save(tmp_path / f"{name}.png", np.full((24, 32, 3), level, np.uint8)))

    return pd.DataFrame(
        {
            "id": name,
            "before": grey(f"old{number}", 50 + number),
            "after": grey(f"new{number}", 50 + number + brighter),
            "changed": changed,
            "before_date": "2020-06-01",
            "after_date": f"{year}-06-01",
        }
        for number, (name, (brighter, changed, year)) in enumerate(PAIRS.items())
    )


@pytest.fixture
def audit(serve, tmp_path):
    vlm = serve(stricter_with_each_block).settings()
    return partial(streetdiff.audit_prompts, out=tmp_path / "out", vlm=vlm, overwrite=True)


def counts(result):
    return result.tables["prompts"].filter(regex="^(true|false)_").to_numpy().tolist()


def test_table_1_and_the_gallery_of_the_likest_false_positives(audit, pairs):
    result = audit(pairs)
    assert counts(result) == [[2, 3, 1, 0], [1, 3, 1, 1], [1, 2, 2, 1]]
    assert result.tables["false_positives"]["id"].tolist() == ["<b>hoarding<b>", "long and sunny"]
    page = result.report.read_text()
    assert "365 days apart. The model wrote: a new wall" in page
    assert "<b>hoarding" not in page
    assert_report_restores(result.report.parent)


def test_a_sharp_audit_that_is_drawn_again_blurred_shows_no_sharp_photograph(audit, pairs):
    page = audit(pairs, blur=False).report
    assert "image/jpeg" in page.read_text()
    streetdiff.report(page.parent, blur=True)
    assert "image/jpeg" not in page.read_text()
    assert "The example photographs are left out" in page.read_text()


def test_masks_and_a_labelled_panel_give_the_same_table(audit, pairs, tmp_path):
    mask = str(save(tmp_path / "mask.png", np.eye(24, 32, dtype=np.uint8) * 255))
    masked = pairs.assign(mask=pairs["changed"].map({1: mask})).drop(columns="changed")
    frames = pd.concat(
        pd.DataFrame(
            {"standpoint": pairs["id"], "path": pairs[side], "date": pairs[f"{side}_date"]}
        ).assign(change_point=label)
        for side, label in (("before", 0), ("after", pairs["changed"]))
    )
    assert counts(audit(masked)) == counts(audit(frames)) == counts(audit(pairs))


def test_a_missing_photograph_is_a_failure_and_never_a_negative(audit, pairs):
    pairs.loc[5, "after"] = "gone.png"
    result = audit(pairs)
    assert len(result.failures) == 1
    assert counts(result)[0] == [2, 3, 0, 0]
    assert audit(pairs.assign(after="gone.png")).summary["finding"] == "Nothing was measured."


def test_unlabelled_pairs_and_a_local_model_are_refused(audit, pairs, tmp_path):
    with pytest.raises(streetdiff.InputError, match="has no labels"):
        audit(pairs.drop(columns="changed"))
    with pytest.raises(streetdiff.InputError, match="cannot compare two photographs"):
        streetdiff.audit_prompts(pairs, out=tmp_path / "out", vlm="local")
