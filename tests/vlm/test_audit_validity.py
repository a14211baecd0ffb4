import json
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from support.batch_server import BatchServer
from support.cards import greys
from support.chat_server import SIGHT_PROBES, Raw, by_brightness
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff.audits.accuracy import match_columns, rho_interval

PHOTOGRAPHS = 22


@pytest.fixture
def table(tmp_path):
    """People find bright streets safe, and dark ones beautiful. The scripted model rates light."""
    names = [f"{number}.png" for number in range(PHOTOGRAPHS)]
    for name, picture in zip(names, greys(PHOTOGRAPHS), strict=True):
        Image.fromarray(picture.pixels).save(tmp_path / name)
    light = np.arange(PHOTOGRAPHS)
    safety = light + np.random.default_rng(0).normal(0, 3, PHOTOGRAPHS)
    rows = pd.DataFrame({"File": names, "Mean safety": safety, "beauty": -light, "q7": light})
    rows.to_csv(tmp_path / "ratings.csv", index=False)
    return tmp_path / "ratings.csv"


@pytest.fixture
def audit(table, tmp_path):
    return ["audit", "validity", table, "--out", tmp_path / "out", "--json"]


def test_agreement_is_scipys_and_a_reversed_dimension_fails(serve, table, tmp_path):
    result = streetdiff.audit_validity(table, out=tmp_path / "out", vlm=serve().settings())
    safe, beautiful = result.agreement.to_dict("records")
    expected = stats.spearmanr(result.scores["safe"], pd.read_csv(table)["Mean safety"])
    assert safe["spearman"] == pytest.approx(expected.statistic)
    assert (safe["verdict"], beautiful["verdict"]) == ("agrees", "fails")
    assert "fail to follow beauty" in result.report.read_text()
    assert_report_restores(tmp_path / "out")


def test_the_interval_covers_the_true_correlation_95_times_in_100():
    samples = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], (2000, 75))
    ranks = stats.rankdata(samples, axis=1)
    rhos = stats.pearsonr(ranks[..., 0], ranks[..., 1], axis=1).statistic
    truth = 6 / np.pi * np.arcsin(0.5 / 2)
    covered = [low < truth < high for low, high in (rho_interval(rho, 75) for rho in rhos)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_headers_that_are_not_ratings_are_passed_over():
    headers = ["pp2_safety", "safety_sd", "safety raters", "unsafe", "Road Condition", "lat"]
    matched = match_columns(headers, ["safe", "road_condition"])
    assert matched == {"pp2_safety": "safe", "Road Condition": "road_condition"}


def test_dry_run_then_budget_then_the_rest_then_offline(cli, serve, audit, tmp_path):
    server = serve()
    command = [*audit, *server.options, "--rated", "q7=greenery"]
    dry = cli(*command, "--dry-run", "--price-in", 1, "--price-out", 4)
    assert (dry.status, dry.json["calls"], len(server.calls)) == (0, SIGHT_PROBES + PHOTOGRAPHS, 0)
    assert dry.json["cost"] > 0

    short = cli(*command, "--max-calls", SIGHT_PROBES + 5)
    assert (short.status, short.json["photographs"]) == (1, 5)
    assert "Too few" in (tmp_path / "out" / "report.html").read_text()

    rest = cli(*command)
    assert (rest.status, rest.json["vlm_calls"]) == (0, PHOTOGRAPHS - 5)
    assert cli(*command, "--offline").json == rest.json | {"vlm_calls": 0}
    assert len(server.calls) == PHOTOGRAPHS


def test_a_missing_photograph_is_named_and_the_rest_finish(cli, serve, audit, tmp_path):
    (tmp_path / "3.png").unlink()
    ran = cli(*audit, *serve().options)
    assert (ran.status, ran.json["photographs"]) == (1, PHOTOGRAPHS - 1)
    assert "3.png: there is no such file" in ran.err


def test_a_bad_key_stops_the_command_and_is_written_nowhere(
    cli, serve, audit, tmp_path, monkeypatch
):
    monkeypatch.setenv("STREETDIFF_VLM_KEY", key := "sk-wrong-0123456789")
    server = serve(lambda call: Raw({"error": {"message": f"Incorrect key {key}"}}, 401))
    ran = cli(*audit, *server.options)
    assert ran.status == 1
    assert "refused the key" in ran.err
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert key not in ran.out + ran.err
    assert not [path for path in files if key.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rated", "q9=safe"], "no column q9"),
        (["--rated", "q7=cosy"], "cosy is not one of"),
        (["--vlm", "none"], "needs a model"),
        (["--vlm", "openai:gpt-4o"], "set OPENAI_API_KEY"),
    ],
)
def test_unusable_options_get_status_2(cli, audit, options, message):
    ran = cli(*audit, *options)
    assert ran.status == 2
    assert message in ran.err


def test_after_a_kill_only_the_calls_in_flight_are_repeated(cli, spawn, serve, audit):
    answered, slots, released = 9, 4, threading.Event()
    server = serve(
        lambda call: (call.number < answered or released.wait(60)) and by_brightness(call)
    )
    command = [*audit, *server.options, "--concurrency", slots]
    with spawn(*command) as process:
        while len(server.calls) < answered + slots and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    released.set()
    ran = cli(*command)
    assert (ran.status, ran.json["vlm_calls"]) == (0, PHOTOGRAPHS - answered)
    assert len(server.calls) == PHOTOGRAPHS + slots


def test_ctrl_c_leaves_a_hung_server_and_sends_nothing_more(spawn, serve, audit):
    released = threading.Event()
    server = serve(lambda call: released.wait(600) and Raw(None))
    command = [*audit, *server.options, "--concurrency", 4]
    with spawn(
        *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            while len(server.calls) < 4 and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            message = process.communicate(timeout=120)[1]
        finally:
            released.set()
            process.kill()
    assert (process.returncode, "Traceback" in message, len(server.calls)) == (130, False, 4)


def test_a_batch_outlives_the_process_that_sent_it(cli, spawn, audit):
    with BatchServer() as server:
        server.running.clear()
        command = [*audit, *server.options, "--batch"]
        with spawn(*command) as process:
            while not server.batches and process.poll() is None:
                time.sleep(0.02)
            process.kill()
        server.running.set()
        ran = cli(*command)
    assert (ran.status, ran.json["photographs"], ran.json["vlm_calls"]) == (0, PHOTOGRAPHS, 0)
    assert (len(server.batches), len(server.calls)) == (1, PHOTOGRAPHS)


def test_the_copied_instrument_can_be_edited_and_is_never_overwritten(cli, serve, audit, tmp_path):
    copy = tmp_path / "mine.toml"
    assert cli("instrument", "--out", copy).status == 0
    copy.write_text(copy.read_text().replace("an eyesore", "hideous"))
    assert cli("instrument", "--out", copy).status == 2
    cli(*audit, *serve().options, "--instrument", copy)
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    ((asked,),) = manifest["vlm"]["prompts"].values()
    assert "0 = hideous" in asked["prompt"]
