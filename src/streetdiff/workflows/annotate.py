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
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import columns_of
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.options import TRAIN, command
from streetdiff.panel.pairs import SIDES, Pair, Photograph
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.pairs import draw
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import BLANKED, OutputFolder, output_folder
from streetdiff.runs.pairs import MODEL_LABELLED, CompareRecord, PairsRecord, places_in
from streetdiff.runs.runner import PairRunner, described_vlm, folders_for, keep_copy
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows import compare
from streetdiff.workflows.compare import CompareResult, read_input

METHOD_VERSION = 2
"""Raise this with any change to detect/annotation.py that alters masks."""

_UNCOUNTED = (
    "A pair's captions decide what is asked next, so until they are cached this leaves out up to "
    "24 calls a pair, each with one small crop. --grounder owlvit spares those."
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
    if settings.geometric or settings.semantic or settings.phrases or settings.judge:
        raise InputError(
            "annotate does its own matching: drop look_for, geometric, semantic and judge."
        )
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
        writes=compare.WRITES,
        engine=engine,
        blur=Blur.of(blur, settings),
    ) as folder:
        settings, earlier = folder.detector(settings), compare.earlier_pairs(folder)
        folders = folders_for((pair.id for pair in chosen), "", compare.RESERVED, earlier)
        if not as_settings(vlm).dry_run:
            compare.check_pairs(folder, earlier, chosen, folders)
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
            plan = compare.planned(runner, chosen, folder)
            return CompareResult(**plan, changes=pd.DataFrame(), report=None)
        found = runner.record(chosen, folders, folder, earlier, redetect).at(places)
        rows, copies = found.rows.assign(labels=MODEL_LABELLED), _copies(found, earlier, folder)
        folder.describe(
            labels=MODEL_LABELLED,
            options={"blank": blank},
            detector=runner.describe(),
            vlm=described_vlm(model, folder.path),
        )
        folder.keep(CompareRecord(replace(found, rows=rows, copies=copies), runner.course))
        result = compare.result_of(draw(folder), folder.path)
    advice = f"The masks are {MODEL_LABELLED}. Next: streetdiff review {folder.path}"
    return replace(
        result,
        headline=f"{result.headline}\n{advice}",
        summary={**result.summary, "labels": MODEL_LABELLED},
    )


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


def _copies(
    found: PairsRecord, earlier: PairsRecord | None, folder: OutputFolder
) -> dict[str, str]:
    """The blanked copies in use. If a pair failed, an earlier one may be all that is left of it."""
    used = {path for side in SIDES for path in found.rows[side] if path.startswith(f"{BLANKED}/")}
    files = (folder.path / path for path in sorted(used))
    copies = {
        f"{BLANKED}/{file.name}": keep_copy(folder, file.read_bytes())
        for file in files
        if file.is_file()
    }
    if earlier and (len(copies) < len(used) or found.rows["common_view"].isna().any()):
        return {**earlier.copies, **copies}
    return copies
