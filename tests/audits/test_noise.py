from collections import Counter

import pandas as pd
import pytest
from support.chat_server import SIGHT_PROBES, Raw, by_brightness, ratings
from support.redrawing import assert_report_restores

import streetdiff


@pytest.fixture
def audit(photographs, three_questions, tmp_path):
    return [
        *("audit", "noise", photographs, "--out", tmp_path / "out"),
        *("--instrument", three_questions, "--json"),
    ]


def overall(result):
    return {row["rung"]: row for row in result["ladder"] if row["dimension"] == "overall"}


def test_each_rung_recovers_the_noise_planted_in_it(serve, cli, audit):
    asked = Counter()

    def script(call):
        asked[call.prompt, call.files[0]] += 1
        repeated = asked[call.prompt, call.files[0]] > 1
        # The first quantiser of a JPEG is 3 at quality 90, and 4 at 86.
        coarse = call.files[0].partition(b"\xff\xdb")[2][3:4] == b"\x04" and call.files[0][0] == 255
        reordered = call.keys != ["safe", "boring", "wealthy"]
        unblocked = "no weight" not in call.prompt
        level = round(call.images[0].mean() / 100) if call.files[0][0] != 255 else 1
        return ratings(call, level + 0.25 * repeated + 0.5 * coarse + reordered + 2 * unblocked)

    server = serve(script)
    result = cli(*audit, *server.options).json
    rungs = [row["difference"] for row in overall(result).values()]
    assert rungs[:3] == pytest.approx([0.25, 0.5, 1])
    block = {row["dimension"]: row["shift"] for row in result["artefact_block"]}
    assert (block["safe"], block["boring"]) == (-2, 2)
    assert result["vlm_calls"] - SIGHT_PROBES == len(server.calls) == 6 * 8


def test_a_server_that_sorts_its_keys_voids_the_order_rung(serve, cli, audit, tmp_path):
    server = serve(lambda call: dict(sorted(by_brightness(call).items())))
    result = cli(*audit, *server.options).json
    rung = overall(result)["Reordered questions"]
    assert (rung["difference"], rung["share"]) == (None, None)
    assert "sorts keys" in rung["reason"] in result["warnings"][0]
    assert "Reordered questions cannot apply" in (tmp_path / "out" / "report.html").read_text()
    assert len(server.calls) == 6 * 7
    assert_report_restores(tmp_path / "out")


def test_a_dry_run_counts_the_calls_and_a_stopped_run_resumes_without_repeating_one(
    serve, cli, audit
):
    server = serve()
    assert cli(*audit, *server.options, "--dry-run").json["calls"] == SIGHT_PROBES + 48
    assert not server.calls
    assert cli(*audit, *server.options, "--max-calls", 9).status == 1
    assert cli(*audit, *server.options).status == 0
    assert len(server.calls) == 48


def test_a_refused_key_measures_nothing_and_shows_no_zero(serve, cli, audit):
    ran = cli(*audit, *serve(lambda _: Raw({"error": {"message": "bad key"}}, 401)).options)
    assert (ran.status, ran.json["finding"]) == (1, "Nothing was measured.")
    assert {row["difference"] for row in ran.json["ladder"]} == {None}


def test_a_model_that_is_asked_one_question_at_a_time_has_no_order(serve, photographs, tmp_path):
    (tmp_path / "bare.toml").write_text("[generation]\njson_scores = false\n[dimensions.safe]\n")
    vlm = serve(lambda _: "5").settings(instrument=tmp_path / "bare.toml")
    result = streetdiff.audit_noise(photographs, out=tmp_path / "out", vlm=vlm, sample=1)
    assert "no order" in overall(result.summary)["Reordered questions"]["reason"]


def test_a_study_puts_the_rungs_on_its_ladder(serve, photographs, three_questions, tmp_path):
    frames = pd.DataFrame({"path": map(str, sorted(photographs.iterdir()))})
    frames = frames.assign(standpoint=list("aabbcc"), date=["2019-06", "2021-06"] * 3)
    server = serve(lambda call: dict(sorted(by_brightness(call).items())))
    vlm = server.settings(instrument=three_questions)
    streetdiff.study(frames, out=tmp_path, vlm=vlm, masks=False, noise_floor=4)
    ladder = pd.read_csv(tmp_path / "tables" / "ladder.csv").groupby("rung").first()
    assert ladder.loc[["Repeat call", "JPEG quality ±4"], "images"].tolist() == [4, 4]
    assert pd.isna(ladder.loc["Reordered questions", "difference"])
    assert "sorts keys" in ladder.loc["Reordered questions", "reason"]
    assert len(server.calls) == 6 + 4 * 3
