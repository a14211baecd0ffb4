"""`study`: masks and scores for a panel of repeat photographs, set against their noise."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import pandas as pd

from streetdiff.audits.noise import study_rungs
from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.options import EFFECT, FIND, command
from streetdiff.panel.gates import Gates
from streetdiff.panel.layers import LayerSource
from streetdiff.panel.pairs import Pair
from streetdiff.panel.tables import TableSource
from streetdiff.places.pairing import By, PanelInput, pair_up, read_panel
from streetdiff.publishing.listings import write_tables
from streetdiff.publishing.page import Note
from streetdiff.publishing.study import write_study
from streetdiff.results import Result, RunLog
from streetdiff.runs import index, readings, timelines
from streetdiff.runs.analysis import AnalysisSettings
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import (
    PAIRS,
    REPORT,
    SUMMARY,
    OutputFolder,
    output_folder,
    read_manifest,
)
from streetdiff.runs.photographs import keeping_results
from streetdiff.runs.reruns import check_study, masks_stand, scored_before, stop_before_loss
from streetdiff.runs.reviewed import write_changes
from streetdiff.runs.runner import PairRunner, folders_for
from streetdiff.runs.seen import keep_seen
from streetdiff.runs.study import Analysed, Design, Study, verdict_rates
from streetdiff.runs.threshold import calibrated
from streetdiff.runs.visits import DEFAULT_HEADINGS_DEG, label, read_columns, visits_of
from streetdiff.vlm.change import require_two_images
from streetdiff.vlm.client import estimate_of, open_vlm
from streetdiff.vlm.perception import validity_of
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.analyze import reanalyse

_WRITES = (REPORT, SUMMARY, index.CHANGES, "pairs.csv", "rejected.csv", "funnel.csv", "methods.md")


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    changes: pd.DataFrame | None = None
    """The rows of changes.csv. None without masks."""
    scores: pd.DataFrame | None = None
    """The rows of tables/scores.parquet. None if nothing was scored."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Each CSV file in tables/, by its name without the suffix."""
    report: Path | None = None
    """None after a dry run."""


@command(FIND, EFFECT)
def study(
    panel: TableSource,
    new: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    masks: bool = True,
    scores: bool = True,
    shares: bool = False,
    ask_change: bool = False,
    noise_floor: int = 0,
    look_for: str | None = None,
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG,
    by: str | None = None,
    treated: LayerSource | None = None,
    since: str | date | None = None,
    buffer_m: float = 0,
    cluster: str | None = None,
    covariates: Sequence[str] = (),
    areas: LayerSource | None = None,
    pair_by: By = "auto",
    gates: Gates | None = None,
    day_first: bool | None = None,
    device: str | None = None,
    engine: EngineName = "local",
    redetect: bool | Collection[str] = False,
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> StudyResult:
    """Find what changed in repeat photographs, score them, and set both against the noise.

    Args:
        panel: A frames table, a folder of photographs, or the old folder of two.
        new: The new folder of two.
        masks: Whether to run the detector. Without it, an earlier run's masks stay.
        scores: Whether to score the visits, which needs a VLM.
        shares: Also measure the percentage of each view that is green, sky and built, as the
            dimensions `green_share`, `sky_share` and `building_share`. They need no VLM.
        ask_change: Also ask the VLM whether each pair changed. It must be a served model.
        noise_floor (N): Add the model's own noise to the ladder, as `audit noise` measures it on
            this many frames.
        headings_deg (--heading DEGREES): A compass heading at which panoramas are scored.
        by (COLUMN): Also analyse these groups of standpoints, such as districts, one by one.
        areas (LAYER): Polygons, such as neighbourhoods, to map in place of hexagons.
        pair_by: How photographs get a standpoint.

    Returns:
        `changes` by pair, `scores` by visit and view, the analysis in `tables`, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> result = streetdiff.study("frames.csv", out="run")
        >>> result.summary["same_place"], result.changes, result.tables["drift"]
    """
    analysis = AnalysisSettings(
        by=by,
        treated=treated,
        since=since,
        buffer_m=buffer_m,
        cluster=cluster,
        covariates=covariates,
        areas=areas,
        day_first=day_first,
    )
    given = read_panel(
        panel, new, by=pair_by, day_first=day_first, encoding=encoding, by_flag="--pair-by"
    )
    design = Design(
        detector=detector_settings(detector, look_for, device),
        vlm=as_settings(vlm),
        masks=masks,
        scores=scores,
        ask_change=ask_change,
        noise_floor=noise_floor,
        gates=gates or Gates(),
        headings_deg=headings_deg,
        shares=shares,
        analysis=analysis,
        columns=read_columns(panel, given, analysis, encoding),
        redetect=redetect,
        encoding=encoding,
    )
    with output_folder(
        out,
        "study",
        overwrite=overwrite,
        writes=_WRITES,
        engine=engine,
        blur=Blur.of(blur, design.detector),
    ) as folder:
        title = f"Study of {Path(given.name).name}" if new is None else "Study of two folders"
        return _run(given, design, folder, title)


_BUNDLED = Path(__file__).with_name("demo_panel")
_STAGED = Note(
    "This panel is staged from four real photographs (OpenCV's samples, Apache-2.0). The signs "
    "and the banner are drawn in, the light and lens are altered, and the dates are invented. The "
    "masks, names and scores are the models' own.",
    "neutral",
)


@command(FIND)
def demo(
    *,
    out: str | os.PathLike[str] = "streetdiff-demo",
    vlm: VlmLike = "local",
    device: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> StudyResult:
    """Run a small study on bundled photographs. It needs no key.

    Its six staged pairs are copied to the folder panel/, as an input to imitate.

    Returns:
        As `study`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.demo(out="demo").changes
    """
    design = Design(detector=detector_settings("default", None, device), vlm=as_settings(vlm))
    with output_folder(
        out, "demo", overwrite=overwrite, writes=_WRITES, blur=Blur.of(blur, design.detector)
    ) as folder:
        for file in _BUNDLED.iterdir():
            folder.files.write(folder.path / "panel" / file.name, file.read_bytes())
        panel = read_panel(folder.path / "panel" / "frames.csv")
        return _run(panel, design, folder, "Demo: a study of six staged pairs", [_STAGED])


def _run(
    panel: PanelInput, design: Design, folder: OutputFolder, title: str, notes: Sequence[Note] = ()
) -> StudyResult:
    log = RunLog()
    with keeping_results(panel.frames["path"].dropna(), folder, log):
        run = _pair(panel, design, folder, log)
        _score(run, folder)
        _detect(run, folder)
        if design.vlm.dry_run:
            estimate = estimate_of(run.vlm)
            return StudyResult(
                headline=estimate.headline, summary=estimate.summary, failures=log.failures
            )
        _follow(run, folder)
        _analyse(run, folder)
        written = write_study(run, folder, title=title, notes=notes)
        reanalyse(folder.files)
    return StudyResult(
        headline=written.headline,
        summary=written.summary,
        failures=run.log.failures,
        stopped=run.log.stopped,
        changes=run.changes,
        scores=run.analysed.table if run.analysed else None,
        tables=written.tables,
        report=folder.path / REPORT,
    )


def _pair(panel: PanelInput, design: Design, folder: OutputFolder, log: RunLog) -> Study:
    """All that can refuse the input comes here, before the first paid call."""
    design = replace(design, detector=folder.detector(design.detector))
    device = design.detector.device
    vlm = open_vlm(design.vlm, folder.replies, device=device)
    pairing = pair_up(panel, design.gates, folder.results, device=device)
    kept = not (design.masks or folder.files.overwrite) and masks_stand(folder.path, pairing.pairs)
    if not design.vlm.dry_run:
        folders = _folders(pairing.pairs, folder) if design.masks or kept else {}
        options = design.options | {"masks": design.masks or kept}
        check_study(folder.files, options, pairing.frames, pairing.pairs, folders)
    keep_seen(folder, pairing.pairs)
    if not design.vlm.dry_run:
        write_tables(folder.files, pairing.tables(folder.path))
    if pairing.table.empty and not pairing.failures:
        raise InputError(pairing.why_no_pair())
    visits = visits_of(
        pairing, design.gates, folder, headings_deg=design.headings_deg, columns=design.columns
    )
    labelled = label(visits, panel.name, design.analysis)
    log.extend(pairing.failures)
    run = Study(panel, design, vlm, pairing, labelled, log, kept_masks=kept)
    if design.masks:
        detector, run.calibration = calibrated(
            design.detector, vlm, folder.results, log, run.controls, design.encoding
        )
        run.design = replace(design, detector=detector)
    return run


def _folders(pairs: Sequence[Pair], folder: OutputFolder) -> dict[str, Path]:
    return folders_for((pair.id for pair in pairs), folder.path / PAIRS, ())


def _score(run: Study, folder: OutputFolder) -> None:
    vlm, design, visits = run.vlm, run.design, run.labelled.visits
    if vlm is None:
        return
    if design.ask_change or (design.masks and design.detector.semantic and vlm.compares_images):
        try:
            require_two_images(vlm)
        except RunStoppedError as error:
            run.log.stopped = str(error)
            vlm.limiter.stop(run.log.stopped)
    if design.scored:
        run.readings = readings.read_visits(visits, vlm, run.log)
        if run.log.stopped and not design.vlm.dry_run:
            scored = visits["picture"].isin(run.readings.scores.index).sum()
            if scored < scored_before(folder.path):
                stop_before_loss(folder.files, run.log.stopped)
    if design.noise_floor:
        run.rungs = study_rungs(visits, design.noise_floor, vlm, run.log)
    if design.ask_change:
        run.opinions = readings.ask_about(run.pairing.pairs, vlm, folder.results, run.log)


def _detect(run: Study, folder: OutputFolder) -> None:
    design, pairs, root = run.design, run.pairing.pairs, folder.path
    if run.kept_masks and not design.vlm.dry_run:
        _tabulate(run, folder, index.read_index(root)[index.FOUND])
        run.detector = (read_manifest(root) or {}).get("detector")
    if not design.masks:
        return
    runner = PairRunner(design.detector, run.vlm, folder.results, run.log)
    if design.vlm.dry_run:
        runner.rehearse(pairs, folder)
        return
    folders = _folders(pairs, folder)
    outcomes = runner.write(pairs, folders, folder, design.redetect)
    _tabulate(run, folder, index.tabulate(outcomes, folders, root))
    run.detector = runner.describe()


def _tabulate(run: Study, folder: OutputFolder, found: pd.DataFrame) -> None:
    rows = run.with_places(found)
    if run.opinions is not None:
        rows = rows.merge(run.opinions, on="id")
    run.changes = write_changes(folder.files, rows)


def _follow(run: Study, folder: OutputFolder) -> None:
    if run.changes is None or run.changes.empty:
        return
    if run.log.stopped or run.kept_masks:
        look = timelines.recalled(folder.results)
    else:
        look = timelines.second_looks(run.pairing.pairs, run.design.detector, folder)
    run.followed = timelines.follow_study(folder.path, look)


def _analyse(run: Study, folder: OutputFolder) -> None:
    if run.changes is not None:
        run.rates = verdict_rates(run.changes)
    elif run.opinions is not None:
        run.rates = verdict_rates(run.with_places(run.opinions))
    visits, design = run.labelled.visits, run.design
    known = validity_of(run.vlm) if run.vlm and run.readings else None
    if design.shares:
        device = design.detector.device
        run.readings = readings.with_shares(run.readings, visits, device, folder.results, run.log)
    if run.readings is None or run.readings.scores.empty:
        return
    table = readings.scores_table(visits, run.readings, folder.results, folder.path)
    scales = run.readings.scales
    scores = design.analysis.read(table, dimensions=list(scales), scales=scales)
    failing = known.failing if known else ()
    validity = known.note if known else None
    record = design.analysis.record(scores, rungs=run.rungs, failing=failing, validity=validity)
    evidence = readings.evidence_table(table, visits, run.readings)
    run.analysed = Analysed(table, evidence, record)
