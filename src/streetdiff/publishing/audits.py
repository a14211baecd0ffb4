"""The folders of the audits and of `perturb`: their records, and the files drawn from those."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
from PIL import Image

from streetdiff.audits import accuracy, noise, optics
from streetdiff.audits.perturbation import DETECTOR, PAPER_FOG_BETA
from streetdiff.engine.paths import without_folders
from streetdiff.engine.progress import track
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.effects import Regions
from streetdiff.imagery.perturbations import (
    ASSUMED_HFOV_DEG,
    FAMILIES,
    Base,
    Level,
    Perturbed,
    levels_of,
    need_lens,
)
from streetdiff.imagery.pictures import InMemory, as_rgb
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.scores import as_reported
from streetdiff.panel.tables import write_table
from streetdiff.publishing import audit_charts
from streetdiff.publishing.overlays import quick_png
from streetdiff.publishing.page import FIGURES, Photo, block_text, macro_text, write_page
from streetdiff.results import Failure
from streetdiff.runs.folder import SUMMARY, TABLES, OutputFolder
from streetdiff.stats.response import FEWEST_PHOTOGRAPHS
from streetdiff.wording import spaced

AMPLE_PHOTOGRAPHS = 30
"""Bootstrap intervals from fewer are too narrow."""
LEVELS = "levels.csv"

_THUMBNAIL_SIDE = 400
_WORDS = ("family", "dimension", "condition", "kind", "kinds", "outcome", "statistic", "verdict")

Tables: TypeAlias = dict[str, pd.DataFrame]
_Values: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Example:
    """A pair of photographs for the page."""

    title: str
    photos: tuple[Photo, ...]
    caption: str = ""


@dataclass(frozen=True)
class Measured:
    """What an audit found. Each fills `tables`, and those of the others that its page shows."""

    tables: Tables
    """By the name of its file in tables/."""
    examples: tuple[Example, ...] = ()
    alarms: tuple[Example, ...] = ()
    """The detector's most confident false alarm of each kind."""
    assumed_lenses: int = 0
    """How many photographs were turned or cropped with a lens that is only assumed."""
    curves: dict[str, pd.Series] = field(default_factory=dict)
    """For each fitted family, its statistic against its strength."""
    ratings: pd.DataFrame | None = None
    """People's, with a row for each of the table `scores`."""


@dataclass(frozen=True)
class AuditRecord:
    measured: Measured
    models: tuple[str, ...]
    strata: str | None
    """The column over whose values the sample was spread."""
    facts: dict[str, Any]
    """What the summary says besides the finding and the tables."""
    cautions: tuple[str, ...]
    failures: tuple[Failure, ...]


def draw(folder: OutputFolder) -> dict[str, Any]:
    """Write an audit's tables, page and summary, and return the summary."""
    record, files, root = folder.record(AuditRecord), folder.files, folder.path
    name, tables = folder.kind.removeprefix("audit "), record.measured.tables
    for table, rows in tables.items():
        suffix = "parquet" if table == "scores" else "csv"
        write_table(files, root / TABLES / f"{table}.{suffix}", rows)
    template, page = f"audits/{name}.html", _PAGES[name]
    values = _common_values(record, blurs=folder.blur.enabled) | page.values(tables)
    write_page(files, template, **values)
    files.prune(root / TABLES)
    files.prune(root / FIGURES)
    summary = {
        "finding": block_text(template, "finding", **values),
        **record.facts,
        **{table: _rows(tables[table]) for table in page.summarised if table in tables},
    }
    files.write_json(root / SUMMARY, summary)
    return summary


def _rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def _common_values(record: AuditRecord, *, blurs: bool) -> _Values:
    measured = record.measured
    photos = [photo for one in (*measured.examples, *measured.alarms) for photo in one.photos]
    hidden = blurs and not all(photo.blurred for photo in photos)
    return {
        "record": record,
        "tables": measured.tables,
        "examples": () if hidden else measured.examples,
        "alarms": () if hidden else measured.alarms,
        "has_hidden_photographs": hidden,
        "failures": [(one.item, one.cause) for one in record.failures],
        "charts": audit_charts,
        "in_words": _in_words,
        "is_known": pd.notna,
        "AMPLE_PHOTOGRAPHS": AMPLE_PHOTOGRAPHS,
        "FEWEST_PHOTOGRAPHS": FEWEST_PHOTOGRAPHS,
    }


def _in_words(rows: pd.DataFrame) -> pd.DataFrame:
    """With names such as motion_blur written as words, and levels as they are typed."""
    words = {name: rows[name].map(spaced, na_action="ignore") for name in _WORDS if name in rows}
    if "level" in rows:
        words["level"] = rows["level"].map("{:g}".format)
    return rows.assign(**words)


def _split(tables: Tables, table: str, column: str) -> Tables:
    """Each model's rows of a table, without the column that names it. Empty if there is none."""
    groups = tables[table].groupby(column, sort=False) if table in tables else ()
    return {name: rows.drop(columns=column) for name, rows in groups}


# What each page's template needs besides the common values


def _noise(tables: Tables) -> _Values:
    ladder = tables["ladder"]
    return {
        "overall": ladder[ladder["dimension"] == noise.OVERALL],
        "QUALITIES": noise.QUALITIES,
        "ORDERS": noise.ORDERS,
    }


@dataclass(frozen=True)
class _Response:
    """One model's rows of the tables of `audit perturb`."""

    model: str
    peaks: pd.DataFrame
    doses: pd.DataFrame
    ladder: pd.DataFrame

    @property
    def counted(self) -> list[dict[str, Any]]:
        """The cells that pass both tests, the largest shift first."""
        cells = self.peaks[self.peaks["counts"].fillna(False)]
        return _rows(cells.sort_values("shift", key=abs, ascending=False, kind="stable"))

    @property
    def floor(self) -> pd.Series:
        rungs = self.ladder[self.ladder["rung"].isin(noise.FLOOR_RUNGS)]
        return rungs.groupby("dimension")["difference"].max()

    @property
    def photographs(self) -> int:
        return int(self._rung(noise.BETWEEN)["photographs"])

    @property
    def why_no_order(self) -> str | None:
        reason = self._rung(noise.REORDER)["reason"]
        return None if pd.isna(reason) else str(reason)

    def _rung(self, name: str) -> pd.Series:
        return self.ladder[self.ladder["rung"] == name].iloc[0]


def _perturb(tables: Tables) -> _Values:
    peaks, doses, ladders = (
        _split(tables, name, "model") for name in ("response", "dose_response", "ladder")
    )
    reasons = tables["skipped"].groupby(["family", "level"], sort=False)["reason"]
    return {
        "responses": [_Response(name, peaks[name], doses[name], ladders[name]) for name in peaks],
        "skipped": reasons.agg(photographs="size", such_as="first").reset_index(),
        "as_reported": as_reported,
        "ASSUMED_HFOV_DEG": ASSUMED_HFOV_DEG,
    }


def _optics(tables: Tables) -> _Values:
    moves = _split(tables, "perception", "instrument")
    scored = {name: rows.dropna(subset="difference") for name, rows in moves.items()}
    return {
        "rates": _split(tables, "false_change", "instrument"),
        "moves": {name: rows for name, rows in scored.items() if len(rows)},
        "DETECTOR": DETECTOR,
        "RESIDUAL_YAW_DEG": optics.RESIDUAL_YAW_DEG,
        "RESIDUAL_FIELD": optics.RESIDUAL_FIELD,
        "INLIER_PX": optics.INLIER_PX,
    }


def _conditions(tables: Tables) -> _Values:
    displaced = tables["profiles"].set_index("condition")[list(STATISTICS)]
    fitted = set(tables["fits"].get("family", ()))
    return {
        "displaced": displaced.rename(columns=spaced),
        "unfitted": [name for name in FAMILIES if name not in fitted],
        "PAPER_FOG_BETA": PAPER_FOG_BETA,
    }


_PROMPTS = {"task": "task alone", "artefacts": "artefact block", "threshold": "threshold too"}
_INITIALS = {
    "true_positives": "TP",
    "false_positives": "FP",
    "true_negatives": "TN",
    "false_negatives": "FN",
}


def _prompts(tables: Tables) -> _Values:
    scores = tables["prompts"].query("pairs > 0")
    scores = scores.assign(prompt=scores["prompt"].map(_PROMPTS))
    undecided = scores["cannot_tell"] / (scores["pairs"] + scores["cannot_tell"])
    scores.insert(list(scores).index("cannot_tell") + 1, "cannot_tell_share", undecided)
    counts = scores.loc[:, ~scores.columns.str.endswith(("_low", "_high"))]
    return {"scores": scores, "counts": counts.rename(columns=_INITIALS)}


def _validity(tables: Tables) -> _Values:
    rated = set(tables["validity"]["dimension"])
    return {
        "unrated": [name for name in tables["scores"].select_dtypes(float) if name not in rated],
        "FEWEST_RATED": accuracy.FEWEST_PHOTOGRAPHS,
        "USEFUL_RHO": accuracy.USEFUL_RHO,
    }


class _Page(NamedTuple):
    values: Callable[[Tables], _Values]
    summarised: tuple[str, ...]
    """The tables that go in the summary too."""


_PAGES: Mapping[str, _Page] = {
    "noise": _Page(_noise, ("ladder", "artefact_block")),
    "perturb": _Page(
        _perturb, ("response", "direction", "agreement", "correlations", "false_alarms")
    ),
    "optics": _Page(_optics, ("false_change", "tests", "kinds", "perception", "keypoints")),
    "conditions": _Page(_conditions, ("profiles", "fits")),
    "prompts": _Page(_prompts, ("prompts",)),
    "swap": _Page(lambda _: {}, ("swap",)),
    "validity": _Page(_validity, ("validity", "human_agreement")),
}


# One photograph at each level


@dataclass(frozen=True)
class LevelsRecord:
    """All that decides the pixels of each level, so that none of those need be kept."""

    name: str
    png: bytes
    camera: Camera
    regions: Regions | None
    seed: int
    levels: tuple[Level, ...]

    def base(self) -> Base:
        picture = InMemory(as_rgb(Image.open(io.BytesIO(self.png))), self.name)
        return Base(picture, self.camera, self.regions, self.seed)


def level_file(level: Level) -> str:
    return f"{level.family}/{level.value:g}.png"


def levels_table(base: Base, levels: Sequence[Level]) -> pd.DataFrame:
    """A row per level, with its `path` in the output folder or the `reason` that it is skipped."""
    rows = pd.DataFrame(
        [
            (one.family, one.value, FAMILIES[one.family].unit, level_file(one), base.obstacle(one))
            for one in levels
        ],
        columns=["family", "level", "unit", "path", "reason"],
    )
    return rows.assign(path=rows["path"].where(rows["reason"].isna()))


def levels_in_words(base: Base, levels: Sequence[Level]) -> list[str]:
    """The finding, and then a note of each level that is skipped and of a lens that is assumed."""
    say = partial(macro_text, "audits/words.html")
    skipped = [say("skipped", one, reason) for one in levels if (reason := base.obstacle(one))]
    name = without_folders(base.picture.name)
    lines = [say("levels_drawn", name, len(levels) - len(skipped), len(levels)), *skipped]
    if base.lens_is_assumed and need_lens(levels):
        lines.append(say("assumed_source_lens", ASSUMED_HFOV_DEG))
    return lines


def draw_levels(folder: OutputFolder) -> None:
    """Write each level that applies, their table, and a page of thumbnails."""
    record, files = folder.record(LevelsRecord), folder.files
    base = record.base()
    levels = [level for level in record.levels if not base.obstacle(level)]
    thumbnail = partial(Photo.of, blur=folder.blur, longest_side=_THUMBNAIL_SIDE)
    thumbnails: dict[str, dict[float, Photo]] = {}
    for level in track(levels, "Perturbing", len(levels)):
        picture = Perturbed(base, level)
        files.write(files.root / level_file(level), quick_png(picture.load()))
        thumbnails.setdefault(level.family, {})[level.value] = thumbnail(picture)
    files.remove(*(files.root / level_file(level) for level in levels_of() if level not in levels))
    write_table(files, files.root / LEVELS, levels_table(base, record.levels))
    finding, *notes = levels_in_words(base, record.levels)
    write_page(
        files,
        "audits/levels.html",
        finding=finding,
        notes=notes,
        source=thumbnail(base.picture),
        thumbnails=thumbnails,
        families=FAMILIES,
    )
