import json

import numpy as np
import pandas as pd
import pytest
from support.labelled import write_dataset, write_image

import streetdiff
from streetdiff.publishing.overlays import palette_png


def columns(*classes):
    """A 10×10 mask whose first columns hold these classes."""
    return np.tile(np.uint8([*classes, *[0] * (10 - len(classes))]), (10, 1))


@pytest.fixture
def scored(tmp_path, cli):
    """Evaluate the predictions {id: (truth, files)}. A truth of None is a blank `mask`."""

    def run(cases, *options, **more_columns):
        photo = write_image(tmp_path / "photo.png", np.full((10, 10, 3), 90))
        masks = []
        for name, (truth, files) in cases.items():
            masks.append(None if truth is None else write_image(tmp_path / f"{name}.png", truth))
            (folder := tmp_path / "predicted" / name).mkdir(parents=True, exist_ok=True)
            for file, content in files.items():
                encoded = (
                    palette_png(content) if file.endswith("png") else json.dumps(content).encode()
                )
                (folder / file).write_bytes(encoded)
        rows = {"id": list(cases), "before": photo, "after": photo, "mask": masks} | more_columns
        pd.DataFrame(rows).to_csv(tmp_path / "pairs.csv", index=False)
        return cli("evaluate", tmp_path / "pairs.csv", "--predictions", folder.parent, *options)

    return run


def test_classes_1_2_and_4_count_and_3_only_on_request(scored):
    cases = {"a": (columns(255, 255, 255, 255), {"mask.png": columns(1, 2, 4, 3)})}
    assert scored(cases, "--json").json["recall"] == 0.75
    assert scored(cases, "--json", "--count-not-in-view").json["recall"] == 1


def test_only_the_test_split_is_scored_unless_another_is_named(scored):
    cases = {
        "a": (columns(1), {"mask.png": columns(1)}),
        "b": (columns(1), {"mask.png": columns()}),
    }
    split = ["test", "train"]
    assert scored(cases, "--json", split=split).json["f1"] == 1
    assert scored(cases, "--json", "--split", "all", split=split).json["f1"] == 0.5
    refused = scored(cases, "--split", "val", split=split)
    assert (refused.status, "test, train, all" in refused.err) == (2, True)


def test_labels_on_the_before_photograph_meet_the_before_mask(scored):
    cases = {"a": (columns(1), {"mask.png": columns(0, 1), "mask_before.png": columns(1)})}
    assert scored(cases, "--json", mask_side="before").json["f1"] == 1


def test_a_missing_prediction_counts_against_the_detector_and_is_listed(scored):
    undecided = {"mask.png": columns(1), "result.json": {"verdict": "cannot_tell"}}
    right = {"mask.png": columns(1)}
    cases = {"a": (columns(1), right), "b": (columns(1), undecided), "c": (columns(1), {})}
    ran = scored(cases, "--json")
    assert [ran.json[key] for key in ("failed", "missing", "cannot_tell")] == [1, 1, 1]
    assert (ran.status, "1 prediction of 3 is missing" in scored(cases).out.split("\n")[0]) == (
        1,
        True,
    )
    assert ran.json["f1"] == pytest.approx(1 / 3)
    assert "no prediction" in ran.err


def test_a_mask_of_another_size_is_listed_and_the_rest_are_scored(scored):
    right = {"mask.png": columns(1)}
    ran = scored({"a": (columns(1), right), "b": (columns(1)[:5], right)}, "--json")
    assert (ran.status, ran.json["pairs"]) == (1, 1)
    assert "b.png: the mask is 10×5" in ran.err


def test_unchanged_pairs_alone_give_false_alarms_and_no_f1(scored):
    cases = {"a": (None, {"mask.png": columns(1, 4)}), "b": (None, {"mask.png": columns(3)})}
    summary = scored(cases, "--json").json
    assert summary["f1"] is None
    assert summary["false_alarms"]["pixel_share"] == pytest.approx(0.1)
    assert "1 of 2 unchanged pairs called changed" in scored(cases).out


def test_the_report_names_each_rule_and_shows_the_worst_pair_first(scored, tmp_path):
    truth = columns(1, 1, 2, 2)
    cases = {
        "fair": (truth, {"mask.png": columns(1, 1, 2)}),
        "<poor>": (truth, {"mask.png": columns(2)}),
    }
    ran = scored(cases, "--out", tmp_path / "out", set=["north", "south"])
    page = (tmp_path / "out" / "report.html").read_text()
    for words in (
        "mean of per-image",
        "from mean precision",
        "pooled over all",
        "vegetation",
        "south",
    ):
        assert words in ran.out
        assert words in page
    assert page.index("<h3>&lt;poor&gt;") < page.index("<h3>fair")


def test_a_rerun_may_add_a_model_but_drops_no_score_unasked(tmp_path):
    table, out = write_dataset(tmp_path / "set", train=0, test=2), tmp_path / "scores"
    masks = {"A": tmp_path / "set" / "mask"}
    streetdiff.evaluate(table, predictions=masks, out=out)
    streetdiff.evaluate(table, predictions=(both := masks | {"B": masks["A"]}), out=out)
    for fewer, lost in (({"predictions": masks}, "model B"), ({"limit": 1}, "pair p1")):
        with pytest.raises(streetdiff.InputError, match=f"{lost}.*--overwrite"):
            streetdiff.evaluate(table, out=out, **{"predictions": both} | fewer)
    assert len(pd.read_csv(out / "tables" / "models.csv")) == 2
    (out / "tables" / "mine.csv").write_text("mine")
    streetdiff.evaluate(table, predictions=masks, out=out, overwrite=True)
    assert (out / "tables" / "mine.csv").exists()
    texts = (path for path in out.rglob("*.*") if "store" not in path.parts)
    assert not [path.name for path in texts if str(tmp_path).encode() in path.read_bytes()]
