"""`study`: masks and scores for a panel of repeat photographs, set against their noise."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import pandas as pd

from streetdiff.audits.noise import study_rungs
from streetdiff.detect.explain import asks_vlm
from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.options import EFFECT, FIND, command
from streetdiff.panel.gates import Gates
from streetdiff.panel.layers import LayerSource
from streetdiff.panel.tables import TableSource
from streetdiff.panel.transitions import Role
from streetdiff.places.pairing import By, Pairing, PanelInput, pair_up, read_panel
from streetdiff.publishing.listings import write_tables
from streetdiff.publishing.pair_files import check_folders
from streetdiff.publishing.pairs import CHANGES
from streetdiff.publishing.study import DrawnStudy, draw
from streetdiff.results import Result, RunLog
from streetdiff.runs import readings
from streetdiff.runs.analysis import AnalysisRecord, AnalysisSettings
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import (
    ENCODINGS,
    PAIRS,
    REPORT,
    SUMMARY,
    OutputFolder,
    output_folder,
)
from streetdiff.runs.pairs import Course, PairResults, PairsRecord, with_places
from streetdiff.runs.readings import Readings
from streetdiff.runs.reruns import folders_for
from streetdiff.runs.runner import PairRunner, described_vlm
from streetdiff.runs.sample import read_own_columns
from streetdiff.runs.study import (
    DEFAULT_HEADINGS_DEG,
    Design,
    EarlierStudy,
    StudyRecord,
    fixed_views,
    label,
    read_columns,
    verdict_rates,
    visits_of,
)
from streetdiff.runs.timelines import take_second_looks
from streetdiff.stats.noise import Rung
from streetdiff.vlm.change import require_two_images
from streetdiff.vlm.client import Vlm, estimate_of, open_vlm
from streetdiff.vlm.perception import validity_of
from streetdiff.vlm.settings import VlmLike, as_settings

_WRITES = (REPORT, SUMMARY, CHANGES, "pairs.csv", "rejected.csv", "funnel.csv", "methods.md")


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
    ring_m: float = 0,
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
        by (COLUMN): Groups of standpoints, such as districts, each of which gets its own share of
            changed pairs and its own analysis of scores.
        areas (LAYER): Polygons, such as neighbourhoods, to map in place of hexagons. The shares of
            changed pairs then go by these.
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
        ring_m=ring_m,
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
        own_columns=_own_columns(panel, given, encoding),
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
        return _run(given, design, folder)


def _own_columns(
    source: TableSource, panel: PanelInput, encoding: str | None
) -> pd.DataFrame | None:
    if panel.kind != "table":
        return None
    return read_own_columns(source if isinstance(source, pd.DataFrame) else panel.name, encoding)


_BUNDLED = Path(__file__).with_name("demo_panel")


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
        copies = {}
        for file in sorted(_BUNDLED.iterdir()):
            folder.files.write(folder.path / "panel" / file.name, content := file.read_bytes())
            copies[f"panel/{file.name}"] = folder.keep_copy(content)
        return _run(read_panel(folder.path / "panel" / "frames.csv"), design, folder, copies)


def _run(
    panel: PanelInput, design: Design, folder: OutputFolder, copies: Mapping[str, str] = {}
) -> StudyResult:
    design, log = replace(design, detector=folder.detector(design.detector)), RunLog()
    earlier, device = EarlierStudy(folder), design.detector.device
    vlm = open_vlm(design.vlm, folder.replies, device=device)

    # All that can refuse the input comes before the first paid call.
    digests = earlier.digests(panel.frames["path"].dropna(), log, set(earlier.scored["path"]))
    pairing = pair_up(panel, design.gates, folder.results, device=device, digests=digests)
    keeps_masks = not (design.masks or folder.files.overwrite) and earlier.are_among(pairing.pairs)
    options = design.options | {"masks": design.masks or keeps_masks, "pair_by": panel.by}
    folders = folders_for(pairing.table["id"], PAIRS, earlier.folders) if options["masks"] else {}
    check_folders(earlier, folders)
    earlier.permit_study(options, pairing, folders)
    if pairing.table.empty and not pairing.failures:
        if not earlier.study:  # They say why each row was set aside.
            write_tables(folder.files, pairing.tables(folder.path))
        raise InputError(pairing.why_no_pair())
    labelled = label(visits_of(pairing, design, folder), panel.name, design.analysis)
    visits, places = labelled.visits, labelled.with_roles(pairing.table)
    log.extend(pairing.failures)
    runner = _runner(design, pairing, places, vlm, folder, log) if design.masks else None

    read, rungs, opinions = _ask(vlm, design, visits, pairing, folder, log)
    if design.vlm.dry_run:
        if runner:
            runner.rehearse(pairing.pairs, folder)
        plan = estimate_of(vlm)
        return StudyResult(headline=plan.headline, summary=plan.summary, failures=log.failures)
    if log.stopped and read and earlier.has_more_than(read, visits):
        earlier.permit_stop(log.stopped)
    if design.shares:
        read = readings.with_shares(read, visits, device, folder.results, log)

    pairs = earlier.pairs if keeps_masks else None
    if runner:
        if vlm and not asks_vlm(design.detector, design.vlm):
            vlm.unload()
        pairs = runner.record(pairing.pairs, folders, earlier, design.redetect)
    if pairs:
        pairs = _described(pairs.at(places), design, pairing, opinions)
    if pairs and runner and not log.stopped:
        take_second_looks(PairResults(folder.path, pairs), pairing.pairs, runner.settings, folder)

    analysis, evidence = _analysis(read, rungs, visits, design, vlm, folder)
    judged = pairs.rows if pairs else None if opinions is None else with_places(opinions, places)
    record = StudyRecord(
        name=None if panel.kind == "two folders" else Path(panel.name).name,
        options=options,
        course=Course.of(log, vlm, runner.calibration if runner else None),
        rows=len(pairing.frames),
        counts=labelled.counts(len(pairing.table), with_steps=analysis is None),
        pairing=pairing.tables(folder.path),
        views=fixed_views(folder.path),
        pairs=pairs,
        opinions=opinions,
        verdict_rates=None if judged is None else verdict_rates(judged),
        analysis=analysis,
        evidence=evidence,
        copies=copies,
        label_notes=labelled.notes,
        why_no_pair=pairing.why_no_pair() if pairing.table.empty else None,
        dated=pairing.dated,
        kept_masks=keeps_masks,
    )
    folder.describe(
        detector=runner.describe() if runner else pairs and folder.manifest.get("detector"),
        vlm=described_vlm(vlm, folder, kept=keeps_masks),
        instrument=analysis and analysis.scores.instrument,
        options=options,
    )
    folder.keep(record)
    return _result(draw(folder), record, folder.path)


def _runner(
    design: Design,
    pairing: Pairing,
    places: pd.DataFrame,
    vlm: Vlm | None,
    folder: OutputFolder,
    log: RunLog,
) -> PairRunner:
    quiet = set(places["id"][places["role"] == Role.CONTROL]) if "role" in places else ()
    controls = [pair for pair in pairing.pairs if pair.id in quiet]
    return PairRunner(
        design.detector,
        vlm,
        folder.results,
        log,
        controls=controls,
        encoding=design.encoding,
        keep_in=folder.path / ENCODINGS,
    )


def _ask(
    vlm: Vlm | None,
    design: Design,
    visits: pd.DataFrame,
    pairing: Pairing,
    folder: OutputFolder,
    log: RunLog,
) -> tuple[Readings | None, Sequence[Rung], pd.DataFrame | None]:
    """The VLM's scores, its own noise and its verdicts on the pairs, where the design has them."""
    if vlm is None:
        return None, (), None
    if design.ask_change or (design.masks and design.detector.semantic and vlm.compares_images):
        try:
            require_two_images(vlm)
        except RunStoppedError as error:
            log.stopped = str(error)
            vlm.limiter.stop(log.stopped)
    return (
        readings.read_visits(visits, vlm, log) if design.scored else None,
        study_rungs(visits, design.noise_floor, vlm, log) if design.noise_floor else (),
        readings.ask_about(pairing.pairs, vlm, folder.results, log) if design.ask_change else None,
    )


def _described(
    pairs: PairsRecord, design: Design, pairing: Pairing, opinions: pd.DataFrame | None
) -> PairsRecord:
    """With the VLM's verdicts, and the first value that each standpoint has in each column."""
    rows = pairs.rows if opinions is None else pairs.rows.merge(opinions, on="id")
    columns, settings = design.own_columns, design.analysis
    if columns is not None:
        first = columns.groupby(pairing.frames["standpoint"].rename(None)).first()
        columns = first.reindex(rows["standpoint"]).set_axis(rows.index)
    return replace(pairs, rows=rows, columns=columns, by=settings.by, areas=settings.neighbourhoods)


def _analysis(
    read: Readings | None,
    rungs: Sequence[Rung],
    visits: pd.DataFrame,
    design: Design,
    vlm: Vlm | None,
    folder: OutputFolder,
) -> tuple[AnalysisRecord | None, pd.DataFrame | None]:
    """The analysis of the scores, and the model's evidence for them."""
    if read is None or read.scores.empty:
        return None, None
    table = readings.scores_table(visits, read, folder.results, folder.path)
    settings, known = design.analysis, validity_of(vlm) if vlm and design.scored else None
    analysis = settings.record(
        settings.read(table, dimensions=list(read.scales), scales=read.scales),
        rungs=rungs,
        failing=known.failing if known else (),
        validity=known.note if known else None,
    )
    if settings.covariates:  # Measured ones may yet be refused: before the record is replaced.
        _ = analysis.analysis
    return analysis, readings.evidence_table(table, visits, read)


def _result(drawn: DrawnStudy, record: StudyRecord, root: Path) -> StudyResult:
    lines = [*drawn.findings[:4], *(f"Note: {text}" for text in drawn.told)]
    return StudyResult(
        headline="\n".join([*lines, f"Report: {root / REPORT}"]),
        summary=drawn.summary,
        failures=record.course.failures,
        stopped=record.course.stopped,
        changes=drawn.pairs.changes if drawn.pairs else None,
        scores=record.scores,
        tables=drawn.tables,
        report=root / REPORT,
    )
