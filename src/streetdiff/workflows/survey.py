"""`survey`: two passes along a route in, one short list of changes on the map out."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from streetdiff.detect.detection import SIDES, Side
from streetdiff.detect.langscd.config import reads_captions
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import notice, warn
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.panel.encodings import reads_tables
from streetdiff.panel.tables import TableSource
from streetdiff.places.routes import alignment, passes, poses
from streetdiff.places.routes.passes import Pass, PassOptions
from streetdiff.places.routes.sightings import Sighting, sightings
from streetdiff.places.routes.stations import COMPARED, REASONS, Station, coverage, stations
from streetdiff.places.routes.things import things
from streetdiff.report import survey as report
from streetdiff.report.page import write_page
from streetdiff.results import Result, RunLog
from streetdiff.runs import survey as stored
from streetdiff.runs import survey_changes, survey_files
from streetdiff.runs.folder import PAIRS, REPORT, OutputFolder, output_folder
from streetdiff.runs.index import Outcome
from streetdiff.runs.runner import PairRunner
from streetdiff.vlm.client import Estimate, Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings

SPACING_M = 3.0
"""A sign at the kerb is then large enough to judge in about four frames."""
FRAMES = "frames"
CANDIDATE_THRESHOLD, SURE_THRESHOLD = 0.27, 0.5
"""For the default detector. From the first, a sighting is a candidate for other views to confirm:
distant views of the development street's changes scored about 0.3. The second is its own threshold.
"""

_BUNDLED = Path(__file__).with_name("demo_drives")


@dataclass(frozen=True, kw_only=True)
class SurveyResult(Result):
    changes: pd.DataFrame
    """The rows of changes.csv, the likeliest first. Empty after a dry run."""
    coverage: pd.DataFrame
    """The properties of coverage.geojson."""
    report: Path | None
    """None after a dry run."""


@reads_tables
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
) -> SurveyResult:
    """List each change between two passes along a route once, where the thing stands.

    The passes may differ in speed, lane, start and end, and may part and rejoin. A change is kept
    if several frames show it, or if no second frame could. With no positions, changes are listed by
    frame. A rerun resumes, and keeps ids and review decisions.

    Args:
        old, new: Each a video, a folder of photographs or a frames table, flat or 360°. A video's
            track is the GPX file of the same name beside it.
        out: The folder for changes.geojson, changes.csv, coverage.geojson and report.html.
        spacing_m: Metres between the frames that are compared.
        hfov_deg: Degrees across the upright picture, where tags do not say. One value, or one for
            each pass. Without it 75° is assumed, and `position_error_m` is larger.
        time_offset_s: Seconds to add to a video's clock to get its track's. One value, or one for
            each pass. A video with no start time starts with its track.
        look_for: Phrases, separated by commas. Only the changes that they describe are kept.
        detector: `default`, a folder written by `train`, a function, or DetectorSettings.
        vlm: The model that names each change: `local`, `none`, `PROVIDER:MODEL`, or VlmSettings.
        day_first: How to read a date such as 03/04/2019 in a frames table.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        engine: `ray` spreads the work over this machine's cores, or over a Ray cluster.
        encoding: Of a table that is not Unicode, such as `cp1251`.

    Returns:
        The changes and the coverage. `summary["compared_share"]` is the share that was compared of
        all the way that either pass went.

    Raises:
        InputError: A pass cannot be read, a track has no times or does not cover its video, or the
            two routes never meet.

    Example:
        >>> result = streetdiff.survey("may.mp4", "june.mp4", out="survey", hfov_deg=80)
        >>> result.changes[["kind", "direction", "lat", "lon", "position_error_m"]]
    """
    settings = detector_settings(detector, look_for, device)
    sources: dict[Side, TableSource] = {"before": old, "after": new}
    options = _options(spacing_m, hfov_deg, time_offset_s, day_first)
    for side in SIDES:
        passes.check_pass(sources[side], options[side])
    with output_folder(out, stored.KIND, engine=engine) as folder:
        log, root, store = RunLog(), folder.path, folder.results
        before, after = passes.on_one_plane(
            *(passes.read_pass(sources[s], options[s], root / FRAMES, store, log) for s in SIDES)
        )
        cautions = _cautions(before, after)
        for caution in cautions:
            warn(caution)
        digests = tuple(tuple(f.picture.digest for f in one.frames) for one in (before, after))
        earlier = stored.earlier_changes(root, digests)
        found = _stations(before, after, settings, folder, log)

        model = open_vlm(vlm, folder.replies, device=settings.device)
        lenient = settings.source == "default" and not (
            settings.alarm_threshold or settings.false_alarm_rate
        )
        asked = replace(settings, alarm_threshold=CANDIDATE_THRESHOLD) if lenient else settings
        runner = PairRunner(asked, model if _reads_words(settings) else None, store, log)
        seen, outcomes = _compare(runner, found, {"before": before, "after": after}, folder)
        compared = {n for n, station in enumerate(found) if outcomes[station.id][0] == COMPARED}
        confirmed = things(seen, found, compared, SURE_THRESHOLD if lenient else 0)
        namer = model if settings.names else None
        changes = survey_changes.write_changes(root, confirmed, after.plane, earlier, namer, log)
        if as_settings(vlm).dry_run:
            return _estimate(model)

        ids = {change.id for change in changes}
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
            changes=tuple(changes),
            earlier=tuple(change for change in earlier if change.id not in ids),
            spans=tuple(coverage(before, after, found, outcomes)),
            counts=counts | runner.summary | {"vlm_calls": model.calls if model else 0},
            warnings=(*cautions, *runner.findings, *(model.warnings if model else ())),
            failures=log.failures,
            stopped=log.stopped,
        )
        stored.write_survey(root, record)
        survey_changes.clear_pictures(root, [*changes, *earlier])
        folder.describe(detector=runner.describe(), vlm=model and model.describe(), options=options)
        return republish(root)


def demo_drives(*, out: str | os.PathLike[str] = "drives") -> Result:
    """Write two short drives to try `survey` on: old.mp4 and new.mp4, each with its GPX track.

    They are rendered, through a lens 80° across. Between them a sign was put up and a kiosk taken
    away. The second is in evening light, and both tracks are noisy.

    Args:
        out: The folder to write them to.

    Returns:
        The paths of the two videos, as `summary["old"]` and `summary["new"]`.

    Raises:
        InputError: The folder holds other files of those names.

    Example:
        >>> drives = streetdiff.demo_drives(out="drives").summary
        >>> streetdiff.survey(drives["old"], drives["new"], out="survey", hfov_deg=80)
    """
    copies = {Path(out, file.name): file.read_bytes() for file in sorted(_BUNDLED.iterdir())}
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists. Choose another --out.")
    for path, content in copies.items():
        write_bytes(path, content)
    old, new = Path(out, "old.mp4"), Path(out, "new.mp4")
    return Result(
        headline=f"Wrote two drives. Next: streetdiff survey {old} {new} --hfov 80 --out survey",
        summary={"old": old, "new": new},
    )


def republish(root: Path) -> SurveyResult:
    """Write a survey's layers, summary and report from its findings and its review."""
    review = stored.SurveyReview(root)
    changes, spans = survey_files.write_files(root, review)
    write_page(root / REPORT, report.page(root, review))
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
            f"The lens is unknown, so {passes.ASSUMED_HFOV_DEG:g}° across is assumed. --hfov "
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


def _reads_words(settings: DetectorSettings) -> bool:
    """Whether each pair needs the VLM. Otherwise it is asked only about confirmed changes."""
    return bool(settings.phrases or settings.semantic or reads_captions(settings))


def _compare(
    runner: PairRunner, found: Sequence[Station], both: Mapping[Side, Pass], folder: OutputFolder
) -> tuple[list[Sighting], dict[str, tuple[str, str]]]:
    """The sightings, and each pair's status with its reason. Masks are not kept in memory."""
    looks = {look.id: (n, look) for n, station in enumerate(found) for look in station.looks}
    folders = {name: folder.path / PAIRS / name for name in looks}
    outcomes, seen = dict.fromkeys(looks, ("failed", REASONS["failed"])), list[Sighting]()
    written = runner.write([look.pair(both) for _, look in looks.values()], folders, folder)
    for done in _along_the_route(written, found, both["after"]):
        name, comparison = done.pair.id, done.comparison
        if comparison is None:
            continue
        with runner.log.noting(name):
            seen += sightings(*looks[name], comparison)
            # A view with a score was compared, even if the score alone would not settle it.
            unseen = (one for one in comparison.detections if one.score is None or done.problem)
            obstacles = [one.obstacle for one in unseen if one.obstacle]
            # A panorama counts as compared if most of the way round was.
            undecided = 2 * len(obstacles) >= len(comparison.detections)
            outcomes[name] = ("cannot_tell", obstacles[0]) if undecided else (COMPARED, "")
    return seen, outcomes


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
    estimate = vlm.estimate if vlm else Estimate(None, None)
    return SurveyResult(
        headline=estimate.headline,
        summary=estimate.summary,
        changes=pd.DataFrame(),
        coverage=pd.DataFrame(),
        report=None,
    )
