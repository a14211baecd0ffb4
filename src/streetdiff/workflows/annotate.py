"""`annotate`: proposed masks for unlabelled pairs, for a person to review."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2

from streetdiff.detect.detection import Detection
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.privacy import Blank, blanks_in
from streetdiff.detect.rectify import FramedPair
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.running import EngineName
from streetdiff.engine.stage import Done, content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import columns_of
from streetdiff.imagery.pictures import PhotoFile, Picture, load_rgb
from streetdiff.options import TRAIN, command
from streetdiff.panel.pairs import SIDES, Pair, Photograph
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.pairs import draw
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import BLANKED, OutputFolder, output_folder
from streetdiff.runs.pairs import (
    MODEL_LABELLED,
    CompareRecord,
    Decisions,
    PairsRecord,
    pictures_of,
    places_in,
)
from streetdiff.runs.reruns import Earlier
from streetdiff.runs.runner import PairRunner, described_vlm
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows import compare
from streetdiff.workflows.compare import CompareResult, read_input

METHOD_VERSION = 2
"""Raise this with any change to detect/annotation.py that alters masks."""

_JPEG_LEVELS, _MOST_UNEXPLAINED = 10, 0.005
"""A blanked copy is this near in grey to its photograph, in all but this share of its pixels."""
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
    if settings.geometric or settings.uses_words:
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
        settings, earlier = folder.detector(settings), Earlier(folder)
        folders = compare.claim_folders(earlier, chosen)
        model = open_vlm(vlm, folder.replies, device=settings.device)
        runner = PairRunner(
            settings,
            model,
            folder.results,
            words=partial(_AnnotatePairs, blanked=blank),
            encoding=encoding,
        )
        chosen = _blanked(chosen, Blank(settings), earlier) if blank else chosen
        if as_settings(vlm).dry_run:
            if model and model.compares_images and settings.grounder == "vlm":
                notice(_UNCOUNTED)
            return compare.planned(runner, chosen, folder)
        found = runner.record(chosen, folders, earlier, redetect).at(places)
        rows, copies = (
            found.rows.assign(labels=MODEL_LABELLED),
            _copies(found, earlier.pairs, folder),
        )
        folder.describe(
            labels=MODEL_LABELLED,
            options={"blank": blank},
            detector=runner.describe(),
            vlm=described_vlm(model, folder),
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


def _blanked(pairs: Sequence[Pair], stage: Blank, earlier: Earlier) -> list[Pair]:
    """The pairs on blanked copies. An unreadable photograph stays, to fail its pair later."""
    files, reviewed = earlier.folder.files, _reviewed_copies(pairs, earlier)
    copies = dict(reviewed)
    needed: dict[Path, Photograph] = {}
    for pair, side in product(pairs, SIDES):
        if (pair.id, side) not in reviewed:
            with suppress(ItemError):
                photograph = getattr(pair, side)
                copies[pair.id, side] = copy = _copy_of(photograph, stage, files.root)
                if not files.owns(copy):
                    needed[copy] = photograph
    for outcome in running.run(stage, list(needed.values()), earlier.folder.results):
        if isinstance(outcome, Done):
            files.write(_copy_of(outcome.item, stage, files.root), outcome.value)

    def blanked(pair: Pair, side: str) -> Photograph:
        photograph: Photograph = getattr(pair, side)
        if not ((copy := copies.get((pair.id, side))) and copy.exists()):
            return photograph
        camera = photograph.camera()
        stated = columns_of(camera) if camera else photograph.stated
        return Photograph(PhotoFile(copy), stated, photograph.location)

    return [replace(p, before=blanked(p, "before"), after=blanked(p, "after")) for p in pairs]


def _copy_of(photograph: Photograph, stage: Blank, root: Path) -> Path:
    return root / BLANKED / f"{stage.key(photograph)[:24]}.jpg"


def _reviewed_copies(pairs: Sequence[Pair], earlier: Earlier) -> dict[tuple[str, str], Path]:
    """By pair and side. Another detector blanks otherwise, which would set the review aside."""
    folder, copies = earlier.folder, {}
    reviewed = Decisions(folder.path).bases().keys() & set(earlier.compared.index)
    folder.write_copies(earlier.pairs.copies if earlier.pairs and reviewed else {})
    for pair in (pair for pair in pairs if pair.id in reviewed):
        for side, picture in pictures_of(pair).items():
            name = str(earlier.compared.loc[pair.id, side])
            with suppress(ItemError):
                if name.startswith(f"{BLANKED}/") and _is_made_from(folder.path / name, picture):
                    copies[pair.id, side] = folder.path / name
    return copies


def _is_made_from(copy: Path, photograph: Picture) -> bool:
    """Whether they differ, outside the blanks, by no more than the copy's JPEG explains."""
    blanked, whole = load_rgb(copy), photograph.load()
    if blanked.shape != whole.shape:
        return False
    gaps = cv2.absdiff(*(cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (blanked, whole)))
    return bool(((gaps > _JPEG_LEVELS) & ~blanks_in(blanked)).mean() < _MOST_UNEXPLAINED)


def _copies(
    found: PairsRecord, earlier: PairsRecord | None, folder: OutputFolder
) -> dict[str, str]:
    """The blanked copies in use. If a pair failed, an earlier one may be all that is left of it."""
    used = {path for side in SIDES for path in found.rows[side] if path.startswith(f"{BLANKED}/")}
    files = (folder.path / path for path in sorted(used))
    copies = {
        f"{BLANKED}/{file.name}": folder.keep_copy(file.read_bytes())
        for file in files
        if file.is_file()
    }
    if earlier and (len(copies) < len(used) or found.rows["common_view"].isna().any()):
        return {**earlier.copies, **copies}
    return copies
