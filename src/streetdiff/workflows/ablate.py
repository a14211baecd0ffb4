"""`ablate` and `sweep`: what language and LangSCD's two matchings add, and at which thresholds."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.detect.langscd.config import Design
from streetdiff.detect.settings import UNTRAINED, DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine.paths import model_name
from streetdiff.errors import InputError
from streetdiff.learn.bench import described
from streetdiff.learn.datasets import held_out, in_split, read_datasets, spread, with_validation
from streetdiff.learn.labels import LabelledPair, LabelSettings
from streetdiff.learn.leaderboard import RECALL_AT, Entry, Leaderboard
from streetdiff.learn.matching import Matcher, Overlaps, Trial
from streetdiff.learn.metrics import MEASURES, Scoreboard
from streetdiff.learn.predictions import from_detector, score, vlm_if_needed
from streetdiff.learn.recipes import TrainSettings, design_for
from streetdiff.options import TRAIN, command
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.training import (
    VARIANTS,
    AblationRecord,
    SweepRecord,
    draw_ablation,
    draw_sweep,
)
from streetdiff.results import Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, STORE, SUMMARY, TABLES, OutputFolder, output_folder
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.evaluate import refuse_dry_run, subjects
from streetdiff.workflows.train import Training, captioned, labelled, readable

_GEOMETRIC, _SEMANTIC = DetectorSettings.geometric_overlap, DetectorSettings.semantic_overlap
MATCHINGS = {
    "": Overlaps(),
    " + semantic": Overlaps(semantic=_SEMANTIC),
    " + geometric": Overlaps(geometric=_GEOMETRIC),
    " + semantic + geometric": Overlaps(_GEOMETRIC, _SEMANTIC),
}


@dataclass(frozen=True, kw_only=True)
class AblateResult(Result):
    steps: pd.DataFrame
    """A row per method and data set, scored as `evaluate` scores: the paper's table 4.
    `f1_diff` is the gain over the first method on the same pairs."""
    language: pd.DataFrame
    """Each data set's scores with and without language, on the models' own masks: its figure 11."""
    report: Path


@command(TRAIN)
def ablate(
    *datasets: TableSource,
    out: str | os.PathLike[str],
    unchanged: TableSource | Sequence[TableSource] = (),
    limit: int | None = None,
    grounder: str = DetectorSettings.grounder,
    training: TrainSettings | None = None,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str = "auto",
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> AblateResult:
    """Train a backbone with and without language, then add each matching, and score every step.

    Args:
        datasets: Tables of `id,before,after,mask`, or folders in a benchmark's own layout.
        unchanged (TABLE): Pairs in which nothing changed, as `id,before,after`, against false
            alarms.
        limit (N): How many pairs of each set go through the matching, which is slow.
        grounder (MODEL): What turns words into masks: `owlvit`, `vlm`, or a Grounding DINO model.
        training: As for `train`. The backbone may also be `gescf`, which scores only the matchings.
        vlm: Writes captions. With `none`, semantic matching is left out.

    Returns:
        The scores of the `steps`, and each set with and without `language`.

    Raises:
        InputError: The input or an option cannot be used.
        RunStoppedError: The run stopped before any pair was finished.

    Example:
        >>> streetdiff.ablate("pairs.csv", out="ablation", limit=50).steps
    """
    refuse_dry_run(vlm)
    settings, labels = training or TrainSettings(), labels or LabelSettings()
    if settings.language is not None or settings.start_from is not None:
        raise InputError("ablate trains with and without language: drop --language, --start-from.")
    pairs = labelled(datasets, unchanged, labels, settings.seed, encoding=encoding)
    unseen, split = held_out(pairs)
    if not unseen:
        raise InputError("There are too few pairs to hold any out. Write test in `split` for some.")
    unseen, log = spread(unseen, limit), RunLog()
    design = None if settings.backbone == UNTRAINED else design_for(settings, captions_at_hand=True)
    worded = as_settings(vlm).model != "none"
    detector = DetectorSettings(UNTRAINED, grounder=grounder, device=device)
    writes = REPORT, SUMMARY, f"{TABLES}/steps.csv", f"{TABLES}/language.csv"
    with output_folder(
        out, "ablate", overwrite=overwrite, writes=writes, blur=Blur(blur, device=device)
    ) as folder:
        detector, device = folder.detector(detector), folder.device(device)
        methods = [design.backbone if design else UNTRAINED, *["with semantic matching"] * worded]
        folder.covers(subjects(methods, unseen))
        model = vlm_if_needed(replace(detector, semantic=worded), vlm, pairs, folder.replies)
        name, own = UNTRAINED, {}
        steps: dict[str, Scoreboard] = {}
        if design:
            examples = captioned(readable(pairs, log), model, log)
            log.require(examples)
            plan = Training(examples, design, settings, labels, device)
            own = _train_both(plan, design, folder, model, log)
            plain, detector = (replace(detector, model=str(folder.path / kind)) for kind in own)
            predictor = from_detector(plain, None, folder.results)
            steps[design.backbone] = score(unseen, predictor, labels.change_classes, log)
            name = f"{design.backbone} + language"
        grid = {added: at for added, at in MATCHINGS.items() if worded or at.semantic is None}
        matcher = Matcher(detector, model, folder.results, labels.change_classes)
        trials = matcher.trials(unseen, list(grid.values()), log)
        steps |= {name + added: trial.board for added, trial in zip(grid, trials, strict=True)}
        record = AblationRecord(
            steps=_with_gains(steps),
            language=_table(own),
            split=split,
            failures=log.causes,
            vlm_calls=model.calls if model else 0,
        )
        folder.describe(
            training=described(settings), labels=described(labels), vlm=model and model.describe()
        )
        folder.keep(record)
        draw_ablation(folder)
    path = folder.path / REPORT
    return AblateResult(
        headline=f"{record.text}\n\nReport: {path}",
        summary=record.summary,
        failures=log.failures,
        stopped=log.stopped,
        steps=record.steps,
        language=record.language,
        report=path,
    )


def _train_both(
    plan: Training, design: Design, folder: OutputFolder, vlm: Vlm | None, log: RunLog
) -> dict[str, pd.DataFrame]:
    """Two model folders inside `folder`, from the same features, and their scores on each set."""
    shared = folder.path / STORE / "features"
    plan = replace(plan, settings=replace(plan.settings, cache=plan.settings.cache or shared))
    scores, overwrite, blur = {}, folder.files.overwrite, folder.blur.settings
    for name, language in zip(VARIANTS, (None, design.language), strict=True):
        variant = replace(plan, design=replace(design, language=language))
        with output_folder(folder.path / name, "train", overwrite=overwrite, blur=blur) as own:
            scores[name] = variant.run(own, vlm, log).by_set
    shutil.rmtree(shared, ignore_errors=True)
    return scores


def _with_gains(boards: Mapping[str, Scoreboard]) -> pd.DataFrame:
    """A row per method and set, with the paired difference of its F1 from the first method's."""
    table = _table({method: board.by_set for method, board in boards.items()})
    gains = []
    for name in table["set"].unique():
        entries = [
            Entry(method, Scoreboard(own), 0, None, {})
            for method, board in boards.items()
            if (own := [one for one in board.scored if one.pair.set_name == name])
        ]
        rows = Leaderboard(entries, RECALL_AT).table.rename(columns={"model": "method"})
        gains.append(rows.filter(regex="^method$|^f1_diff").assign(set=name))
    return table.merge(pd.concat(gains), how="left")


def _table(by_set: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.DataFrame(
        {"method": method} | row
        for method, rows in by_set.items()
        for row in rows.to_dict("records")
    )


SEMANTIC = tuple(Overlaps(0.5, least) for least in (0.01, 0.1, 0.2, 0.3))
"""The paper's table 6."""
GEOMETRIC = tuple(Overlaps(least, 0.1) for least in (0.4, 0.3, 0.2, 0.1, 0.01))
"""Its table 7."""


@dataclass(frozen=True, kw_only=True)
class SweepResult(Result):
    table: pd.DataFrame
    """A row per pair of thresholds, the first with no matching."""
    report: Path


@command(TRAIN)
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
    encoding: str | None = None,
    overwrite: bool = False,
) -> SweepResult:
    """Score a detector at each threshold of geometric and semantic matching.

    Args:
        dataset: A table of `id,before,after,mask`, or a folder in a benchmark's own layout.
        split: `train`, `val`, `test` or `all`. By default, the validation pairs.
        seed (N): That of `train`, so that the same pairs are held out.
        vlm: With `none`, only the geometric threshold is swept.

    Returns:
        A `table` with a row for each threshold.

    Raises:
        InputError: The input or an option cannot be used.
        RunStoppedError: The run stopped before any pair was finished.

    Example:
        >>> streetdiff.sweep("pairs.csv", detector="model", out="sweep", limit=50).table
    """
    refuse_dry_run(vlm)
    settings, labels = detector_settings(detector, None, device), labels or LabelSettings()
    if settings.phrases or settings.judge:
        raise InputError("A sweep scores every change, so leave out --look-for and --judge.")
    pairs, split = _chosen(
        read_datasets([dataset], labels, encoding=encoding), split, seed, encoding
    )
    pairs, log = spread(pairs, limit), RunLog()
    settings = replace(settings, semantic=as_settings(vlm).model != "none")
    sweeps = {"semantic": SEMANTIC, "geometric": GEOMETRIC}
    if not settings.semantic:
        sweeps = {"geometric": tuple(replace(point, semantic=None) for point in GEOMETRIC)}
    grid = [("none", Overlaps()), *((kind, point) for kind in sweeps for point in sweeps[kind])]
    writes = REPORT, SUMMARY, f"{TABLES}/sweep.csv"
    with output_folder(out, "sweep", overwrite=overwrite, writes=writes) as folder:
        settings = folder.detector(settings)
        methods = [model_name(settings.name), *["with semantic matching"] * settings.semantic]
        folder.covers(subjects(methods, pairs))
        model = vlm_if_needed(settings, vlm, pairs, folder.replies)
        matcher = Matcher(settings, model, folder.results, labels.change_classes)
        trials = matcher.trials(pairs, [point for _, point in grid], log)
        record = SweepRecord(
            table=pd.DataFrame(map(_row, (kind for kind, _ in grid), trials)),
            pairs=len(trials[0].board.scored),
            split=split,
            failures=log.causes,
            vlm_calls=model.calls if model else 0,
        )
        folder.describe(
            detector=described(settings), labels=described(labels), vlm=model and model.describe()
        )
        folder.keep(record)
        draw_sweep(folder)
    path = folder.path / REPORT
    return SweepResult(
        headline=f"{record.text}\n\nReport: {path}",
        summary=record.summary,
        failures=log.failures,
        stopped=log.stopped,
        table=record.table,
        report=path,
    )


def _chosen(
    pairs: Sequence[LabelledPair], split: str | None, seed: int, encoding: str | None
) -> tuple[list[LabelledPair], str]:
    pairs = with_validation(pairs, seed)
    present = {pair.split for pair in pairs}
    if split is None and present == {"test"}:
        raise InputError("All the pairs are test pairs. To tune on them anyway, say --split test.")
    return in_split(pairs, split or ("val" if "val" in present else "train"), encoding)


def _row(kind: str, trial: Trial) -> dict[str, object]:
    summary = trial.board.summary
    return {
        "sweep": kind,
        "geometric_overlap": trial.overlaps.geometric,
        "semantic_overlap": trial.overlaps.semantic,
        "segments_kept": trial.kept.get(kind),
        **{measure: summary[measure] for measure in MEASURES},
        "false_alarm_pixels": (summary["false_alarms"] or {}).get("pixel_share", float("nan")),
        "cannot_tell_share": (summary["false_alarms"] or {}).get("cannot_tell_share", float("nan")),
    }
