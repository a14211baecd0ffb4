"""`evaluate`: a detector, or a folder of its masks, against a labelled data set."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine.files import write_json
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.learn.datasets import LabelledPair, in_split, read_datasets, spread
from streetdiff.learn.metrics import Predictor, Scoreboard
from streetdiff.learn.options import LabelSettings
from streetdiff.learn.predictions import from_detector, from_folder, score, vlm_if_needed
from streetdiff.panel.encodings import reads_tables
from streetdiff.panel.pairs import Pair
from streetdiff.panel.tables import TableSource, write_csv
from streetdiff.report import evaluation as report
from streetdiff.report.page import Card, Note, Page, write_page
from streetdiff.report.pairs import failures_section
from streetdiff.results import Result, RunLog
from streetdiff.runs.folder import output_folder
from streetdiff.runs.threshold import calibrated
from streetdiff.vlm.settings import VlmLike

WORST_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(Result):
    f1: float
    """The mean of per-image F1 over the pairs that changed. NaN if none did."""
    f1_pooled: float
    pairs: pd.DataFrame
    """A row per pair scored."""
    report: Path | None
    """None without `out`."""


@reads_tables
def evaluate(
    dataset: TableSource,
    *,
    detector: DetectorLike = "default",
    predictions: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str | None = None,
    encoding: str | None = None,
) -> EvaluateResult:
    """Score a detector's masks against labelled ones, with its false alarms.

    With `gate=False` in its settings, a trained model or a function is scored as `train` scores it:
    on the whole photographs, by its own mask.

    Args:
        dataset: A table of `id,before,after,mask`, or a folder in a benchmark's own layout.
        detector: `default`, `gescf`, a folder written by `train`, `FILE.py:NAME`, `MODULE:NAME`, a
            function of two RGB arrays, or DetectorSettings.
        predictions: In place of running a detector, a folder of masks, as `compare --pairs` writes
            it.
        out: Where to write a report with the worst cases, and to keep work for a rerun.
        split: `train`, `val`, `test` or `all`. By default, `test` if there is one.
        limit: Score only this many pairs of each set, at even steps through it.
        labels: How the masks are to be read, and which pairs to leave out.
        vlm: Used only if the detector needs words.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        encoding: Of a table that is not Unicode, such as `cp1251`.

    Returns:
        `f1`, `f1_pooled` and a row for each of the `pairs`. `summary` has every rule, with
        intervals.

    Raises:
        InputError: The input or an option cannot be used.
        RunStoppedError: The run stopped before any pair was finished.

    Example:
        >>> streetdiff.evaluate("pairs.csv", detector=my_model).f1
    """
    settings, labels = detector_settings(detector, None, device), labels or LabelSettings()
    if predictions is not None and settings != DetectorSettings(
        device=settings.device, gate=settings.gate
    ):
        raise InputError(
            "--predictions are scored as they are, so leave out the detector's options."
        )
    every = read_datasets([dataset], labels)
    pairs, split = in_split(every, split)
    pairs, log, model = spread(pairs, limit), RunLog(), None
    saved = None if predictions is None else from_folder(Path(predictions), pairs)
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(output_folder(out, "evaluate"))
        store = folder.results if folder else stack.enter_context(Store())
        if saved is None:
            model = vlm_if_needed(settings, vlm, pairs, folder.replies if folder else store)
        settings, calibration = calibrated(settings, model, store, log, _controls(every, pairs))
        predictor = saved or from_detector(settings, model, store)
        board = score(pairs, predictor, labels.change_classes, log)
        log.require(board.scored)
        summary = board.summary | {
            **(calibration.summary if calibration else {}),
            "split": split,
            "change_classes": labels.change_classes,
            "failed": len(log.failures),
            "vlm_calls": model.calls if model else 0,
        }
        findings = [calibration.finding] if calibration else []
        page = folder.path / "report.html" if folder else None
        if folder and page:
            cards = worst_cards(board, predictor, labels.change_classes)
            write_page(page, _page(board, split, labels, cards, log, findings))
            write_csv(folder.path / "tables" / "pairs.csv", board.by_pair)
            write_csv(folder.path / "tables" / "sets.csv", board.by_set)
            write_json(folder.path / "summary.json", summary)
            source = (
                {"predictions": Path(predictions)}
                if predictions
                else {"detector": settings.as_dict()}
            )
            folder.describe(**source, labels=labels, vlm=model and model.describe())
    return EvaluateResult(
        headline="\n".join([report.as_text(board, split), *findings])
        + (f"\nReport: {page}" if page else ""),
        summary=summary,
        failures=log.failures,
        stopped=log.stopped,
        f1=board.summary["f1"],
        f1_pooled=board.summary["f1_pooled"],
        pairs=board.by_pair,
        report=page,
    )


def worst_cards(
    board: Scoreboard, predictor: Predictor, change_classes: Sequence[int]
) -> list[Card]:
    cards = []
    for scored in board.worst(WORST_SHOWN):
        with suppress(ItemError):  # Saved masks can be scored without their photographs.
            cards.append(report.card(scored, predictor(scored.pair).mask, change_classes))
    return cards


def _page(
    board: Scoreboard,
    split: str,
    labels: LabelSettings,
    cards: Sequence[Card],
    log: RunLog,
    findings: Sequence[str],
) -> Page:
    sections = [
        *report.sections(board, cards, labels.change_classes),
        *failures_section(list(log.causes.items())),
    ]
    cautions = [Note(text) for text in (log.stopped, *findings) if text]
    return Page("Evaluation", report.finding(board, split), sections, cautions)


def _controls(every: Sequence[LabelledPair], scored: Sequence[LabelledPair]) -> list[Pair]:
    """The unchanged pairs that may set a threshold: those of other splits, if there are any."""
    unchanged, splits = [one for one in every if not one.masks], {one.split for one in scored}
    return [one.pair for one in [one for one in unchanged if one.split not in splits] or unchanged]
