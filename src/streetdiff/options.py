"""How a command is declared, and the options that several commands share.

A command is a public function marked `@command`. Its signature gives each option's type and
default, and the `Args:` of its docstring give the meaning. The flags, `--help` and the reference
follow from those. A parameter `spacing_m` is the flag `--spacing-m`, unless brackets say more:

    spacing_m (--spacing METRES)    another flag, and a word for its value
    sample (N)                      only that word
    out (FILE; required)            optional in Python, but not on the command line
    regions (Python only)           no flag
    detector (only model, gate)     of a class of settings, which fields get flags

A parameter that is not keyword-only is an argument, unless it is given a flag. A sequence is a
flag that can be repeated. A class of settings brings a flag for each field, declared in the class's
own `Args:`. `--help` leaves out what follows the words "In Python,".
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

FIND = "Find change"
WEIGH = "Weigh it against the noise"
TRAIN = "Train a detector"
PREPARE = "Prepare photographs"
HEADINGS = (FIND, WEIGH, TRAIN, PREPARE)
"""Under which `streetdiff --help` lists the commands."""

GENERAL = """General:
    out (DIR): The output folder. A rerun resumes in it.
    look_for (WORDS): Search for what these phrases name, and keep only such changes.
    detector: `default`, `gescf`, a folder written by `train`, `FILE.py:NAME`, `MODULE:NAME`, a
        function of two RGB arrays, or DetectorSettings.
    vlm: `local`, `none`, `PROVIDER:MODEL`, or VlmSettings.
    gates: The limits of distance, heading and time within which photographs pair.
    labels: How the masks are to be read, and which pairs to leave out.
    redetect (ID): Detect this reviewed pair again, or `all`. Otherwise it keeps the detection that
        its reviewer saw. In Python, a collection of ids, or True for all.
    limit (N): Score only this many pairs of each set, at even steps through it.
    seed (N): Another seed gives another draw.
    day_first (--day-first/--month-first): How to read a date such as 03/04/2019.
    device: `auto` (by default), `cpu`, `cuda`, `cuda:N` or `mps`.
    engine: `ray` spreads the work over this machine's cores, or the cluster at RAY_ADDRESS.
    base_url (URL): Ask this server in place of the public one.
    encoding (NAME): Of a table that is not Unicode, such as `cp1251`.
    blur: Whether to blur people and number plates in reports and exports.
    overwrite: Replace another run's results, or files that streetdiff did not write.
"""
"""A command that has one of these parameters need not describe it."""

EFFECT = """Effect of an intervention:
    treated (LAYER): Where it took place: points, lines or polygons in any CRS, as GeoJSON,
        GeoPackage (FILE.gpkg:LAYER picks a layer), Shapefile or GeoParquet. It replaces the
        `change_point` labels. In Python, also a GeoDataFrame.
    since (DATE|COLUMN): When it took place: one date, or the layer's column of dates.
    buffer_m (--buffer METRES): How far each feature reaches. Points and lines need it.
    ring_m (--ring METRES): Leave out the untreated standpoints this near to a treatment, beyond
        any buffer, so that spillover does not reach the controls.
    cluster (LEVEL): At which the effect's errors are clustered: `feature`, `standpoint`, or a
        column of the table or the layer. By default it is the feature where there are 20 or more,
        and otherwise the standpoint.
    covariates (--covariate COLUMN): Numbers or categories to adjust for, which are not taken as
        scores. A study also has image statistics, such as `luminance`.
"""

AREA = """Area:
    area (--area --bbox W,S,E,N|FILE): West, south, east and north in degrees, or a GeoJSON file of
        polygons. In Python, also four numbers or a GeoJSON mapping.
    since (DATE): The first year, month or day, such as `2019-06`.
    until (DATE): The last year, month or day.
    original: Download at full size, not 2,048 pixels wide.
    refresh: List the area again, for new imagery or corrected details.
    dry_run: Count, and download no photograph.
"""


@dataclass(frozen=True)
class Entry:
    """What a docstring says of one parameter."""

    brackets: str
    meaning: str
    section: str
    text: str
    """The whole entry, as it was written."""


_ARGS = re.compile(r"^Args:(?:\n .*)*", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+)(?: \((.+?)\))?: (.*(?:\n {8}.*)*)", re.MULTILINE)


def entries(section: str) -> dict[str, Entry]:
    """The entries under a heading such as `Args:`, by parameter."""
    title = section.partition(":")[0]
    return {
        found[1]: Entry(found[2] or "", " ".join(found[3].split()), title, found[0])
        for found in _ENTRY.finditer(section)
    }


def described(docstring: str, *shared: str) -> dict[str, Entry]:
    """Every entry that a function can draw on. Its own replace the shared ones."""
    sections = (GENERAL, *shared, *_ARGS.findall(docstring))
    return {name: entry for section in sections for name, entry in entries(section).items()}


def command(heading: str, *shared: str) -> Callable[[_Function], _Function]:
    """Mark a public function as a command, and add the options that it shares to its docstring.

    Args:
        heading: One of HEADINGS.
        shared: The groups of options in this module that it has, besides GENERAL.
    """

    def complete(function: _Function) -> _Function:
        if docstring := inspect.getdoc(function):
            known = described(docstring, *shared)
            lines = [known[name].text for name in inspect.signature(function).parameters]
            opening, _, rest = _ARGS.sub("", docstring).partition("Returns:")
            args = "\n".join(["Args:", *lines])
            function.__doc__ = f"{opening.rstrip()}\n\n{args}\n\nReturns:{rest}"
        return function

    return complete
