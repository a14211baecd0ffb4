"""`sweep`: the two thresholds of LangSCD's matching, each over the paper's values."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.engine.files import write_json
from streetdiff.errors import InputError
from streetdiff.learn.datasets import LabelledPair, in_split, read_datasets, spread, with_validation
from streetdiff.learn.metrics import MEASURES
from streetdiff.learn.options import LabelSettings
from streetdiff.panel.tables import TableSource, write_csv
from streetdiff.report import ablations as report
from streetdiff.report.evaluation import printed
from streetdiff.report.page import write_page
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.folder import output_folder
from streetdiff.workflows.learning.predictions import Troubles, vlm_if_needed
from streetdiff.workflows.learning.proposals import Matcher, Overlaps, Trial
from streetdiff.workflows.masks.comparing import DetectorLike, detector_settings
from streetdiff.workflows.result import Result

SEMANTIC = tuple(Overlaps(0.5, least) for least in (0.01, 0.1, 0.2, 0.3))
"""The paper's table 6."""
GEOMETRIC = tuple(Overlaps(least, 0.1) for least in (0.4, 0.3, 0.2, 0.1, 0.01))
"""Its table 7."""


@dataclass(frozen=True, kw_only=True)
class SweepResult(Result):
    table: pd.DataFrame
    """A row per pair of thresholds, the first with no matching."""
    report: Path


def sweep(
    dataset: TableSource,
    *,
    out: str | os.PathLike[str],
    detector: DetectorLike = "default",
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str | None = None,
) -> SweepResult:
    """Score a detector at each threshold of geometric and semantic matching.

    By default it uses the validation pairs, which are those that `train` holds out with the same
    `seed`. With `vlm="none"`, only the geometric threshold is swept.
    """
    settings, labels = detector_settings(detector, None, device), labels or LabelSettings()
    if settings.phrases:
        raise InputError("A sweep scores every change, so leave out --look-for.")
    pairs, split = _chosen(read_datasets([dataset], labels), split, seed)
    pairs, troubles = spread(pairs, limit), Troubles()
    settings = replace(settings, semantic=as_settings(vlm).model != "none")
    sweeps = {"semantic": SEMANTIC, "geometric": GEOMETRIC}
    if not settings.semantic:
        sweeps = {"geometric": tuple(replace(point, semantic=None) for point in GEOMETRIC)}
    grid = [("none", Overlaps()), *((kind, point) for kind in sweeps for point in sweeps[kind])]
    with output_folder(out, "sweep") as folder:
        model = vlm_if_needed(settings, vlm, pairs, folder.replies)
        matcher = Matcher(settings, model, folder.results, labels.change_classes)
        trials = matcher.trials(pairs, [point for _, point in grid], troubles)
        table = pd.DataFrame(map(_row, (kind for kind, _ in grid), trials))
        scored = len(trials[0].board.scored)
        failures = [(one.item, one.cause) for one in troubles.failures]
        page = report.sweep_page(table, scored, split, failures)
        summary = {
            "split": split,
            "pairs": scored,
            "rule": "per_image",
            "rows": table.to_dict("records"),
            "failed": len(failures),
            "vlm_calls": model.calls if model else 0,
        }
        write_page(path := folder.path / "report.html", page)
        write_csv(folder.path / "tables" / "sweep.csv", table)
        write_json(folder.path / "summary.json", summary)
        folder.describe(detector=settings, labels=labels, vlm=model and model.describe())
    return SweepResult(
        headline=f"{page.finding}\n\n{printed(table)}\n\nReport: {path}",
        summary=summary,
        failures=tuple(troubles.failures),
        stopped=troubles.stopped,
        table=table,
        report=path,
    )


def _chosen(
    pairs: Sequence[LabelledPair], split: str | None, seed: int
) -> tuple[list[LabelledPair], str]:
    pairs = with_validation(pairs, seed)
    present = {pair.split for pair in pairs}
    if split is None and present == {"test"}:
        raise InputError("All the pairs are test pairs. To tune on them anyway, say --split test.")
    return in_split(pairs, split or ("val" if "val" in present else "train"))


def _row(kind: str, trial: Trial) -> dict[str, object]:
    summary = trial.board.summary
    return {
        "sweep": kind,
        "geometric_overlap": trial.overlaps.geometric,
        "semantic_overlap": trial.overlaps.semantic,
        "segments_kept": trial.kept.get(kind),
        **{measure: summary[measure] for measure in MEASURES},
        "false_alarm_pixels": (summary["false_alarms"] or {}).get("pixel_share", float("nan")),
    }
