"""`study`: masks and scores for a panel of repeat photographs, set against their noise."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.audits.noise import study_rungs
from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.paths import route
from streetdiff.engine.progress import warn
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.options import EFFECT, FIND, command
from streetdiff.panel.gates import Gates
from streetdiff.panel.layers import LayerSource
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import TableSource
from streetdiff.panel.transitions import Role
from streetdiff.places.pairing import By, Pairing, PanelInput, pair_up, read_panel
from streetdiff.publishing.listings import write_tables
from streetdiff.publishing.pair_files import check_folders
from streetdiff.publishing.pairs import CHANGES
from streetdiff.publishing.study import draw
from streetdiff.results import Result, RunLog
from streetdiff.runs import readings
from streetdiff.runs.analysis import AnalysisRecord, AnalysisSettings
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import (
    PAIRS,
    REPORT,
    SUMMARY,
    OutputFolder,
    output_folder,
    read_manifest,
    writer_of,
)
from streetdiff.runs.pairs import REVIEWED, Decisions, PairResults, PairsRecord, with_places
from streetdiff.runs.readings import Readings
from streetdiff.runs.runner import (
    PairRunner,
    course_of,
    described_vlm,
    folders_for,
    keep_copy,
    lost_pairs,
    permit_loss,
    photograph_digests,
    photographs_in,
    stop_before_loss,
)
from streetdiff.runs.sample import read_own_columns
from streetdiff.runs.study import (
    DEFAULT_HEADINGS_DEG,
    Design,
    Labelled,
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
from streetdiff.wording import count, listed

_WRITES = (REPORT, SUMMARY, CHANGES, "pairs.csv", "rejected.csv", "funnel.csv", "methods.md")
_PARTS = {
    "masks": "masks",
    "scores": "scores",
    "shares": "--shares",
    "ask_change": "--ask-change",
    "noise_floor": "--noise-floor",
    "treated": "--treated",
    "by": "--by",
    "areas": "--areas",
}
"""The options that add results to a study, as a message calls them."""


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
            copies[f"panel/{file.name}"] = keep_copy(folder, content)
        return _run(read_panel(folder.path / "panel" / "frames.csv"), design, folder, copies)


def _run(
    panel: PanelInput, design: Design, folder: OutputFolder, copies: Mapping[str, str] = {}
) -> StudyResult:
    design = replace(design, detector=folder.detector(design.detector))
    run = _Run(panel, design, folder)
    run.pair(photograph_digests(panel.frames["path"].dropna(), folder, run.log, run.used_before()))
    if design.vlm.dry_run:
        return run.plan()
    run.score()
    run.detect()
    record = replace(run.record(), copies=copies)
    folder.describe(
        detector=run.described_detector(),
        vlm=described_vlm(run.vlm, folder.path, kept=record.kept_masks),
        instrument=record.analysis and record.analysis.scores.instrument,
        options=record.options,
    )
    folder.keep(record)
    drawn = draw(folder)
    lines = [*drawn.findings[:4], *(f"Note: {text}" for text in drawn.told)]
    return StudyResult(
        headline="\n".join([*lines, f"Report: {folder.path / REPORT}"]),
        summary=drawn.summary,
        failures=record.course.failures,
        stopped=record.course.stopped,
        changes=drawn.pairs.changes if drawn.pairs else None,
        scores=record.scores,
        tables=drawn.tables,
        report=folder.path / REPORT,
    )


class _Run:
    """The steps of a study, and what each has found. None marks a step that it does not take."""

    pairing: Pairing
    labelled: Labelled
    places: pd.DataFrame
    """The pairing's table, with each pair's role."""

    def __init__(self, panel: PanelInput, design: Design, folder: OutputFolder) -> None:
        self.panel, self.design, self.folder, self.log = panel, design, folder, RunLog()
        self.earlier = folder.earlier(StudyRecord)
        self.earlier_pairs = self.earlier.pairs if self.earlier else None
        self.vlm: Vlm | None = open_vlm(design.vlm, folder.replies, device=design.detector.device)
        self.runner: PairRunner | None = None
        self.pairs: PairsRecord | None = None
        self.readings: Readings | None = None
        self.rungs: Sequence[Rung] = ()
        self.opinions: pd.DataFrame | None = None

    def pair(self, digests: Mapping[str, str]) -> None:
        """All that can refuse the input comes here, before the first paid call."""
        design, folder = self.design, self.folder
        pairing = pair_up(
            self.panel, design.gates, folder.results, device=design.detector.device, digests=digests
        )
        self.pairing = pairing
        if not (design.masks or folder.files.overwrite) and self._earlier_masks_stand():
            self.pairs = self.earlier_pairs
        if not design.vlm.dry_run:
            self._refuse_losses()
        if pairing.table.empty and not pairing.failures:
            if not (design.vlm.dry_run or self.earlier):  # They say why each row was set aside.
                write_tables(folder.files, pairing.tables(folder.path))
            raise InputError(pairing.why_no_pair())
        visits = visits_of(
            pairing, design.gates, folder, headings_deg=design.headings_deg, columns=design.columns
        )
        self.labelled = label(visits, self.panel.name, design.analysis)
        self.places = places = self.labelled.with_roles(pairing.table)
        self.log.extend(pairing.failures)
        if design.masks:
            quiet = set(places["id"][places["role"] == Role.CONTROL]) if "role" in places else ()
            self.runner = PairRunner(
                design.detector,
                self.vlm,
                folder.results,
                self.log,
                controls=[pair for pair in pairing.pairs if pair.id in quiet],
                encoding=design.encoding,
            )

    def plan(self) -> StudyResult:
        """What a VLM would be asked."""
        self._ask()
        if self.runner:
            self.runner.rehearse(self.pairing.pairs, self.folder)
        plan = estimate_of(self.vlm)
        return StudyResult(headline=plan.headline, summary=plan.summary, failures=self.log.failures)

    def score(self) -> None:
        self._ask()
        visits, then = self.labelled.visits, self.earlier.analysis if self.earlier else None
        if self.log.stopped and self.readings and then:
            asked = [name for name in then.scores.dimensions if name not in readings.SHARES]
            had = len(then.rows[asked].dropna(how="all"))
            if visits["picture"].isin(self.readings.scores.index).sum() < had:
                stop_before_loss(self.folder.files, self.log.stopped)
        if self.design.shares:
            device, store = self.design.detector.device, self.folder.results
            self.readings = readings.with_shares(self.readings, visits, device, store, self.log)

    def detect(self) -> None:
        pairs, folder = self.pairing.pairs, self.folder
        if self.runner:
            folders, again = self._folders(), self.design.redetect
            self.pairs = self.runner.record(pairs, folders, folder, self.earlier_pairs, again)
        if self.pairs is None:
            return
        self.pairs = self._grouped(self.pairs.at(self.places))
        if self.opinions is not None:
            self.pairs = replace(self.pairs, rows=self.pairs.rows.merge(self.opinions, on="id"))
        if self.runner and not self.log.stopped:
            results = PairResults(folder.path, self.pairs)
            take_second_looks(results, pairs, self.runner.settings, folder)

    def record(self) -> StudyRecord:
        panel, pairing, root = self.panel, self.pairing, self.folder.path
        analysis, evidence = self._scores()
        seen = self.labelled.visits.dropna(subset="picture")
        counts = {
            "frames": len(seen),
            "standpoints": seen["standpoint"].nunique(),
            "pairs": len(pairing.table),
        }
        if analysis is None:
            steps = self.labelled.steps
            for role in (Role.CONTROL, Role.CHANGE):
                counts[f"{role}_transitions"] = (
                    0 if steps is None else (steps["role"] == role).sum()
                )
        judged = self.pairs.rows if self.pairs else None
        if judged is None and self.opinions is not None:
            judged = with_places(self.opinions, self.places)
        return StudyRecord(
            name=None if panel.kind == "two folders" else Path(panel.name).name,
            options=self.design.options | {"masks": self.pairs is not None, "pair_by": panel.by},
            course=course_of(self.log, self.vlm, self.runner.calibration if self.runner else None),
            rows=len(pairing.frames),
            counts=counts,
            pairing=pairing.tables(root),
            views=fixed_views(root),
            pairs=self.pairs,
            opinions=self.opinions,
            verdict_rates=None if judged is None else verdict_rates(judged),
            analysis=analysis,
            evidence=evidence,
            label_notes=self.labelled.notes,
            why_no_pair=pairing.why_no_pair() if pairing.table.empty else None,
            dated=pairing.dated,
            kept_masks=self.pairs is not None and self.runner is None,
        )

    def described_detector(self) -> Any:
        if self.runner:
            return self.runner.describe()
        return self.pairs and (read_manifest(self.folder.path) or {}).get("detector")

    def used_before(self) -> set[str]:
        """The photographs that have results in the earlier record, by their routes."""
        return photographs_in(self.earlier_pairs) | set(self._scored_before()["path"])

    def _ask(self) -> None:
        vlm, design, visits, log = self.vlm, self.design, self.labelled.visits, self.log
        if vlm is None:
            return
        if design.ask_change or (design.masks and design.detector.semantic and vlm.compares_images):
            try:
                require_two_images(vlm)
            except RunStoppedError as error:
                log.stopped = str(error)
                vlm.limiter.stop(log.stopped)
        if design.scored:
            self.readings = readings.read_visits(visits, vlm, log)
        if design.noise_floor:
            self.rungs = study_rungs(visits, design.noise_floor, vlm, log)
        if design.ask_change:
            self.opinions = readings.ask_about(self.pairing.pairs, vlm, self.folder.results, log)

    def _scores(self) -> tuple[AnalysisRecord | None, pd.DataFrame | None]:
        """With the evidence for them."""
        read, visits, settings = self.readings, self.labelled.visits, self.design.analysis
        if read is None or read.scores.empty:
            return None, None
        table = readings.scores_table(visits, read, self.folder.results, self.folder.path)
        known = validity_of(self.vlm) if self.vlm and self.design.scored else None
        analysis = settings.record(
            settings.read(table, dimensions=list(read.scales), scales=read.scales),
            rungs=self.rungs,
            failing=known.failing if known else (),
            validity=known.note if known else None,
        )
        if settings.covariates:  # Measured ones may yet be refused: before the record is replaced.
            _ = analysis.analysis
        return analysis, readings.evidence_table(table, visits, read)

    def _grouped(self, pairs: PairsRecord) -> PairsRecord:
        """A pair takes the first value that its standpoint has in each of the table's columns."""
        columns, settings = self.design.own_columns, self.design.analysis
        if columns is not None:
            first = columns.groupby(self.pairing.frames["standpoint"].rename(None)).first()
            columns = first.reindex(pairs.rows["standpoint"]).set_axis(pairs.rows.index)
        return replace(pairs, columns=columns, by=settings.by, areas=settings.neighbourhoods)

    def _folders(self) -> dict[str, str]:
        return folders_for(self.pairing.table["id"], PAIRS, (), self.earlier_pairs)

    def _scored_before(self) -> pd.DataFrame:
        rows = self.earlier.scores if self.earlier else None
        known = pd.DataFrame() if rows is None else rows
        return known.reindex(columns=["standpoint", "date", "path", "image"]).dropna()

    def _earlier_masks_stand(self) -> bool:
        """Whether each pair of an earlier run is among this one's, with the same photographs."""
        if self.earlier_pairs is None:
            return False
        now, then = {pair.id: pair for pair in self.pairing.pairs}, self.earlier_pairs
        for row in then.rows[["id", *SIDES]].join(then.sources).to_dict("records"):
            if row["id"] not in now:
                return False
            for side in SIDES:
                picture, digest = getattr(now[row["id"]], side).picture, row[f"{side}_digest"]
                if route(picture.path, self.folder.path) != row[side]:
                    return False
                with suppress(ItemError):
                    if pd.notna(digest) and digest != picture.digest:
                        return False
        return True

    def _refuse_losses(self) -> None:
        """Refuse to drop a part of the study, a pair or a scored visit.

        A visit that is added between two others replaces their pair, and that is no loss.
        """
        files, root, frames = self.folder.files, self.folder.path, self.pairing.frames
        pairs, earlier = self.pairing.pairs, self.earlier_pairs
        masks = self.design.masks or self.pairs is not None
        then, now = (
            self.earlier.options if self.earlier else {},
            self.design.options | {"masks": masks},
        )
        if parts := [text for name, text in _PARTS.items() if then.get(name) and not now[name]]:
            files.permit(
                f"{root} holds a study with {listed(parts)}, which this run would drop. With the "
                "earlier options, a rerun repeats no work."
            )
        folders = self._folders() if masks else {}
        check_folders(files, folders, earlier)
        if read_manifest(root / REVIEWED):
            writer_of(root / REVIEWED, overwrite=files.overwrite).check_edits()
        present = frames.dropna(subset="path")
        given = {route(path, root) for path in present["path"]}
        lost = lost_pairs(earlier, pairs, folders, self.folder)
        compared = earlier.rows["common_view"].notna().sum() if earlier else 0
        if not (photographs_in(earlier) <= given and len(pairs) >= compared):
            permit_loss(files, lost, "pair")
        elif reviewed := [name for name in Decisions(root).log.by_subject() if name in lost]:
            warn(
                f"New visits take the place of {count(len(reviewed), 'reviewed pair')} "
                f"({listed(reviewed, limit=4)}). The decisions are kept, but apply to no new pair."
            )
        visits = set(zip(present["standpoint"], present["date"], strict=True))
        unscored = {
            path: Path(path).name
            for standpoint, date, path, _ in self._scored_before().itertuples(index=False)
            if path not in given and (standpoint, date) not in visits
        }
        permit_loss(files, list(unscored.values()), "scored photograph")
