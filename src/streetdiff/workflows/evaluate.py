"""`evaluate`: detectors, or folders of their predictions, against a labelled data set."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect.functions import CUT
from streetdiff.detect.settings import DetectorLike, DetectorSettings
from streetdiff.engine.progress import warn
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.learn.bench import Bench, Several, described, protocol_named
from streetdiff.learn.labels import LabelledPair, LabelSettings
from streetdiff.learn.leaderboard import RECALL_AT, Leaderboard
from streetdiff.learn.metrics import Predictor, Scoreboard
from streetdiff.learn.predictions import vlm_if_needed
from streetdiff.options import TRAIN, command
from streetdiff.panel.tables import TableSource, write_table
from streetdiff.publishing import evaluation
from streetdiff.publishing.leaderboard import ModelsReport
from streetdiff.publishing.page import FIGURES, Card, Note, Page, write_page
from streetdiff.publishing.pairs import failures_section
from streetdiff.results import Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, SUMMARY, TABLES, output_folder
from streetdiff.vlm.settings import VlmLike

WORST_SHOWN = 6
_FILES = (
    REPORT,
    SUMMARY,
    *(f"{TABLES}/{name}.csv" for name in ("pairs", "sets", "models", "model_pairs", "curves")),
    *(f"{TABLES}/models.{suffix}" for suffix in ("tex", "md")),
)


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(Result):
    f1: float
    """The first model's mean of per-image F1 over the pairs that changed, or else its F1 by the
    protocol's rule. NaN if no mask shows change."""
    f1_pooled: float
    pairs: pd.DataFrame
    """A row per pair that the first model scored."""
    report: Path | None
    """None without `out`."""
    models: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per model, with intervals and paired differences from the first."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Precision, recall and false alarms, by `model`, `level` and `threshold`."""


@command(TRAIN)
def evaluate(
    dataset: TableSource | Sequence[TableSource],
    *,
    detector: Several[DetectorLike] = "default",
    predictions: Several[str | os.PathLike[str]] | None = None,
    baseline: str | None = None,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    protocol: str | None = None,
    threshold: float = CUT,
    recall_at: float = RECALL_AT,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str | None = None,
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> EvaluateResult:
    """Score detectors against labels, side by side, false alarms included.

    Without the gate, a trained model or a function is scored as `train` scores it: on the whole
    photographs, by its own mask. --detector and --predictions take NAME= before their value, and
    the first that is typed is the baseline.

    Args:
        dataset: A table of `id,before,after` with `mask` or `changed`, or a folder in a benchmark's
            own layout. Several are scored together.
        detector: `default`, `gescf`, a folder written by `train`, `FILE.py:NAME`, `MODULE:NAME`, a
            function of two RGB arrays, or DetectorSettings. Give a list for several, or a dict to
            name them. Beside `predictions`, the default runs only if it is in a list or dict.
        predictions ([NAME=]DIR): A folder of masks or probabilities, as ID.png, ID.npy or what
            `compare --pairs` writes. In Python, give a list for several, or a dict to name them.
        baseline (Python only): The name of the model to put first. By default, `predictions` come
            first.
        out (DIR): Where to write the report and the tables, and to keep work for a rerun.
        split: `train`, `val`, `test`, `all`, or a file of ids. By default, `test` if there is one.
        protocol (NAME): Score as a paper does, with no gate: c3po-vl-cmu-cd, c3po-pcd,
            rscd-vl-cmu-cd, rscd-pscd, gescf, changesim, changesim-binary, bit-levir-cd or nyc-cd.
        threshold (P): Probabilities above this are change, in saved predictions and from a
            function.
        recall_at (R): The share of unchanged pairs flagged, at which recall is read off the curve.
        vlm: Used only if a detector needs words.

    Returns:
        A row for each of the `models`, and their `curves`. `f1`, `f1_pooled`, `pairs` and `summary`
        describe the first model.

    Raises:
        InputError: The input or an option cannot be used.
        RunStoppedError: The run stopped before any pair was finished.

    Example:
        >>> streetdiff.evaluate("pairs.csv", detector=my_model).f1
        >>> streetdiff.evaluate("pairs.csv", predictions={"C-3PO": "c3po", "Ours": "ours"}).models
    """
    for flag, value in {"--threshold": threshold, "--recall-at": recall_at}.items():
        if not 0 <= value < 1:
            raise InputError(f"{flag} must be from 0 to below 1, not {value:g}.")
    rules, labels = protocol_named(protocol) if protocol else None, labels or LabelSettings()
    bench = Bench.of(
        dataset, labels, rules, split=split, limit=limit, threshold=threshold, encoding=encoding
    )
    models = bench.models(predictions, detector, baseline, device)
    log, words, page = RunLog(), None, None
    with ExitStack() as stack:
        folder = None
        if out is not None:
            claim = output_folder(
                out,
                "evaluate",
                overwrite=overwrite,
                writes=_FILES,
                blur=_blur(blur, models.values(), device),
            )
            folder = stack.enter_context(claim)
            folder.covers(subjects(models, bench.pairs, protocol))
            models = {
                name: folder.detector(one) if isinstance(one, DetectorSettings) else one
                for name, one in models.items()
            }
        store = folder.results if folder else stack.enter_context(Store())
        for model in models.values():
            if isinstance(model, DetectorSettings) and words is None:
                words = vlm_if_needed(model, vlm, bench.pairs, folder.replies if folder else store)
        board = Leaderboard(list(bench.run(models, words, store, log)), recall_at)
        if threshold != CUT and not any(entry.was_cut for entry in board.entries):
            warn("--threshold changed nothing: no folder or function gave probabilities.")
        first, report = board.entries[0], ModelsReport(board, bench.split, rules)
        summary = _summary(board, bench, log) | {"vlm_calls": words.calls if words else 0}
        if folder:
            page = _write(folder.files, report, bench.labels.change_classes, log)
            folder.files.write_json(folder.path / SUMMARY, summary)
            folder.describe(
                **first.source,
                models={entry.name: entry.source for entry in board.entries},
                protocol=protocol,
                threshold=threshold,
                labels=described(bench.labels),
                vlm=words and words.describe(),
            )
    return EvaluateResult(
        headline=report.text + (f"\nReport: {page}" if page else ""),
        summary=summary,
        failures=log.failures,
        stopped=log.stopped,
        f1=first.board.summary["f1"],
        f1_pooled=first.board.summary["f1_pooled"],
        pairs=first.board.by_pair,
        report=page,
        models=board.table,
        curves=board.curves,
    )


def subjects(
    models: Iterable[str], pairs: Iterable[LabelledPair], protocol: str | None = None
) -> list[str]:
    """What a folder of scores covers, and a rerun may add to but not drop."""
    scored = (f"the pair {pair.whole_id} of {pair.set_name}" for pair in pairs)
    rules = [f"the protocol {protocol}"] if protocol else []
    return [*(f"the model {name}" for name in models), *rules, *dict.fromkeys(scored)]


def _blur(enabled: bool, models: Iterable[object], device: str | None) -> Blur:
    detectors = (model for model in models if isinstance(model, DetectorSettings))
    return Blur.of(enabled, next(detectors, DetectorSettings(device=device or "auto")))


def worst_cards(
    board: Scoreboard, predictor: Predictor, change_classes: Sequence[int]
) -> list[Card]:
    cards = []
    for scored in board.worst(WORST_SHOWN):
        with suppress(ItemError):  # Saved masks can be scored without their photographs.
            cards.append(evaluation.card(scored, predictor(scored.pair).mask, change_classes))
    return cards


def _summary(board: Leaderboard, bench: Bench, log: RunLog) -> dict[str, Any]:
    first, rows = board.entries[0], board.table.to_dict("records")
    ranking = ("reading", "pixel_ap", "pair_ap", "pair_auc", "recall_at_rate")
    return first.board.summary | {
        **(first.calibration.summary if first.calibration else {}),
        **{name: rows[0][name] for name in ranking},
        "recall_at": board.rate,
        "threshold": first.threshold,
        "protocol": bench.protocol and bench.protocol.name,
        "split": bench.split,
        "change_classes": bench.labels.change_classes,
        "failed": len(log.failures),
        "models": rows,
    }


def _write(files: Writer, report: ModelsReport, change_classes: Sequence[int], log: RunLog) -> Path:
    """The tables, and the page, whose path is returned."""
    board, root = report.board, files.root
    first, *others = board.entries
    tables = {
        "pairs": first.board.by_pair,
        "sets": first.board.by_set,
        "models": board.table,
        "model_pairs": board.by_pair,
        "curves": board.curves,
    }
    for name, rows in tables.items():
        write_table(files, root / TABLES / f"{name}.csv", rows)
    files.write(root / TABLES / "models.tex", report.latex)
    files.write(root / TABLES / "models.md", report.markdown)
    cards = worst_cards(first.board, first.predictor, change_classes)
    own = evaluation.sections(first.board, cards, change_classes)
    if others:
        own = [replace(section, title=f"{section.title} of {first.name}") for section in own]
    sections = [report.section, *own, *failures_section(list(log.causes.items()))]
    cautions = [Note(text) for text in (log.stopped, *report.cautions) if text]
    write_page(files, Page("Evaluation", report.finding, sections, cautions))
    files.prune(root / FIGURES)
    return root / REPORT
