"""The manual's examples run, and its commands, names and links exist."""

import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image
from support import surface
from support.review_page import answer_sample

import streetdiff
from streetdiff.cli.app import app
from streetdiff.models.local_vlm import local_vlm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BANNER = np.s_[175:300, 130:178]
"""Well inside the banner that scripts/stage_demo.py hangs in the lane."""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("streetdiff ")
    ]


def staged_truth(pair):
    if "wrong-address" in pair:
        return "cannot_tell"
    return "changed" if "banner" in pair or "signs" in pair else "unchanged"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """One working folder, so that the walk-throughs find the demo already computed."""
    return tmp_path_factory.mktemp("desk")


def test_the_demo_finds_what_was_staged_and_asks_nothing_twice(cli, desk):
    out = desk / "demo"
    first = cli("demo", "--out", out, "--json")
    changes = pd.read_csv(out / "changes.csv").set_index("standpoint")
    assert first.status == 0
    assert local_vlm.cache_info().currsize == 0, "Its memory goes to the detector."
    assert changes["verdict"].to_dict() == {
        "staged-banner": "changed",
        "staged-signs": "changed",
        "staged-wrong-address": "cannot_tell",
        "staged-light": "unchanged",
        "staged-haze": "unchanged",
        "real-second-viewpoint": "unchanged",
    }
    lane = out / changes.loc["staged-banner", "folder"]
    banner = json.loads((lane / "result.json").read_text())["objects"][0]
    assert banner["direction"] == "removed"
    assert banner["label"] != "object"
    assert (np.array(Image.open(lane / "mask.png"))[BANNER] == 1).mean() > 0.8
    assert 0 < first.json["same_place"] < first.json["between_place"]
    report = (out / "report.html").read_text()
    assert "This panel is staged" in report
    assert "small embedded model" in report
    assert cli("demo", "--out", out, "--json").json == first.json | {"vlm_calls": 0}


@pytest.mark.parametrize(
    ("guide", "file", "words"),
    [
        ("maps", "one/result.json", "traffic sign"),
        ("cities", "analysis/tables/contrast.csv", "pooled"),
        ("detectors", "my_audit/tables/false_alarms.csv", "exposure"),
    ],
)
def test_the_guides_run_as_written(cli, desk, monkeypatch, guide, file, words):
    monkeypatch.chdir(desk)
    monkeypatch.setattr("webbrowser.open", lambda url: answer_sample(url, staged_truth))
    for language, code in blocks(ROOT / "docs" / f"guide-{guide}.md"):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            # A review of masks waits for a person, and has browser tests of its own.
            for command in (
                one for one in commands(code) if one[0] != "review" or "--sample" in one
            ):
                ran = cli(*command)
                assert ran.status == 0, f"{command}: {ran.err}"
    assert words in Path(file).read_text()
    if guide == "cities":
        areas = json.loads(Path("rates/rates.geojson").read_text())["features"]
        assert [area["properties"]["group"] for area in areas] == ["north", "south"]
        overall = pd.read_csv("rates/tables/rates.csv").iloc[0]
        assert (overall["pairs"], overall["reviewed"]) == (6, 5)
        # Two of the six changed, and any one of the six may be the one that was not drawn.
        assert 1 / 6 - 1e-5 < overall["ci_low"] <= overall["at_least"] < 3 / 6
        for folder in ("city", "regenerated"):
            assert pd.read_csv(f"{folder}/tables/rates.csv").iloc[0].equals(overall)
        assert 'data-part="Map"' in Path("rates/report.html").read_text()
    if guide == "maps":
        found = json.loads(Path("survey/changes.geojson").read_text())["features"]
        changes = [feature["properties"] for feature in found]
        assert sorted(change["direction"] for change in changes) == ["appeared", "removed"]
        assert all(change["position"] == "triangulated" for change in changes)
        statuses = pd.read_csv("survey/assets.csv", index_col="asset_id")["status"]
        assert statuses[["K-12", "B-77", "S-208"]].tolist() == ["gone", "present", "not_seen"]
        jobs = re.findall(r'class="status (\w+)"', Path("survey/export/worklist.html").read_text())
        assert jobs == ["gone", "new"]


@every_page
def test_commands_and_their_options_exist(page):
    root = typer.main.get_command(app)
    for words in (words for _, code in blocks(page) for words in commands(code)):
        command = root.commands[words[0]]
        command = command.commands[words[1]] if hasattr(command, "commands") else command
        known = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, words


@every_page
def test_python_names_exist(page):
    for language, code in blocks(page):
        if language == "python":
            compile(code, page.name, "exec")
            assert set(re.findall(r"\bstreetdiff\.(\w+)\(", code)) <= set(streetdiff.__all__)


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_reference_is_what_the_code_gives():
    script = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
    assert script["reference"]() == script["PAGE"].read_text(), "run scripts/write_reference.py"


def test_every_command_is_a_function_whose_docstring_is_its_reference():
    names = {re.sub("[ -]", "_", name) for name, _ in surface.commands()}
    assert names == {name for name in streetdiff.__all__ if name.islower()}
    for name in names:
        function = getattr(streetdiff, name)
        wanted = ["Returns:", "Example:", *inspect.signature(function).parameters]
        assert [word for word in wanted if word not in function.__doc__] == [], name
