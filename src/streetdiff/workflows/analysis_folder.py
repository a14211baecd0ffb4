"""Where a study or an analysis keeps its results, and reading them back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.tables import Column, TableSource, read_table
from streetdiff.stats import noise
from streetdiff.workflows.folder import read_manifest

TABLES = "tables"
SCORES = "scores.parquet"
SUMMARY = "summary.json"
REPORT = "report.html"


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a finished study or analysis that had scores."""
    if read_manifest(folder) is None or not (folder / TABLES / SCORES).is_file():
        raise InputError(f"{folder} holds no analysis of scores from `study` or `analyze`.")
    try:
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    except (OSError, ValueError):
        raise InputError(f"{folder} has no readable {SUMMARY}. Run it again to finish.") from None


@dataclass(frozen=True)
class Provenance:
    """A scores table, and what the study that wrote it knew about the instrument."""

    scores: TableSource
    failing: tuple[str, ...] = ()
    validity: str | None = None
    rungs: tuple[noise.Rung, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of its analysis, which a second one takes unless it is given others."""


def provenance(scores: TableSource) -> Provenance:
    """`scores` may be a study's folder, the table inside one, or a table of the user's own."""
    if isinstance(scores, pd.DataFrame):
        return Provenance(scores)
    table = Path(scores).absolute()
    if table.is_dir():
        folder, table = Path(scores), Path(scores, TABLES, SCORES)
    elif table.match(f"{TABLES}/scores*.parquet") and read_manifest(table.parents[1]):
        folder = table.parents[1]
    else:
        return Provenance(scores)
    summary = read_summary(folder)
    options = (read_manifest(folder) or {}).get("options", {})
    return Provenance(
        table,
        tuple(summary.get("failing_dimensions", ())),
        summary.get("instrument_validity"),
        _instrument_rungs(folder / TABLES / "ladder.csv"),
        options | {name: summary.get(name) for name in ("dimensions", "instrument")},
    )


def _instrument_rungs(ladder: Path) -> tuple[noise.Rung, ...]:
    if not ladder.exists():
        return ()
    texts = [Column(name, required=True) for name in ("rung", "dimension", "reason")]
    numbers = [Column(name, "number", required=True) for name in ("difference", "images")]
    rows = read_table(ladder, texts + numbers).rows.fillna({"images": 0, "reason": ""})
    from_scores = (noise.SAME_PLACE, noise.BETWEEN_PLACES, noise.BETWEEN_FRAMES)
    return tuple(
        noise.Rung(
            name,
            rung.set_index("dimension")["difference"].dropna().to_dict(),
            int(rung["images"].iloc[0]),
            rung["reason"].iloc[0] or None,
        )
        for name, rung in rows.groupby("rung", sort=False)
        if name not in from_scores
    )
