"""`compare`: what changed between two photographs, for one pair or many."""

import base64
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import overload

import pandas as pd

from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.detection import ChangedObject, Labels, Side, Verdict
from streetdiff.detect.explain import vlm_in_use
from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.paths import route
from streetdiff.engine.progress import warn
from streetdiff.engine.running import EngineName
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import ImageLike, PhotoFile, as_picture
from streetdiff.imagery.pixels import encode
from streetdiff.options import FIND, command
from streetdiff.panel.pairs import Pair, Photograph, check_tags, read_pairs, unique_ids
from streetdiff.panel.tables import TableSource, warn_of
from streetdiff.publishing import pair_files
from streetdiff.publishing.overlays import overlay
from streetdiff.publishing.page import FIGURES
from streetdiff.publishing.pairs import (
    CHANGES,
    INDEX,
    REVIEW_TABLE,
    Drawn,
    calibration_findings,
    draw,
    finding,
    tally,
)
from streetdiff.results import Result
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.runs.folder import (
    BLANKED,
    MANIFEST,
    REPORT,
    STORE,
    TABLES,
    OutputFolder,
    output_folder,
)
from streetdiff.runs.pairs import FOUND, CompareRecord, PairResults, pictures_of, places_in
from streetdiff.runs.reruns import Earlier, folders_for
from streetdiff.runs.runner import PairRunner, described_vlm
from streetdiff.runs.sample import read_own_columns
from streetdiff.runs.threshold import unchanged_among
from streetdiff.sources.folders import namesakes
from streetdiff.vlm.client import estimate_of, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.wording import count, listed

WRITES = (REPORT, CHANGES, INDEX)
_RESERVED = {REPORT, MANIFEST, STORE, FIGURES, CHANGES, TABLES, REVIEW_TABLE, BLANKED}
_RESERVED |= {*pair_files.NAMES, "export", "reviewed"}
"""What this command, a review or an export may put beside the pairs' folders."""


@dataclass(frozen=True, kw_only=True)
class CompareResult(Result):
    changes: pd.DataFrame
    """The rows of changes.csv. Empty after a dry run."""
    report: Path | None
    """None without `out`, and after a dry run."""


@dataclass(frozen=True, kw_only=True)
class OnePairResult(CompareResult):
    verdict: Verdict
    reason: str
    views: tuple[Sight, ...]
    """One for each heading of two panoramas, and otherwise one on the photographs themselves."""
    _blur: Blurrer = field(repr=False)

    @property
    def objects(self) -> tuple[ChangedObject, ...]:
        return tuple(found for view in self.views for found in view.detection.objects)

    @property
    def mask(self) -> Labels:
        """The values of mask.png: a class for each pixel of the after photograph."""
        return self._mask("after")

    @property
    def mask_before(self) -> Labels:
        return self._mask("before")

    def _repr_html_(self) -> str:
        """For a notebook: also the photographs, with what changed outlined."""
        pictures = ""
        with suppress(ItemError):
            for view in [view for view in self.views if view.detection.verdict == self.verdict]:
                jpeg = base64.b64encode(encode(overlay(self._blur.sight(view)), "JPEG")).decode()
                pictures += f'<img src="data:image/jpeg;base64,{jpeg}" alt="Before and after">'
        return super()._repr_html_() + pictures

    def _mask(self, side: Side) -> Labels:
        if not self.views:
            raise ItemError(f"There is no mask. {self.reason}")
        if self.views[0].heading is not None:
            raise InputError("Two panoramas have a mask per view: views[0].detection.mask().")
        return self.views[0].detection.mask(side)


# Paths may name two folders, which a type cannot tell from two photographs.
@overload
def compare(
    before: ImageLike,
    after: ImageLike,
    *,
    out: str | os.PathLike[str] | None = ...,
    look_for: str | None = ...,
    detector: DetectorLike = ...,
    vlm: VlmLike = ...,
    device: str | None = ...,
    engine: EngineName = ...,
    redetect: bool | Collection[str] = ...,
    encoding: str | None = ...,
    blur: bool = ...,
    overwrite: bool = ...,
) -> OnePairResult: ...
@overload
def compare(
    before: ImageLike | None = ...,
    after: ImageLike | None = ...,
    *,
    pairs: TableSource | None = ...,
    out: str | os.PathLike[str] | None = ...,
    look_for: str | None = ...,
    detector: DetectorLike = ...,
    vlm: VlmLike = ...,
    device: str | None = ...,
    engine: EngineName = ...,
    redetect: bool | Collection[str] = ...,
    encoding: str | None = ...,
    blur: bool = ...,
    overwrite: bool = ...,
) -> CompareResult: ...
@command(FIND)
def compare(
    before: ImageLike | None = None,
    after: ImageLike | None = None,
    *,
    pairs: TableSource | None = None,
    out: str | os.PathLike[str] | None = None,
    look_for: str | None = None,
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    device: str | None = None,
    engine: EngineName = "local",
    redetect: bool | Collection[str] = False,
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> CompareResult:
    """Outline and name what changed between two photographs, for one pair or many.

    Args:
        before: The earlier photograph, or a folder of them. In Python, also a PIL image or a uint8
            RGB array.
        after: The later photograph, or a folder whose files pair with those by name.
        pairs (TABLE): In their place, many pairs, as a table of `id,before,after`.
        out (DIR; required): The output folder. A rerun resumes in it. In Python, one pair needs
            none.
        vlm: The model that names objects: `local`, `none`, `PROVIDER:MODEL`, or VlmSettings.
            `local` names them only if the detector's `names` is given.

    Returns:
        For two photographs, a OnePairResult with `verdict`, `reason`, `objects` and `mask`.
        Otherwise a CompareResult, whose `changes` has a row for each pair.

    Raises:
        InputError: The input or an option cannot be used.
        ItemError: Without `out`, a photograph cannot be read.

    Example:
        >>> result = streetdiff.compare("old.jpg", "new.jpg")
        >>> result.verdict, result.objects, result.mask
    """
    settings = detector_settings(detector, look_for, device)
    chosen, alone = read_input(before, after, pairs, encoding)
    places, columns, controls = None, None, []
    if pairs is not None:
        places = places_in(pairs, encoding)
        columns = read_own_columns(pairs, encoding).reset_index(drop=True)
        controls = unchanged_among(chosen, pairs, encoding) if settings.false_alarm_rate else []
    blurring = Blur.of(blur, settings)
    if out is None:
        if not alone:
            raise InputError("Many pairs need a folder for their masks: give out.")
        with Store() as store:
            model = open_vlm(vlm_in_use(vlm, settings), store, device=settings.device)
            runner = PairRunner(settings, model, store, encoding=encoding)
            if as_settings(vlm).dry_run:
                return planned(runner, chosen)
            return _without_folder(runner, chosen[0], blurring)
    with output_folder(
        out, "compare", overwrite=overwrite, writes=WRITES, engine=engine, blur=blurring
    ) as folder:
        settings, earlier = folder.detector(settings), Earlier(folder)
        folders = claim_folders(earlier, chosen, alone=alone)
        model = open_vlm(vlm_in_use(vlm, settings), folder.replies, device=settings.device)
        runner = PairRunner(settings, model, folder.results, controls=controls, encoding=encoding)
        if as_settings(vlm).dry_run:
            return planned(runner, chosen, folder)
        found = runner.record(chosen, folders, earlier, redetect).at(places)
        folder.describe(detector=runner.describe(), vlm=described_vlm(model, folder))
        folder.keep(CompareRecord(replace(found, columns=columns), runner.course))
        result = result_of(draw(folder), folder.path)
    if not alone:
        return result
    (only,) = PairResults(folder.path, found).compared()
    return _of_one_pair(result, chosen[0], only.comparison, only.reason, blurring)


def read_input(
    before: ImageLike | None,
    after: ImageLike | None,
    table: TableSource | None,
    encoding: str | None = None,
) -> tuple[list[Pair], bool]:
    """The pairs, and whether they are one pair given by itself."""
    if table is not None and before is None and after is None:
        return read_pairs(table, encoding=encoding), False
    if table is not None or before is None or after is None:
        raise InputError("Give two photographs, or two folders, or --pairs TABLE.")
    first, second = as_picture(before), as_picture(after)
    folders = [p.path for p in (first, second) if isinstance(p, PhotoFile) and p.path.is_dir()]
    if len(folders) == 1:
        raise InputError(f"{folders[0]} is a folder. Give two folders, or two photographs.")
    if folders:
        return _namesakes(*folders), False
    (name,) = unique_ids([second.path.stem if isinstance(second, PhotoFile) else "pair"])
    pairs = [Pair(name, Photograph(first), Photograph(second))]
    warn_of(check_tags(pairs).values())
    return pairs, True


def _namesakes(old: Path, new: Path) -> list[Pair]:
    matched = namesakes(old, new)
    if not matched.pairs:
        raise InputError(
            f"No file name is in both {old} and {new}. `streetdiff pair` pairs photographs by "
            "position or appearance, and writes a table for --pairs."
        )
    if left := matched.unmatched:
        names = listed((path.name for path in left), limit=6)
        warn(f"Left out, having no namesake: {count(len(left), 'photograph')} ({names}).")
    far = check_tags(matched.pairs)
    if len(far) == len(matched.pairs):
        raise InputError(
            f"{far[matched.pairs[0].id]} No two files of one name are from one place. `streetdiff "
            "pair --by position` pairs them by their tags, and writes a table for --pairs."
        )
    warn_of(f"Left out, as only their names agree. {cause}" for cause in far.values())
    return [pair for pair in matched.pairs if pair.id not in far]


def claim_folders(
    earlier: Earlier, pairs: Sequence[Pair], *, alone: bool = False
) -> dict[str, str]:
    """Each pair's folder. Refuses to drop a compared pair, or to give its folder to another."""
    ids = [pair.id for pair in pairs]
    folders = {ids[0]: "."} if alone else folders_for(ids, "", earlier.folders, _RESERVED)
    pair_files.check_folders(earlier, folders)
    earlier.permit_loss(earlier.lost_by(pairs, folders))
    return folders


def planned(
    runner: PairRunner, pairs: Sequence[Pair], folder: OutputFolder | None = None
) -> CompareResult:
    """For a dry run: what the VLM would be asked."""
    runner.rehearse(pairs, folder)
    plan = estimate_of(runner.vlm)
    return CompareResult(
        headline=plan.headline,
        summary=plan.summary,
        failures=runner.log.failures,
        changes=pd.DataFrame(),
        report=None,
    )


def headline(drawn: Drawn, root: Path) -> str:
    set_aside = drawn.pairs.set_aside if drawn.pairs else None
    return "\n".join(filter(None, [*drawn.findings, set_aside, f"Report: {root / REPORT}"]))


def result_of(drawn: Drawn, root: Path) -> CompareResult:
    assert drawn.pairs is not None
    return CompareResult(
        headline=headline(drawn, root),
        summary=tally(drawn.pairs.changes) | drawn.course.summary,
        failures=drawn.course.failures,
        stopped=drawn.course.stopped,
        changes=drawn.pairs.changes,
        report=root / REPORT,
    )


def _without_folder(runner: PairRunner, pair: Pair, blur: Blur) -> OnePairResult:
    outcome, course = runner.alone(pair), runner.course
    paths = {
        side: route(one.path, Path()) if isinstance(one, PhotoFile) else f"{side}.png"
        for side, one in pictures_of(pair).items()
    }
    row = outcome.found | paths
    changes = pd.DataFrame([row]).astype({name: FOUND[name] for name in row})
    result = CompareResult(
        headline="\n".join([finding(changes), *calibration_findings(course)]),
        summary=tally(changes) | course.summary,
        failures=course.failures,
        stopped=course.stopped,
        changes=changes,
        report=None,
    )
    return _of_one_pair(result, pair, outcome.comparison, row["reason"], blur)


def _of_one_pair(
    result: CompareResult, pair: Pair, comparison: Comparison | None, reason: str, blur: Blur
) -> OnePairResult:
    found = pair_files.result_of(comparison) if comparison else pair_files.no_result(reason)
    return OnePairResult(
        **vars(replace(result, summary=found | dict(result.summary))),
        verdict=found["verdict"],
        reason=found["reason"],
        views=tuple(
            comparison.sights(pair.before.picture, pair.after.picture) if comparison else ()
        ),
        _blur=Blurrer(blur),
    )
