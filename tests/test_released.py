"""Every name that the last release documented, as released.json lists them, is still there."""

import json
import logging
import re
from pathlib import Path

import pandas as pd
import pytest
from support import surface

import streetdiff
from streetdiff.engine.progress import notice, track

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
NEW_DEFAULTS = {
    "*movers='facebook/detr-resnet-50'": "*movers='google/owlvit-base-patch32'",
    "*trees=False": "*trees=True",
}
"""Each has its upgrade step in CHANGELOG.md."""


@pytest.mark.parametrize("name", RELEASED["arguments"])
def test_released_arguments_keep_their_places_and_defaults(name):
    then, now = RELEASED["arguments"][name], surface.arguments(getattr(streetdiff, name))
    then = [NEW_DEFAULTS.get(one, one) for one in then]
    positional = [one for one in then if not one.startswith("*")]
    assert now[: len(positional)] == positional
    assert set(then) <= {*now, *(one.partition("=")[0] for one in now)}
    assert all("=" in added for added in set(now) - set(then))


def test_released_names_flags_and_errors_exist():
    assert set(RELEASED["names"]) <= set(streetdiff.__all__)
    now = {name: set(surface.flags(command)) for name, command in surface.commands()}
    lost = {name: set(flags) - now[name] for name, flags in RELEASED["flags"].items()}
    assert not any(lost.values()), lost
    for name in RELEASED["errors"]:
        assert issubclass(getattr(streetdiff, name), streetdiff.StreetdiffError)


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
