"""`compare`: what changed between two photographs, for one pair or many."""

import base64
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

import pandas as pd

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import ChangedObject, Labels, Side, Verdict
from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.progress import warn
from streetdiff.engine.running import EngineName
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import ImageLike, PhotoFile, as_picture
from streetdiff.imagery.pixels import encode
from streetdiff.options import FIND, command
from streetdiff.panel.doubts import check_tags
from streetdiff.panel.pairs import Pair, Photograph, read_pairs, unique_ids
from streetdiff.panel.tables import TableSource, warn_of
from streetdiff.publishing import pairs as report
from streetdiff.publishing.page import FIGURES, Note, Page, write_page
from streetdiff.results import Result
from streetdiff.runs import index, pair_files
from streetdiff.runs.blurring import Blur, blur_in_force, blurring
from streetdiff.runs.folder import MANIFEST, REPORT, STORE, OutputFolder, output_folder
from streetdiff.runs.index import Outcome, places_in
from streetdiff.runs.overlays import overlay
from streetdiff.runs.reruns import check_pairs
from streetdiff.runs.reviewed import review_note, write_changes
from streetdiff.runs.runner import PairRunner, described_vlm, folders_for
from streetdiff.runs.threshold import unchanged_among
from streetdiff.sources.folders import namesakes
from streetdiff.vlm.client import estimate_of, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.wording import count, listed

WRITES = (REPORT, index.CHANGES, str(index.INDEX))
RESERVED = {REPORT, MANIFEST, STORE, FIGURES, index.CHANGES, *index.INDEX.parts[:1]}
RESERVED |= {*pair_files.NAMES, "review.csv", "export", "blanked", "reviewed"}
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
    _blur: Blur = field(default_factory=blur_in_force, repr=False)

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
        with suppress(ItemError), blurring(self._blur):
            for view in [view for view in self.views if view.detection.verdict == self.verdict]:
                jpeg = base64.b64encode(encode(overlay(view), "JPEG")).decode()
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
    places = None if pairs is None else places_in(pairs, encoding)
    if out is None:
        if not alone:
            raise InputError("Many pairs need a folder for their masks: give out.")
        with Store() as store, blurring(Blur.of(blur, settings)):
            runner = PairRunner(
                settings, open_vlm(vlm, store, device=settings.device), store, encoding=encoding
            )
            return _unwritten(runner, chosen[0])
    with output_folder(
        out,
        "compare",
        overwrite=overwrite,
        writes=WRITES,
        engine=engine,
        blur=Blur.of(blur, settings),
    ) as folder:
        settings = folder.detector(settings)
        if alone:
            folders = {chosen[0].id: folder.path}
        else:
            folders = folders_for((pair.id for pair in chosen), folder.path, RESERVED)
        if not as_settings(vlm).dry_run:
            check_pairs(folder.files, chosen, folders)
        model = open_vlm(vlm, folder.replies, device=settings.device)
        controls = (
            unchanged_among(chosen, pairs, encoding)
            if settings.false_alarm_rate and pairs is not None
            else ()
        )
        runner = PairRunner(settings, model, folder.results, controls=controls, encoding=encoding)
        if as_settings(vlm).dry_run:
            return dry_run(runner, chosen, folder)
        return _written(
            runner, runner.write(chosen, folders, folder, redetect), folders, folder, places
        )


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


def dry_run(
    runner: PairRunner, pairs: Sequence[Pair], folder: OutputFolder | None = None
) -> CompareResult:
    runner.rehearse(pairs, folder)
    estimate = estimate_of(runner.vlm)
    return CompareResult(
        headline=estimate.headline,
        summary=estimate.summary,
        failures=runner.log.failures,
        changes=pd.DataFrame(),
        report=None,
    )


def _unwritten(runner: PairRunner, pair: Pair) -> CompareResult:
    if runner.vlm and runner.vlm.settings.dry_run:
        return dry_run(runner, [pair])
    outcome = runner.unwritten(pair)
    changes = index.tabulate([outcome], {pair.id: Path()}, Path()).drop(columns="folder")
    return _result(runner, changes, None, outcome)


def _written(
    runner: PairRunner,
    written: Iterable[Outcome],
    folders: dict[str, Path],
    folder: OutputFolder,
    places: pd.DataFrame | None,
) -> CompareResult:
    root, vlm = folder.path, runner.vlm
    alone = root in folders.values()
    outcomes = [*written] if alone else None
    rows = index.tabulate(outcomes or written, folders, root)
    changes = write_changes(
        folder.files, rows if places is None else index.with_places(rows, places)
    )
    sections = [
        report.pictured_changes(folder.files, changes, vlm, runner.settings),
        *report.failures_section(list(runner.log.causes.items())),
    ]
    if set_aside := review_note(root):
        warn(set_aside)
    cautions = filter(
        None, [runner.log.stopped, set_aside, *runner.findings, *(vlm.warnings if vlm else ())]
    )
    page = Page("Comparison", report.finding(changes), sections, [*map(Note, cautions)])
    write_page(folder.files, page)
    folder.describe(detector=runner.describe(), vlm=described_vlm(vlm, root))
    return _result(runner, changes, root / REPORT, outcomes[0] if outcomes else None)


def _result(
    runner: PairRunner, changes: pd.DataFrame, page: Path | None, only: Outcome | None
) -> CompareResult:
    common: dict[str, Any] = {
        "headline": "\n".join([report.finding(changes), *runner.findings])
        + (f"\nReport: {page}" if page else ""),
        "summary": (only.result if only else {}) | report.tally(changes) | runner.summary,
        "failures": runner.log.failures,
        "stopped": runner.log.stopped,
        "changes": changes,
        "report": page,
    }
    if only is None:
        return CompareResult(**common)
    pictures = only.pair.before.picture, only.pair.after.picture
    views = tuple(only.comparison.sights(*pictures)) if only.comparison else ()
    result = only.result
    return OnePairResult(verdict=result["verdict"], reason=result["reason"], views=views, **common)
