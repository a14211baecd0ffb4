"""`survey`: drives along the same streets in, and out what changed and the state of a register."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import combinations, pairwise, starmap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from streetdiff.detect.explain import vlm_in_use
from streetdiff.detect.judge import require_judge
from streetdiff.detect.rectify import read_ignore_mask
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.drives.passes import SPACING_M, Frame, Pass, on_one_plane
from streetdiff.drives.reading import Filmed, PassOptions, Source, open_pass, read_pass
from streetdiff.drives.video import VIDEO_SUFFIXES
from streetdiff.engine.paths import without_folders
from streetdiff.engine.progress import warn
from streetdiff.engine.running import EngineName
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.options import FIND, PREPARE, command
from streetdiff.panel.layers import Inventory, LayerSource, read_inventory
from streetdiff.panel.tables import TableSource
from streetdiff.places import assets, histories
from streetdiff.places.asset_kinds import stated_kinds
from streetdiff.places.histories import History, Stretch
from streetdiff.publishing.survey import ASSET_FILES, FILES, SurveyResult, draw
from streetdiff.results import Result, RunLog
from streetdiff.runs import survey_reruns as reruns
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import output_folder
from streetdiff.runs.survey import KIND, Drive, Placing, Shot, Shots, Survey, Thing
from streetdiff.runs.survey_things import FRAMES, Recorder
from streetdiff.vlm.change import require_two_images
from streetdiff.vlm.client import Vlm, estimate_of, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.wording import count, listed

if TYPE_CHECKING:
    from streetdiff.places.routes.mapping import PassMap

_BUNDLED = Path(__file__).with_name("demo_drives")


@command(FIND)
def survey(
    old: TableSource,
    new: TableSource | None = None,
    *later: TableSource,
    out: str | os.PathLike[str],
    inventory: LayerSource | None = None,
    inventory_id: str | None = None,
    inventory_kind: str | None = None,
    inventory_words: Sequence[str] = (),
    dates: Sequence[str] = (),
    spacing_m: float = SPACING_M,
    hfov_deg: float | Sequence[float] | None = None,
    time_offset_s: float | Sequence[float] | None = None,
    speed_up: float | Sequence[float] | None = None,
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
    """List each change between drives once, where the thing stands, and check a register of assets.

    The passes may differ in speed, lane, direction and streets. Each stretch is compared with the
    latest earlier pass that saw it. With no positions, changes are listed by frame. A rerun resumes
    and keeps ids, and a pass that it adds costs only its own work. A reviewed change stays as its
    reviewer saw it, but its position follows a corrected clock, track or lens.

    Args:
        old: The oldest pass: a video, a folder of videos or of photographs, or a frames table, flat
            or 360°. A video's track is inside it, or is the file of the same name beside it.
        new: The next pass. With --inventory, one pass is enough.
        later: Any further passes, the oldest first.
        inventory (LAYER): A register of assets: a GIS layer in any CRS, or a table with `lat` and
            `lon`. Each asset is found `present`, `gone`, `altered` or `not_seen`, and unlisted
            things of its kinds are `new`. In Python, also a GeoDataFrame.
        inventory_id (COLUMN): Its column of ids. By default `asset_id`, `id` or `ref`.
        inventory_kind (COLUMN): Its column that says what each asset is, in your own words. By
            default `kind`, `type` or the like, or else the layer's name.
        inventory_words (--inventory-word WORDS=KIND): What words of that column mean where they are
            not understood, such as `R1-1=traffic sign`.
        dates (--date YYYY-MM-DD): One for each pass, in place of those that its files give.
        spacing_m (--spacing METRES): Between the frames that are used.
        hfov_deg (--hfov DEGREES): Across the upright picture, where tags do not say. One value, or
            one for each pass. Without it the lens is estimated.
        time_offset_s (--time-offset SECONDS): Add to a video's clock to get its track's. One value,
            or one for each pass. Without it, that is found from tags and motion.
        speed_up (TIMES): How much faster than life a time-lapse plays. One value, or one for each
            pass. Without it, that is found from tags and motion.
        detector: `default` or DetectorSettings. A survey has a score of its own, so another
            detector, even one tuned from the default, is not used.
        vlm: The model that names each change: `local`, `none`, `PROVIDER:MODEL`, or VlmSettings.
            `local` names them only if the detector's `names` is given.
        overwrite: Replace a survey of other passes, or files that streetdiff did not write.

    Returns:
        The changes, the coverage and the assets. `summary["compared_share"]` is the share that was
        compared of all the way that any pass went.

    Raises:
        InputError: A pass or the inventory cannot be read, the passes are out of order or never
            meet, or `out` holds a survey of other passes.

    Example:
        >>> result = streetdiff.survey("may.mp4", "june.mp4", out="survey", inventory="signs.gpkg")
        >>> result.assets.query("status == 'gone'")[["asset_id", "last_seen", "lat", "lon"]]
    """
    given = [one for one in (old, new, *later) if one is not None]
    settings, words = detector_settings(detector, look_for, device), stated_kinds(inventory_words)
    register = _register(inventory, inventory_id, inventory_kind, len(given), bool(words), encoding)
    options = _options(len(given), spacing_m, hfov_deg, time_offset_s, speed_up, day_first)
    _warn_of_unused(settings)
    stated_dates = _dates(dates, len(given))
    sources = [open_pass(*one, encoding) for one in zip(given, options, strict=True)]
    writes = [*FILES, *(ASSET_FILES if register else ())]
    chosen = Blur.of(blur, settings)
    with output_folder(
        out, KIND, overwrite=overwrite, writes=writes, engine=engine, blur=chosen
    ) as folder:
        log, root, store, last = RunLog(), folder.path, folder.results, folder.earlier(Survey)
        settings = folder.detector(settings)
        reruns.check_rerun(folder, last, sources, has_inventory=register is not None)
        passes = on_one_plane(
            *(
                read_pass(*one, root / FRAMES, store, log)
                for one in zip(sources, options, strict=True)
            )
        )
        passes = _with_ignored(passes, settings)
        cautions = _warned(_of_inputs(passes, register))
        days = stated_dates or [one.date and one.date.date() for one in passes]
        _check(passes, days, register)
        placings = [_placing(*one) for one in zip(sources, options, passes, strict=True)]
        earlier = reruns.earlier_runs(folder, last, sources, passes, placings)

        model = open_vlm(vlm_in_use(vlm, settings), folder.replies, device=settings.device)
        if settings.judge:
            require_judge(model)
        maps, found, stretches = _compared(passes, settings, store, log)
        ids = earlier.drive_ids(len(passes))
        recorder = Recorder(root, store, settings.device, passes, ids, list(map(_shots, maps)))
        matches = (
            assets.match(register, found, passes, words, recorder.likeness) if register else []
        )
        cautions += _warned(_of_kinds(register, matches)) if register else []
        matches = assets.looked_at(matches, found, [one.look_at for one in maps])
        things = _things(
            recorder,
            assets.of_interest(found, matches, passes[0].plane),
            earlier,
            settings,
            model,
            log,
        )

        named = [
            recorder.named(one, model, log)
            if model and settings.names_by(model.settings.model) and one.id not in earlier.reviewed
            else one
            for one in things.values()
        ]
        if as_settings(vlm).dry_run:
            plan, empty = estimate_of(model), pd.DataFrame()
            return SurveyResult(
                headline=plan.headline,
                summary=plan.summary,
                changes=empty,
                coverage=empty,
                assets=None,
                report=None,
            )

        record = Survey(
            drives=tuple(
                map(_drive, range(len(ids)), ids, sources, passes, days, placings, recorder.shots)
            ),
            things=tuple(named),
            earlier=earlier.missed_by(named),
            stretches=tuple(stretches),
            inventory=register,
            assets=tuple(recorder.assets(register, matches, things)) if register else (),
            counts=_counts(passes, found) | {"vlm_calls": model.calls if model else 0},
            warnings=_as_sent([*cautions, *(model.warnings if model else ())], passes),
            failures=log.failures,
            stopped=log.stopped,
        )
        reruns.replace_survey(folder, record, earlier)
        described = {
            "features": settings.features,
            "movers": settings.movers,
            "look_for": settings.look_for,
        }
        folder.describe(detector=described, vlm=model and model.describe(), options=options)
        return draw(folder)


@command(PREPARE)
def demo_drives(*, out: str | os.PathLike[str] = "drives", overwrite: bool = False) -> Result:
    """Write two short rendered drives, with their tracks and a register, to try `survey` on.

    They are old.mp4 and new.mp4, seen through a lens 80° across. Between them a sign was put up and
    a kiosk taken away. The second is in evening light, and both tracks are noisy. register.csv
    lists four assets.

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


def _register(
    source: LayerSource | None,
    id_column: str | None,
    kind_column: str | None,
    passes: int,
    has_words: bool,
    encoding: str | None,
) -> Inventory | None:
    if source is not None:
        return read_inventory(source, id_column, kind_column, encoding)
    if id_column or kind_column or has_words:
        raise InputError("--inventory-id, --inventory-kind and --inventory-word need --inventory.")
    if passes < 2:
        raise InputError("One pass has nothing to be compared with. Give another, or --inventory.")
    return None


def _warn_of_unused(settings: DetectorSettings) -> None:
    flags = {
        "--detector": settings.model != "default",
        "--geometric": settings.geometric,
        "--semantic": settings.semantic,
        "--false-alarm-rate": settings.false_alarm_rate is not None,
        "--no-gate": not settings.gate,
    }
    if unused := [flag for flag, is_given in flags.items() if is_given]:
        warn(f"A survey follows things through many frames, and has no use for {listed(unused)}.")


def _options(
    passes: int,
    spacing_m: float,
    hfov_deg: float | Sequence[float] | None,
    time_offset_s: float | Sequence[float] | None,
    speed_up: float | Sequence[float] | None,
    day_first: bool | None,
) -> list[PassOptions]:
    def each(given: float | Iterable[float] | None, flag: str) -> Sequence[float | None]:
        values = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
        if len(values) not in (0, 1, passes) or not all(map(math.isfinite, values)):
            raise InputError(f"{flag} takes one number for all passes, or one for each.")
        return (values * passes)[:passes] or [None] * passes

    if not 0.2 <= spacing_m <= 50:
        raise InputError(f"--spacing must be from 0.2 to 50 metres, not {spacing_m:g}.")
    values = (
        each(hfov_deg, "--hfov"),
        each(time_offset_s, "--time-offset"),
        each(speed_up, "--speed-up"),
    )
    return [
        PassOptions(spacing_m, lens, offset, day_first, speed)
        for lens, offset, speed in zip(*values, strict=True)
    ]


def _dates(given: Sequence[str], passes: int) -> list[date | None]:
    if len(given) not in (0, passes):
        raise InputError(f"Give --date once for each pass, which is {passes} times, or not at all.")
    try:
        return [date.fromisoformat(str(text)) for text in given]
    except ValueError:
        raise InputError(
            f"--date takes a day such as 2024-05-04, not {listed(map(str, given))}."
        ) from None


def _check(passes: Sequence[Pass], days: Sequence[date | None], register: Inventory | None) -> None:
    """Refuse what would give a wrong or an empty result, before the slow work."""
    dated = [(day, one.name) for day, one in zip(days, passes, strict=True) if day]
    for (first_day, first), (day, name) in pairwise(dated):
        if day < first_day:
            raise InputError(
                f"{name} is from {day}, but follows {first}, from {first_day}. Give the oldest "
                "pass first. If a camera's clock was wrong, give --date for each pass."
            )
    if register:
        assets.require_nearness(register, passes)
        return None
    from streetdiff.places.routes.alignment import require_meeting  # It loads torch.

    apart = []
    for pair in combinations(passes, 2):
        try:
            return require_meeting(*pair)
        except InputError as error:
            apart.append(error)
    raise apart[0]


def _with_ignored(passes: Sequence[Pass], settings: DetectorSettings) -> tuple[Pass, ...]:
    """The user's mask takes the place of the bonnet that was found."""
    mask = read_ignore_mask(Path(settings.ignore)) if settings.ignore else None
    return tuple(one if mask is None else replace(one, ignore=mask) for one in passes)


def _compared(
    passes: Sequence[Pass], settings: DetectorSettings, store: Store, log: RunLog
) -> tuple[list["PassMap"], list[History], list[Stretch]]:
    """The map of each pass, each thing's history, and what was compared."""
    from streetdiff.places.routes.mapping import map_pass  # These load torch.
    from streetdiff.places.routes.revisit import revisit

    maps = [map_pass(one, settings, store, log) for one in passes]
    things = [list(one.things()) for one in maps]
    return maps, *histories.follow(passes, things, lambda i, j: revisit(maps[i], maps[j], log))


def _placing(source: Source, options: PassOptions, read: Pass) -> Placing:
    track = source.track_digest if isinstance(source, Filmed) else None
    return Placing(
        round(read.clips[0].time_offset_s, 2) if read.clips else 0, options.hfov_deg, track
    )


def _shots(mapped: "PassMap") -> Shots:
    def shot(number: int, frame: Frame) -> Shot:
        lat, lon, _ = mapped.viewpoint(number)
        point = None if np.isnan(lat) else (lat, lon)
        return Shot(frame.name, frame.picture.path, mapped.camera(number), point)

    return Shots.of(starmap(shot, enumerate(mapped.route.frames)))


def _things(
    recorder: Recorder,
    found: Sequence[History],
    earlier: reruns.Earlier,
    settings: DetectorSettings,
    vlm: Vlm | None,
    log: RunLog,
) -> dict[History, Thing]:
    """Each with its pictures, and under the id that it had in earlier runs."""
    things = {}
    for history in log.each(found, "Keeping pictures"):
        if history.latest.kind == "tree" and not settings.trees:
            history.events.clear()
        with log.noting(history.latest.id):
            things[history] = recorder.looked_for(recorder.thing(history), settings.phrases)
    drafts = list(things.values())
    if vlm and settings.judge:
        require_two_images(vlm)
        drafts = recorder.judged(drafts, vlm, settings.phrases, log)
    return dict(zip(things, earlier.reconciled(drafts, recorder.ids), strict=True))


def _drive(
    place: int,
    id: int,
    source: Source,
    read: Pass,
    day: date | None,
    placing: Placing,
    shots: Shots,
) -> Drive:
    is_video = Path(read.name).suffix.lower() in VIDEO_SUFFIXES
    return Drive(
        id=id,
        name=Path(read.name).name if is_video else f"pass {place + 1}",
        date=day,
        video=source.digest if isinstance(source, Filmed) else None,
        digests=tuple(frame.picture.digest for frame in read.frames),
        placing=placing,
        shots=shots,
    )


def _counts(passes: Sequence[Pass], found: Sequence[History]) -> dict[str, int]:
    return {
        "passes": len(passes),
        "old_frames": sum(len(one.frames) for one in passes[:-1]),
        "new_frames": len(passes[-1].frames),
        "things": len(found),
        "sightings": sum(len(thing.sightings) for one in found for thing in one.things.values()),
    }


def _of_inputs(passes: Sequence[Pass], register: Inventory | None) -> Iterator[str]:
    for one in passes:
        yield from one.warnings
    if passes[0].plane is None:
        yield "No pass has positions. They are aligned by appearance, and changes listed by frame."
    if register and len(lost := register.ids[register.shapes.isna()]):
        yield f"{register.name} has no position for {listed(lost, limit=6)}."


def _of_kinds(register: Inventory, matches: Sequence[assets.Matched]) -> Iterator[str]:
    if unknown := [row for row, one in enumerate(matches) if one.spots and not one.kind]:
        words = (f'"{text}"' for text in register.words.iloc[unknown].value_counts().index)
        yield (
            f"The model does not know the kind of {count(len(unknown), 'asset')}, which stay "
            f"not_seen: {listed(words, limit=6)}. Say what such words mean with "
            "--inventory-word WORDS=KIND."
        )


def _warned(cautions: Iterable[str]) -> list[str]:
    """Each is said at once, while the user can still stop the run."""
    said = list(cautions)
    for caution in said:
        warn(caution)
    return said


def _as_sent(warnings: Iterable[str], passes: Sequence[Pass]) -> tuple[str, ...]:
    """For files that are sent on, which name no folder."""
    texts, paths = list(warnings), [Path(one.name) for one in passes]
    folders = {str(folder) for path in paths for folder in (path, path.parent) if folder.is_dir()}
    for folder in sorted(folders - {"."}, key=len, reverse=True):
        texts = [text.replace(folder + os.sep, "").replace(folder, "a pass") for text in texts]
    return tuple(map(without_folders, texts))
