"""A program that follows the released manual still runs, or the changelog has its upgrade step.

released.json was written by the release itself: its names, arguments and flags, and what each flag
passed to its function. The programs here use only what its README, guides and formats describe.
"""

import inspect
import json
import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image
from support import charts, pixel_detector, surface
from support.chat_server import ChatServer
from support.scenes import photograph, save

import streetdiff
from streetdiff.cli.app import app
from streetdiff.engine.progress import notice, track

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
NEW_DEFAULTS = {
    "*movers='facebook/detr-resnet-50'": "*movers='google/owlvit-base-patch32'",
    "*grounder='vlm'": "*grounder='owlvit'",
    "*trees=False": "*trees=True",
    "*names=3": "*names=None",
    "*time_offset_s=0.0": "*time_offset_s=None",
}


def upgrade_step(*words):
    """The rows of the changelog's tables of upgrade steps that have all these words."""
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text()
    steps = "".join(re.findall(r"^### Upgrading\n(.*?)^## ", changelog, re.M | re.S)).splitlines()
    return [step for step in steps if all(word in step for word in words)]


@pytest.mark.parametrize("default", NEW_DEFAULTS)
def test_a_new_default_has_its_upgrade_step(default):
    name = re.search(r"\w+", default)[0]
    assert upgrade_step(name), "CHANGELOG.md names the parameter in none of its upgrade steps"


@pytest.mark.parametrize("name", RELEASED["arguments"])
def test_released_arguments_keep_their_places_and_defaults(name):
    then, now = RELEASED["arguments"][name], surface.arguments(getattr(streetdiff, name))
    then = [NEW_DEFAULTS.get(one, one) for one in then]
    positional = [one for one in then if not one.startswith("*")]
    # One that was required may have become optional.
    now = [
        one.removesuffix("=None") if one.removesuffix("=None") in positional else one for one in now
    ]
    assert now[: len(positional)] == positional
    assert set(then) <= {*now, *(one.partition("=")[0] for one in now)}
    parameters = inspect.signature(getattr(streetdiff, name)).parameters.values()
    optional = {one.name for one in parameters if one.kind == one.VAR_POSITIONAL}
    assert all("=" in added for added in set(now) - set(then) - optional)


def test_released_names_flags_and_errors_exist():
    assert set(RELEASED["names"]) <= set(streetdiff.__all__)
    now = {name: set(surface.flags(command)) for name, command in surface.commands()}
    lost = {name: set(flags) - now[name] for name, flags in RELEASED["flags"].items()}
    assert not any(lost.values()), lost
    for name in RELEASED["errors"]:
        assert issubclass(getattr(streetdiff, name), streetdiff.StreetdiffError)


def test_each_released_flag_still_sets_what_it_set():
    root = typer.main.get_command(app)
    lost = {}
    for typed, passed, commands in RELEASED["typed"]:
        for command in commands:
            words = f"{command} {RELEASED['least_typed'][command]} {typed}".split()
            now = surface.call_for([__file__ if word == "FILE" else word for word in words], root)
            if missing := set(passed.split()) - {one.replace(__file__, "FILE") for one in now}:
                lost[command, typed] = missing
    assert lost == {}


def test_every_command_that_writes_takes_overwrite():
    for name, command in surface.commands():
        if "--out" in surface.flags(command):
            assert "--overwrite" in surface.flags(command), name
            function = getattr(streetdiff, re.sub("[ -]", "_", name))
            assert "*overwrite=False" in surface.arguments(function), name


def test_released_results_keep_their_attributes():
    for name, attributes in RELEASED["results"].items():
        assert set(attributes) <= set(surface.returned(getattr(streetdiff, name))), name
    for name, attributes in RELEASED["values"].items():
        assert set(attributes) <= set(surface.attributes(getattr(streetdiff, name))), name


def test_a_result_is_short_in_a_terminal_and_escaped_in_a_notebook():
    table = pd.DataFrame({"id": ["<i>"] * 500})
    result = streetdiff.CompareResult(
        headline="1 of <2> changed.\nReport: here", summary={}, changes=table, report=None
    )
    assert repr(result) == "<CompareResult: 1 of <2> changed.>"
    page = result._repr_html_()
    assert "1 of &lt;2&gt; changed." in page
    assert 0 < page.count("&lt;i&gt;") <= 10
    assert "<i>" not in page


def test_messages_go_through_logging_and_its_level_hides_progress(caplog, capsys):
    notice("Starting.")
    assert (caplog.messages, capsys.readouterr().err) == (["Starting."], "")
    list(track([1, 2], "Counting", 2))
    assert "Counting" in capsys.readouterr().err
    with caplog.at_level(logging.WARNING, "streetdiff"):
        list(track([1, 2], "Counting", 2))
    assert capsys.readouterr().err == ""


# Programs that follow the released manual


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Three standpoints in a working folder. Something is put up at `shop` between its visits."""
    monkeypatch.chdir(tmp_path)
    rows = []
    for number, place in enumerate(["shop", "lane", "park"]):
        street = photograph(100 * number, size=(96, 72))[..., [1, 1, 1]]
        later = pixel_detector.with_object(street) if place == "shop" else street // 8 * 7
        for year, pixels in ((2019, street), (2022, later)):
            save(tmp_path / f"{place}_{year}.png", pixels)
            rows.append((f"{place}_{year}.png", f"{year}-06-01", place, 52.5 + number / 100, 13.4))
    frames = pd.DataFrame(rows, columns=["path", "date", "standpoint", "lat", "lon"])
    frames.to_csv("frames.csv", index=False)
    with pixel_detector.installed(), charts.left_blank():
        yield frames


@pytest.fixture
def run(cli):
    def as_typed(line, status=0):
        ran = cli(*line.split())
        assert ran.status == status, ran.err
        return ran

    return as_typed


def absent(folder, names):
    return [name for name in names.split() if not Path(folder, name).exists()]


def lacking(table, columns):
    return set(columns.split()) - set(pd.read_csv(table).columns)


def test_a_program_that_compares_two_photographs(desk, run):
    result = streetdiff.compare("shop_2019.png", "shop_2022.png", vlm="none")
    assert (result.verdict, result.complete, len(result.objects)) == ("changed", True, 1)

    run("compare shop_2019.png shop_2022.png --vlm none --out one")
    files = "manifest.json store report.html changes.csv mask_before.png overlay.png detection.json"
    assert absent("one", files) == []
    assert np.array_equal(Image.open("one/mask.png"), result.mask)
    said = json.loads(Path("one/result.json").read_text())
    assert {"verdict", "reason", "confidence", "common_view"} <= set(said)
    (found,) = said["objects"]
    assert (found["class"], found["direction"]) == (1, "appeared")
    assert {"kind", "label", "confidence", "bbox_before"} <= set(found)
    assert found["bbox"] == [20, 10, 50, 40]

    run("compare shop_2019.png gone.png --vlm none --out two", status=1)
    run("compare shop_2019.png --out three", status=2)
    with pytest.raises(streetdiff.InputError):
        streetdiff.compare("shop_2019.png")


def test_a_program_that_prices_a_study_and_then_pays_for_it(desk, run):
    with ChatServer() as server:
        study = f"study frames.csv --no-masks --out paid --json {' '.join(server.options)}"
        plan = run(f"{study} --dry-run --price-in 1 --price-out 4").json
        assert (server.calls, absent("paid", "report.html")) == ([], ["report.html"])
        assert plan["cost"] > 0
        assert run(study).json["vlm_calls"] == plan["calls"]
    files = "report.html views.json tables/scores.parquet tables/evidence.parquet"
    assert absent("paid", files) == []


def test_a_program_that_finds_changes_exports_them_and_scores_a_detector(desk, run):
    run("study frames.csv --no-scores --vlm none --out panel")
    files = "report.html pairs.csv rejected.csv funnel.csv summary.json tables/verdict_rates.csv"
    assert absent("panel", files) == []
    changes = pd.read_csv("panel/changes.csv")
    assert changes["verdict"].tolist() == ["changed", "unchanged", "unchanged"]

    run("export panel --format geojson --out changes.geojson")
    (feature,) = json.loads(Path("changes.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"] == pytest.approx([13.4, 52.5])
    for layout in ("gpkg --min-confidence 0.3", "csv", "maproulette", "coco", "release"):
        run(f"export panel --format {layout}")

    run("export panel --format dataset --unreviewed --out labelled")
    assert run("evaluate labelled --no-gate --split all --out table --json").json["f1"] > 0.99
    summary = json.loads(Path("table/summary.json").read_text())
    assert {"f1", "f1_of_means", "f1_pooled", "false_alarms", "missing"} <= set(summary)
    tables = "pairs.csv sets.csv curves.csv model_pairs.csv models.tex models.md"
    assert absent("table/tables", tables) == []
    assert not lacking("table/tables/models.csv", "f1 f1_ci_low f1_ci_high")


@charts.left_blank()
def test_a_program_that_analyses_a_known_effect(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    run("simulate --controls 60 --changed 30 --effect 1 --out scores.csv")
    result = streetdiff.analyze("scores.csv", out="analysis", dimensions=["safe"])
    clear = result.tables["contrast"].query("method == 'pooled' and p_holm < 0.05")
    assert clear["estimate"].tolist() == [pytest.approx(1, abs=0.4)]
    files = "summary.json areas.geojson methods.md tables/noise.csv tables/accounting.csv"
    assert absent("analysis", files) == []
    for table in ("drift", "contrast"):
        assert not lacking(f"analysis/tables/{table}.csv", "se ci_low ci_high p p_holm")
    assert run("plan --from analysis --effect 0.5 --json").json["transitions"] > 0


def test_a_program_that_pairs_photographs_and_compares_the_pairs(desk, run):
    run("pair frames.csv --out paired")
    assert absent("paired", "frames.csv rejected.csv funnel.csv") == []
    result = streetdiff.compare(pairs="paired/pairs.csv", out="many", vlm="none")
    assert sorted(result.changes["verdict"]) == ["changed", "unchanged", "unchanged"]


def test_a_rerun_with_fewer_pairs_is_refused_and_its_upgrade_step_works(desk, run):
    study = "study frames.csv --no-scores --vlm none --out panel"
    run(study)
    desk[:4].to_csv("frames.csv", index=False)
    assert "--overwrite" in run(study, status=2).err
    assert upgrade_step("fewer pairs", "--overwrite")
    run(f"{study} --overwrite")

    assert upgrade_step("paths in `changes.csv`", "pairs.csv")
    assert all(Path("panel", path).is_file() for path in pd.read_csv("panel/pairs.csv")["after"])
