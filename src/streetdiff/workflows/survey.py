"""`survey`: two passes along a route in, one short list of changes on the map out."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import SIDES, Side
from streetdiff.detect.langscd.config import reads_captions
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.drives import reading
from streetdiff.drives.lens import ASSUMED_HFOV_DEG
from streetdiff.drives.passes import Pass, on_one_plane
from streetdiff.drives.reading import Filmed, PassOptions
from streetdiff.engine.paths import without_folders
from streetdiff.engine.progress import notice, warn
from streetdiff.engine.running import EngineName
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.options import FIND, PREPARE, command
from streetdiff.panel.tables import TableSource
from streetdiff.places.pairwise import alignment, poses
from streetdiff.places.pairwise.sightings import Sighting, sightings
from streetdiff.places.pairwise.stations import COMPARED, REASONS, Station, coverage, stations
from streetdiff.places.pairwise.things import Thing, things
from streetdiff.publishing import survey as report
from streetdiff.publishing.page import write_page
from streetdiff.results import Result, RunLog
from streetdiff.runs import survey as stored
from streetdiff.runs import survey_changes, survey_files, survey_reruns
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, OutputFolder, output_folder
from streetdiff.runs.pairs import Compared
from streetdiff.runs.runner import NOT_REACHED, Outcome, PairRunner
from streetdiff.runs.survey_changes import ComparisonAt
from streetdiff.vlm.client import Vlm, estimate_of, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings

SPACING_M = 3.0
"""A sign at the kerb is then large enough to judge in about four frames."""
FRAMES = "frames"

Statuses: TypeAlias = dict[str, tuple[str, str]]
"""By a pair's id: `compared` or a key of REASONS, and the reason."""

_FAINT = "cannot_tell", "Something differs, but too faintly to be a change or to be ruled out."
_BUNDLED = Path(__file__).with_name("demo_drives")


@dataclass(frozen=True, kw_only=True)
class SurveyResult(Result):
    changes: pd.DataFrame
    """The rows of changes.csv, the likeliest first. Empty after a dry run."""
    coverage: pd.DataFrame
    """The properties of coverage.geojson."""
    report: Path | None
    """None after a dry run."""


@command(FIND)
def survey(
    old: TableSource,
    new: TableSource,
    *,
    out: str | os.PathLike[str],
    spacing_m: float = SPACING_M,
    hfov_deg: float | Sequence[float] | None = None,
    time_offset_s: float | Sequence[float] = 0.0,
    look_for: str | None = None,
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    day_first: bool | None = None,
    device: str | None = None,
    engine: EngineName = "local",
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> SurveyResult:
    """List each change between two passes along a route once, where the thing stands.

    The passes may differ in speed, lane, start and end, and may part and rejoin. A change is kept
    if several frames show it, or if no second frame could. With no positions, changes are listed by
    frame. A rerun resumes and keeps ids. A reviewed change stays as its reviewer saw it, but its
    position follows a corrected clock, track or lens.

    Args:
        old: The earlier pass: a video, a folder of photographs or a frames table, flat or 360°. A
            video's track is the GPX file of the same name beside it.
        new: The later pass.
        spacing_m (--spacing METRES): Between the frames that are compared.
        hfov_deg (--hfov DEGREES): Across the upright picture, where tags do not say. One value, or
            one for each pass. Without it 75° is assumed, and `position_error_m` is larger.
        time_offset_s (--time-offset SECONDS): Add to a video's clock to get its track's. One value,
            or one for each pass. A video with no start time starts with its track.
        detector: `default`, a folder written by `train`, a function, or DetectorSettings.
        vlm: The model that names each change: `local`, `none`, `PROVIDER:MODEL`, or VlmSettings.
        overwrite: Replace a survey of other passes, or files that streetdiff did not write.

    Returns:
        The changes and the coverage. `summary["compared_share"]` is the share that was compared of
        all the way that either pass went.

    Raises:
        InputError: A pass cannot be read, a track has no times or does not cover its video, the
            two routes never meet, or `out` holds a survey of other passes.

    Example:
        >>> result = streetdiff.survey("may.mp4", "june.mp4", out="survey", hfov_deg=80)
        >>> result.changes[["kind", "direction", "lat", "lon", "position_error_m"]]
    """
    settings = detector_settings(detector, look_for, device)
    given: dict[Side, TableSource] = {"before": old, "after": new}
    options = _options(spacing_m, hfov_deg, time_offset_s, day_first)
    opened = {side: reading.open_pass(given[side], options[side], encoding) for side in SIDES}
    sources, dry_run = list(opened.values()), as_settings(vlm).dry_run
    writes = [REPORT, *survey_files.FILES]
    with output_folder(
        out,
        stored.KIND,
        overwrite=overwrite,
        writes=writes,
        engine=engine,
        blur=Blur.of(blur, settings),
    ) as folder:
        log, root, store = RunLog(), folder.path, folder.results
        survey_reruns.check_passes(folder.files, sources)
        before, after = on_one_plane(
            *(reading.read_pass(opened[s], options[s], root / FRAMES, store, log) for s in SIDES)
        )
        cautions = _cautions(before, after)
        for caution in cautions:
            warn(caution)
        digests = tuple(tuple(f.picture.digest for f in one.frames) for one in (before, after))
        placings = tuple(survey_reruns.placing_of(opened[s], options[s]) for s in SIDES)
        earlier = survey_reruns.earlier_runs(
            folder.files, sources, (before, after), placings, digests
        )
        settings = folder.detector(settings)
        found = _stations(before, after, settings, folder, log)

        model = open_vlm(vlm, folder.replies, device=settings.device)
        lenient = settings.source == "default" and not (
            settings.alarm_threshold or settings.false_alarm_rate
        )
        candidate, sure = _thresholds(settings)
        asked = replace(settings, alarm_threshold=candidate) if lenient else settings
        runner = PairRunner(asked, model if _reads_words(settings) else None, store, log)
        both: dict[Side, Pass] = {"before": before, "after": after}
        done, comparison_at = (
            _rehearsed(runner, found, both) if dry_run else _written(runner, found, both, folder)
        )
        seen, outcomes = _sighted(_along_the_route(done, found, after), found, candidate, log)
        sure = sure if lenient else 0
        compared = {n for n, station in enumerate(found) if outcomes[station.id][0] == COMPARED}
        confirmed = things(seen, found, compared, sure)
        changes, pictures = survey_changes.changes_of(
            confirmed, after.plane, earlier, comparison_at, model if settings.names else None, log
        )
        if dry_run:
            return _estimate(model)

        cleared = _cleared(found, outcomes | _unsettled(seen, confirmed, sure))
        counts = {
            "old_frames": len(before.frames),
            "new_frames": len(after.frames),
            "pairs": len(outcomes),
            "sightings": len(seen),
            "unconfirmed_sightings": len(seen) - sum(len(one.sightings) for one in confirmed),
        }
        record = stored.Survey(
            old=before.name,
            new=after.name,
            digests=digests,
            videos=tuple(one.digest if isinstance(one, Filmed) else None for one in sources),
            placings=placings,
            changes=tuple(changes),
            earlier=earlier.missed_by(changes),
            spans=tuple(coverage(before, after, found, cleared)),
            counts=counts | runner.course.summary | {"vlm_calls": model.calls if model else 0},
            warnings=(
                *cautions,
                *([runner.calibration.finding] if runner.calibration else ()),
                *(model.warnings if model else ()),
            ),
            failures=log.failures,
            stopped=log.stopped,
        )
        survey_changes.keep_pictures(folder.files, pictures)
        survey_reruns.replace_survey(root, record, earlier)
        survey_changes.clear_pictures(folder.files, [*changes, *record.earlier])
        folder.describe(detector=runner.describe(), vlm=model and model.describe(), options=options)
        return republish(folder.files)


@command(PREPARE)
def demo_drives(*, out: str | os.PathLike[str] = "drives", overwrite: bool = False) -> Result:
    """Write two short rendered drives, with their tracks, to try `survey` on.

    They are old.mp4 and new.mp4, seen through a lens 80° across. Between them a sign was put up and
    a kiosk taken away. The second is in evening light, and both tracks are noisy.

    Args:
        out (DIR): The folder to write them to.
        overwrite: Replace other files of those names.

    Returns:
        The paths of the two videos, as `summary["old"]` and `summary["new"]`.

    Raises:
        InputError: The folder holds other files of those names.

    Example:
        >>> drives = streetdiff.demo_drives(out="drives").summary
        >>> streetdiff.survey(drives["old"], drives["new"], out="survey", hfov_deg=80)
    """
    copies = {Path(out, file.name): file.read_bytes() for file in sorted(_BUNDLED.iterdir())}
    files = Writer(Path(out), overwrite=overwrite)
    files.check(path for path in copies if not path.is_file() or path.read_bytes() != copies[path])
    for path, content in copies.items():
        files.write(path, content)
    old, new = Path(out, "old.mp4"), Path(out, "new.mp4")
    return Result(
        headline=f"Wrote two drives. Next: streetdiff survey {old} {new} --hfov 80 --out survey",
        summary={"old": old, "new": new},
    )


def republish(files: Writer) -> SurveyResult:
    """Write a survey's layers, summary and report from its findings and its review."""
    root = files.root
    review = stored.SurveyReview(root)
    survey_changes.publish_pictures(files, [*review.survey.changes, *review.survey.earlier])
    changes, spans = survey_files.write_files(files, review)
    write_page(files, report.page(files, review))
    return SurveyResult(
        headline=f"{report.finding(review)}\nReport: {root / REPORT}",
        summary=survey_files.summary_of(review),
        failures=review.survey.failures,
        stopped=review.survey.stopped,
        changes=changes,
        coverage=spans,
        report=root / REPORT,
    )


def _options(
    spacing_m: float,
    hfov_deg: float | Sequence[float] | None,
    time_offset_s: float | Sequence[float],
    day_first: bool | None,
) -> dict[Side, PassOptions]:
    if not 0.2 <= spacing_m <= 50:
        raise InputError(f"--spacing must be from 0.2 to 50 metres, not {spacing_m:g}.")
    lenses, offsets = _each(hfov_deg, "--hfov"), _each(time_offset_s, "--time-offset")
    for lens in lenses:
        if lens is not None and not (10 <= lens < 180 or lens == 360):
            raise InputError(f"--hfov must be from 10 to below 180 degrees, or 360, not {lens:g}.")
    # The old pass is taken twice as densely, so that each new frame has one nearly abreast of it.
    return {
        "before": PassOptions(spacing_m / 2, lenses[0], offsets[0] or 0.0, day_first),
        "after": PassOptions(spacing_m, lenses[1], offsets[1] or 0.0, day_first),
    }


def _each(given: float | Iterable[float] | None, flag: str) -> list[float | None]:
    values = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    if len(values) > 2 or not all(map(math.isfinite, values)):
        raise InputError(f"{flag} takes one number for both passes, or one for each.")
    return [values[0], values[-1]] if values else [None, None]


def _cautions(old: Pass, new: Pass) -> list[str]:
    cautions = [*old.warnings, *new.warnings]
    if new.plane is None:
        cautions.append(
            "Neither pass has positions. They are aligned by appearance, and changes are listed "
            "by frame."
        )
    elif not all(frame.lens_known for one in (old, new) for frame in one.frames):
        cautions.append(
            f"The lens is unknown, so {ASSUMED_HFOV_DEG:g}° across is assumed. --hfov "
            "places changes better."
        )
    return cautions


def _stations(
    old: Pass, new: Pass, settings: DetectorSettings, folder: OutputFolder, log: RunLog
) -> list[Station]:
    alignment.require_meeting(old, new)
    stretches = alignment.align(old, new, folder.results, settings)
    found = stations(old, new, poses.locate(old, new, stretches, folder.results, log))
    if not (found or log.causes or (old.placed.any() and new.placed.any())):
        raise InputError(
            f"The two routes never meet: no stretch of {new.name} looks like one of {old.name}. "
            "Passes in opposite directions can be compared only if one is 360°."
        )
    return found


def _thresholds(settings: DetectorSettings) -> tuple[float, float]:
    """For the default detector: the pair's confidence from which it is not `unchanged`, so that
    other views may confirm its sightings; and the object's confidence that makes it `changed`."""
    if settings.source != "default":
        return 0.0, 0.0
    from streetdiff.detect.default.score import Score  # It loads torch.

    score = Score.load(settings.score)
    return score.unchanged_below, score.sure_from


def _reads_words(settings: DetectorSettings) -> bool:
    """Whether each pair needs the VLM. Otherwise it is asked only about confirmed changes."""
    return bool(settings.phrases or settings.semantic or reads_captions(settings))


def _written(
    runner: PairRunner, found: Sequence[Station], both: Mapping[Side, Pass], folder: OutputFolder
) -> tuple[Iterator[Outcome], ComparisonAt]:
    pairs = [look.pair(both) for station in found for look in station.looks]
    addresses: dict[str, str | None] = {}

    def outcomes() -> Iterator[Outcome]:
        for outcome in runner.outcomes(pairs, folder):
            addresses[outcome.pair.id] = outcome.address
            yield outcome

    def comparison_at(look: Station) -> Comparison:
        if (stored := Compared.at(addresses.get(look.id), folder.comparisons)) is None:
            raise ItemError(NOT_REACHED)
        return stored.comparison

    return outcomes(), comparison_at


def _rehearsed(
    runner: PairRunner, found: Sequence[Station], both: Mapping[Side, Pass]
) -> tuple[Iterator[Outcome], ComparisonAt]:
    """As `_written`, for a dry run, which leaves the folder's pairs as they are."""

    def outcomes() -> Iterator[Outcome]:
        for look in runner.log.each([look for one in found for look in one.looks], "Comparing"):
            done = Outcome(look.pair(both), None)
            with runner.log.noting(look.id):
                done = runner.alone(done.pair)
            yield done

    def comparison_at(look: Station) -> Comparison:
        if (comparison := runner.alone(look.pair(both)).comparison) is None:
            raise ItemError(NOT_REACHED)
        return comparison

    return outcomes(), comparison_at


def _sighted(
    outcomes: Iterable[Outcome], found: Sequence[Station], candidate: float, log: RunLog
) -> tuple[list[Sighting], Statuses]:
    """The sightings, and each pair's status. Masks are not kept in memory."""
    looks = {look.id: (n, look) for n, station in enumerate(found) for look in station.looks}
    statuses, seen = dict.fromkeys(looks, ("failed", REASONS["failed"])), list[Sighting]()
    for done in outcomes:
        name, comparison = done.pair.id, done.comparison
        if comparison is None:
            continue
        with log.noting(name):
            seen += sightings(*looks[name], comparison)
            # A closer look is an extra. It counts against its frame only if it doubts what it saw.
            whole = looks[name][1].view is None
            views = (
                one
                for one in comparison.detections
                if whole or (one.score and one.score >= candidate)
            )
            obstacle = next((without_folders(one.obstacle) for one in views if one.obstacle), "")
            statuses[name] = "cannot_tell" if obstacle else COMPARED, obstacle
    return seen, statuses


def _unsettled(seen: Sequence[Sighting], confirmed: Sequence[Thing], sure: float) -> Statuses:
    """The pairs with only faint, unconfirmed sightings: `cannot_tell` at the usual threshold."""
    settled = {one.station.id for thing in confirmed for one in thing.sightings}
    settled |= {one.station.id for one in seen if one.found.confidence >= sure}
    return {one.station.id: _FAINT for one in seen if one.station.id not in settled}


def _cleared(found: Sequence[Station], statuses: Statuses) -> Statuses:
    """A station counts as compared only if each look at it does."""
    every = ((one.id, [statuses[look.id] for look in one.looks]) for one in found)
    return {name: min(own, key=lambda status: status[0] == COMPARED) for name, own in every}


def _along_the_route(
    outcomes: Iterable[Outcome], found: Sequence[Station], new: Pass
) -> Iterator[Outcome]:
    """Says at each tenth of the way how far the comparison has come."""
    steps_m = np.gradient(new.along_m) if len(new.frames) > 1 else [new.spacing_m]
    lengths_m = {station.id: steps_m[station.after.index] for station in found}
    total_m, done_m, number = sum(lengths_m.values()), 0.0, 0
    for outcome in outcomes:
        yield outcome
        if outcome.pair.id not in lengths_m:
            continue
        done_m, number = done_m + lengths_m[outcome.pair.id], number + 1
        if number % max(len(found) // 10, 5) == 0 or number == len(found):
            at = (
                f"{done_m:,.0f} of {total_m:,.0f} m"
                if new.placed.any()
                else f"{number:,} of {len(found):,} frames"
            )
            notice(f"Along the route: {at}.")


def _estimate(vlm: Vlm | None) -> SurveyResult:
    estimate = estimate_of(vlm)
    return SurveyResult(
        headline=estimate.headline,
        summary=estimate.summary,
        changes=pd.DataFrame(),
        coverage=pd.DataFrame(),
        report=None,
    )
