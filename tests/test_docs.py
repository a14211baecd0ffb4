"""The manual's examples run, and its commands, names and links exist."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image

import streetdiff
from streetdiff.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def test_the_walk_throughs_run_as_written(cli, desk, monkeypatch):
    monkeypatch.chdir(desk)
    for language, code in blocks(ROOT / "docs" / "guide.md"):
        if language == "python":
            exec(code, {})
        # `review` waits for a person, and has browser tests of its own.
        for words in (words for words in commands(code) if words[0] != "review"):
            ran = cli(*words)
            assert ran.status == 0, f"{words}: {ran.err}"
    assert "traffic sign" in Path("one/result.json").read_text()
    assert "appeared" in Path("changes.geojson").read_text()
    assert Path("scores/report.html").is_file()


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


def test_every_command_is_a_function_and_is_in_the_reference():
    names = []
    for name, command in typer.main.get_command(app).commands.items():
        names += [f"{name} {member}" for member in getattr(command, "commands", ())] or [name]
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in names if f"`{name}`" not in reference] == []
    functions = {name for name in streetdiff.__all__ if name.islower()}
    assert functions == {name.replace(" ", "_") for name in names}
    assert all(callable(getattr(streetdiff, name)) for name in functions)
