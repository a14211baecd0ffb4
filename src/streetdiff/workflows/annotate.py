"""`annotate`: proposed masks for unlabelled pairs, for a person to review."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from streetdiff.detect.detection import Detection
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.privacy import Blank
from streetdiff.detect.rectify import FramedPair
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.running import EngineName
from streetdiff.engine.stage import Done, content_key
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import columns_of
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.options import TRAIN, command
from streetdiff.panel.pairs import SIDES, Pair, Photograph
from streetdiff.panel.tables import TableSource
from streetdiff.publishing import pairs as report
from streetdiff.publishing.page import Note, Page, write_page
from streetdiff.runs import index
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import BLANKED, REPORT, OutputFolder, output_folder
from streetdiff.runs.index import places_in
from streetdiff.runs.reruns import check_pairs
from streetdiff.runs.reviewed import MODEL_LABELLED, review_note, write_changes
from streetdiff.runs.runner import PairRunner, described_vlm, folders_for
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.compare import RESERVED, WRITES, CompareResult, dry_run, read_input

METHOD_VERSION = 1
"""Raise this with any change to detect/annotation.py that alters masks."""

_UNCOUNTED = (
    "A pair's captions decide what is asked next, so until they are cached this leaves out up to "
    "24 calls a pair, each with one small crop. --grounder spares those."
)


@command(TRAIN)
def annotate(
    pairs: TableSource,
    new: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    blank: bool = False,
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    device: str | None = None,
    engine: EngineName = "local",
    redetect: bool | Collection[str] = False,
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> CompareResult:
    """Propose change masks for unlabelled pairs, to review and then train on.

    It follows the pipeline that made NYC-CD, and writes the layout of `compare`.

    Args:
        pairs: A table of `id,before,after`, or the old folder of two.
        new: The new folder, with the same file names.
        blank: Paint out people and vehicles first. No VLM, overlay or export then shows them.
        detector (only model, grounder, segmenter, gate): As for `compare`. DetectorSettings also
            choose the grounder and the segmenter.
        vlm: The model that writes captions. One that cannot compare images names regions instead.

    Returns:
        `changes`, with a row for each pair, and the `report`. The masks are model-labelled.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.annotate("pairs.csv", out="proposed", blank=True)
    """
    settings = detector_settings(detector, None, device)
    if settings.geometric or settings.semantic or settings.phrases:
        raise InputError("annotate does its own matching: drop look_for, geometric and semantic.")
    if new is None:
        chosen, places = read_input(None, None, pairs, encoding)[0], places_in(pairs, encoding)
    elif isinstance(pairs, str | os.PathLike):
        chosen, places = read_input(pairs, new, None)[0], None
    else:
        raise InputError("Give a table of pairs alone, or two folders.")
    with output_folder(
        out,
        "annotate",
        overwrite=overwrite,
        writes=WRITES,
        engine=engine,
        blur=Blur.of(blur, settings),
    ) as folder:
        settings = folder.detector(settings)
        root, files = folder.path, folder.files
        folders = folders_for((pair.id for pair in chosen), root, RESERVED)
        if not as_settings(vlm).dry_run:
            check_pairs(files, chosen, folders)
        model = open_vlm(vlm, folder.replies, device=settings.device)
        runner = PairRunner(
            settings,
            model,
            folder.results,
            words=partial(_AnnotatePairs, blanked=blank),
            encoding=encoding,
        )
        chosen = _blanked(chosen, Blank(settings), folder) if blank else chosen
        if as_settings(vlm).dry_run:
            if model and model.compares_images and settings.grounder == "vlm":
                notice(_UNCOUNTED)
            return dry_run(runner, chosen, folder)
        rows = index.tabulate(runner.write(chosen, folders, folder, redetect), folders, root)
        rows = rows if places is None else index.with_places(rows, places)
        changes = write_changes(files, rows.assign(labels=MODEL_LABELLED))
        folder.describe(
            labels=MODEL_LABELLED,
            options={"blank": blank},
            detector=runner.describe(),
            vlm=described_vlm(model, root),
        )
        if blank:
            _prune_copies(files, rows)
        return _reported(runner, changes, files)


class _AnnotatePairs(ExplainPairs):
    title = "Annotating pairs"

    def __init__(self, settings: DetectorSettings, vlm: Vlm | None, *, blanked: bool) -> None:
        super().__init__(settings, vlm)
        self.needed, self.threads, self._blanked = True, 1, blanked

    def pair_key(self, detect_key: str, framed: FramedPair) -> str:
        return content_key(
            "annotate", METHOD_VERSION, self._blanked, super().pair_key(detect_key, framed)
        )

    def explained(
        self, detection: Detection, before: Picture, after: Picture, vlm: Vlm | None
    ) -> tuple[Detection, bool]:
        from streetdiff.detect.annotation import Annotator  # A rerun never loads torch.

        return Annotator(self._settings, vlm, self._blanked).annotate(
            detection, before, after
        ), True


def _blanked(pairs: Sequence[Pair], stage: Blank, folder: OutputFolder) -> list[Pair]:
    """The pairs on blanked copies. An unreadable photograph stays, to fail its pair later."""

    def copy_of(photograph: Photograph) -> Path | None:
        try:
            return folder.path / BLANKED / f"{stage.key(photograph)[:24]}.jpg"
        except ItemError:
            return None

    def blanked(photograph: Photograph) -> Photograph:
        copy = copy_of(photograph)
        if not (copy and copy.exists()):
            return photograph
        camera = photograph.camera()
        stated = columns_of(camera) if camera else photograph.stated
        return Photograph(PhotoFile(copy), stated, photograph.location)

    copies = {copy_of(side): side for pair in pairs for side in (pair.before, pair.after)}
    needed = [photograph for copy, photograph in copies.items() if copy and not copy.exists()]
    for outcome in running.run(stage, needed, folder.results):
        if isinstance(outcome, Done) and (copy := copy_of(outcome.item)):
            folder.files.write(copy, outcome.value)
    return [replace(one, before=blanked(one.before), after=blanked(one.after)) for one in pairs]


def _prune_copies(files: Writer, rows: pd.DataFrame) -> None:
    """Unless a photograph could not be read, since a copy may then be all that is left of it."""
    used = [path for side in SIDES for path in rows[side]]
    if all(path.startswith(f"{BLANKED}/") for path in used):
        files.prune(files.root / BLANKED, keep=(files.root / path for path in used))


def _reported(runner: PairRunner, changes: pd.DataFrame, files: Writer) -> CompareResult:
    root = files.root
    vlm, set_aside = runner.vlm, review_note(root)
    sections = [
        report.pictured_changes(files, changes, vlm, runner.settings),
        *report.failures_section(list(runner.log.causes.items())),
    ]
    cautions = [runner.log.stopped, *(vlm.warnings if vlm else ())]
    finding = report.finding(changes)
    notes = [*report.review_notes(root, changes), *(Note(text) for text in cautions if text)]
    write_page(files, Page("Proposed labels", finding, sections, notes))
    advice = f"The masks are {MODEL_LABELLED}. Next: streetdiff review {root}"
    return CompareResult(
        headline="\n".join(
            filter(None, [finding, *runner.findings, set_aside, f"Report: {root / REPORT}", advice])
        ),
        summary=report.tally(changes) | {"labels": MODEL_LABELLED} | runner.summary,
        failures=runner.log.failures,
        stopped=runner.log.stopped,
        changes=changes,
        report=root / REPORT,
    )
