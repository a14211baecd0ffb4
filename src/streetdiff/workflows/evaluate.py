"""`evaluate`: detectors, or folders of their predictions, against a labelled data set."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from streetdiff.detect.functions import CUT
from streetdiff.detect.settings import DetectorLike, DetectorSettings
from streetdiff.engine.progress import warn
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.learn.bench import Bench, Several, described, protocol_named
from streetdiff.learn.labels import LabelledPair, LabelSettings
from streetdiff.learn.leaderboard import RECALL_AT, Entry, Evaluation, Leaderboard
from streetdiff.learn.predictions import mask_stem, vlm_if_needed
from streetdiff.options import TRAIN, command
from streetdiff.panel.pairs import unique_ids
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.evaluation import EvaluationRecord, draw
from streetdiff.results import Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, SUMMARY, TABLES, output_folder
from streetdiff.vlm.settings import VlmLike, as_settings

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
    save_masks: bool = False,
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
    the first that is typed is the baseline. The worst cases are those where it loses most.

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
        save_masks: Write each model's mask of every pair to masks/NAME/, as --predictions reads it.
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
    refuse_dry_run(vlm)
    if save_masks and out is None:
        raise InputError("--save-masks needs a folder to write to. Give --out.")
    rules, labels = protocol_named(protocol) if protocol else None, labels or LabelSettings()
    bench = Bench.of(
        dataset, labels, rules, split=split, limit=limit, threshold=threshold, encoding=encoding
    )
    models = bench.models(predictions, detector, baseline, device)
    log, words = RunLog(), None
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
        classes, blurrer = bench.labels.change_classes, folder.blur if folder else None
        record = EvaluationRecord(
            evaluation=Evaluation.of(board, bench.split, classes, blurrer, protocol=protocol),
            failures=log.causes,
            stopped=log.stopped,
            vlm_calls=words.calls if words else 0,
            masks=_masks(board.entries) if save_masks else {},
        )
        if folder:
            folder.describe(
                **board.entries[0].source,
                models={entry.name: entry.source for entry in board.entries},
                protocol=protocol,
                threshold=threshold,
                labels=described(bench.labels),
                vlm=words and words.describe(),
            )
            folder.keep(record)
            draw(folder)
    first, page = record.evaluation.models[0], folder.path / REPORT if folder else None
    return EvaluateResult(
        headline=record.text + (f"\nReport: {page}" if page else ""),
        summary=record.summary,
        failures=log.failures,
        stopped=log.stopped,
        f1=first.summary["f1"],
        f1_pooled=first.summary["f1_pooled"],
        pairs=first.by_pair,
        report=page,
        models=board.table,
        curves=board.curves,
    )


def refuse_dry_run(vlm: VlmLike) -> None:
    if as_settings(vlm).dry_run:
        raise InputError("--dry-run is for `train` and `compare --pairs`. Try --max-calls here.")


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


def _masks(entries: Sequence[Entry]) -> dict[str, bytes]:
    """By their paths in masks/. Data sets that share an id get a numbered folder each."""
    masks = {}
    for name, entry in zip(unique_ids(entry.name for entry in entries), entries, strict=True):
        scored = [one for one in entry.board.scored if not one.tally.missing]
        shares_ids = len({one.pair.id.casefold() for one in scored}) < len(scored)
        for one in scored:
            folder = f"{name}/{one.pair.dataset + 1}" if shares_ids else name
            for side, png in one.masks.items():
                masks[f"{folder}/{one.pair.id}/{mask_stem(side)}.png"] = png
    return masks
