import pytest
from support.chat_server import ChatServer
from support.labelled import SIDE_PX, write_dataset
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff.detect.settings import DetectorSettings
from streetdiff.learn.recipes import TrainSettings


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("set") / "boxes", train=6, test=1)


@pytest.fixture(scope="module")
def vlm():
    """It names the red thing alone. As a "red box", OWL-ViT finds it only just."""
    with ChatServer(lambda call: {"before": [], "after": ["red square"]}) as server:
        yield server.settings()


@pytest.fixture(scope="module")
def ablation(table, vlm, tmp_path_factory):
    settings = TrainSettings(side_px=SIDE_PX, steps=60)
    return streetdiff.ablate(table, out=tmp_path_factory.mktemp("out"), training=settings, vlm=vlm)


def test_the_ablation_adds_one_part_at_a_time(ablation):
    steps = ablation.steps.set_index("method")
    told = "correlation + language"
    assert list(steps.index[:3]) == ["correlation", told, f"{told} + semantic"]
    assert steps.loc[["correlation", told], "recall"].min() > 0.75
    # Of the two new objects, semantic matching keeps the one that the VLM named.
    assert steps.loc[f"{told} + semantic", "recall"] == pytest.approx(0.5, abs=0.1)
    assert list(steps["f1_diff"][1:]) == pytest.approx(list(steps["f1"][1:] - steps["f1"].iloc[0]))
    assert list(ablation.language["method"]) == ["without_language", "with_language"]
    assert_report_restores(ablation.report.parent)


def test_a_sweep_scores_what_the_detector_gives_at_those_thresholds(ablation, table, vlm, tmp_path):
    model = str(ablation.report.with_name("with_language"))
    swept = streetdiff.sweep(table, out=tmp_path, detector=model, vlm=vlm)
    assert (swept.summary["split"], len(swept.table)) == ("val", 1 + 4 + 5)
    again = streetdiff.sweep(table, out=tmp_path, detector=model, vlm=vlm)
    assert again.summary["vlm_calls"] == 0
    assert again.table.equals(swept.table)
    assert_report_restores(tmp_path)
    both = DetectorSettings(model, geometric=True, semantic=True)
    direct = streetdiff.evaluate(table, detector=both, vlm=vlm)
    assert direct.f1 == pytest.approx(ablation.steps["f1"].iloc[-1], abs=0.01)
