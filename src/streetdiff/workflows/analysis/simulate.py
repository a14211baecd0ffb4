"""A synthetic scores table, for trying a design before collecting anything."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.dimensions import DIMENSIONS
from streetdiff.panel.tables import Column, read_table, write_csv, write_parquet
from streetdiff.stats.synthetic import INSTRUMENT, MONTHS, Survey, synthetic_scores
from streetdiff.workflows.result import Result


@dataclass(frozen=True, kw_only=True)
class SimulateResult(Result):
    scores: pd.DataFrame


def simulate(
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    controls: int = Survey.controls,
    changed: int = Survey.changed,
    visits: float = Survey.visits,
    headings: int = Survey.headings,
    effect: float | None = None,
) -> SimulateResult:
    """Draw a panel with the noise and drift of the reliability paper's.

    Args:
        out: A .csv or .parquet file to write.
        controls: Standpoints that never change.
        changed: Standpoints that do.
        visits: Mean visits to a standpoint.
        headings: Views at each visit.
        effect: Mean step of every dimension at a change. By default, the paper's four steps.
    """
    for flag, value, low, high in (
        ("--seed", seed, 0, math.inf),
        ("--controls", controls, 0, math.inf),
        ("--changed", changed, 0, math.inf),
        ("--controls plus --changed", controls + changed, 1, math.inf),
        ("--visits", visits, 2, MONTHS),
        ("--headings", headings, 1, 12),
        ("--effect", effect or 0, -10, 10),
    ):
        if not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{flag} must be {allowed}, not {value:g}.")
    path = None if out is None else Path(out)
    if path:
        _refuse_if_foreign(path)
    survey = Survey(controls, changed, visits, headings)
    if effect is not None:
        survey = replace(survey, steps=dict.fromkeys(DIMENSIONS, effect))
    scores = synthetic_scores(survey, seed)
    if path:
        (write_parquet if path.suffix.lower() == ".parquet" else write_csv)(path, scores)
    made = f"{len(scores):,} synthetic rows at {controls + changed:,} standpoints"
    return SimulateResult(
        headline=f"Wrote {made} to {path}." if path else f"Drew {made}.",
        summary={
            "synthetic": True,
            "frames": len(scores),
            "standpoints": controls + changed,
            "seed": seed,
        },
        scores=scores,
    )


def _refuse_if_foreign(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out {path} must name a .csv or .parquet file.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        instruments = read_table(path, [Column("instrument", required=True)]).rows["instrument"]
        ours = (instruments == INSTRUMENT).all()
    except InputError:
        ours = False
    if not ours:
        raise InputError(f"{path} exists and is not a synthetic table. Choose another --out.")
