"""The files in each compared pair's folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import streetdiff
from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.detection import ChangedObject, Detection
from streetdiff.detect.rectify import Decoded
from streetdiff.engine import running
from streetdiff.engine.stage import Done, Stage, content_key, file_digest
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import encode
from streetdiff.publishing.overlays import overlay, palette_png, quick_png
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.pairs import ComparedPair, PairResults
from streetdiff.runs.reruns import Earlier

RESULT, DETECTION, VIEWS, OVERLAY = "result.json", "detection.json", "views", "overlay.png"
MASKS = {"after": "mask.png", "before": "mask_before.png"}

_RENDERED = ("before.jpg", "after.jpg")
NAMES = frozenset({RESULT, DETECTION, VIEWS, OVERLAY, *MASKS.values(), "before.png", "after.png"})
"""All that a pair may put directly in its folder."""


def check_folders(earlier: Earlier, folders: Mapping[str, str]) -> None:
    """Refuse now if another's file is in the way of a pair whose folder is new."""
    files = earlier.folder.files
    new = (files.root / folder for folder in folders.values() if folder not in earlier.folders)
    files.check(folder / name for folder in new for name in NAMES - {VIEWS})


def write_pair_files(folder: OutputFolder, results: PairResults) -> list[str]:
    """Pictures that are as they would be drawn now are left alone.

    Returns the ids of the pairs whose pictures are not, but cannot be drawn for want of their
    photographs. Those pictures stay.
    """
    files, stale = folder.files, []
    uncompared = results.rows["common_view"].isna()
    for pair, failed in zip(results.compared(), uncompared, strict=True):
        if pair.comparison is None:
            if failed:
                files.write_json(pair.folder / RESULT, no_result(pair.reason))
            else:  # The store has lost its comparison, so these files may be all that is left.
                files.spare(pair.folder / name for name in NAMES)
            continue
        files.write(pair.folder / DETECTION, folder.comparisons.get(pair.address or "") or "")
        for name, content in _results(pair.comparison).items():
            files.write_json(pair.folder / name, content)
        files.spare(pair.folder / name for name in _picture_names(pair.comparison))
        if not is_as_chosen(pair, folder.blur, by_this_release=True):
            stale.append(pair.id)
    return _draw(folder, results, stale) if stale else []


def is_as_chosen(pair: ComparedPair, blur: Blurrer, *, by_this_release: bool = False) -> bool:
    """Whether the pair's masks and pictures are on disk as they were drawn with such blurring."""
    release, digests = json.loads(blur.store().get(_drawn_key(pair, blur)) or '["", {}]')
    if by_this_release and release != streetdiff.__version__:
        return False
    files = {pair.folder / name: digest for name, digest in digests.items()}
    return bool(files) and all(
        file.is_file() and file_digest(file) == digest for file, digest in files.items()
    )


def overlay_path(folder: Path, heading: str | None) -> Path:
    return folder / _in_view(heading, OVERLAY)


def no_result(reason: str) -> dict[str, Any]:
    return {"verdict": "cannot_tell", "reason": reason, "objects": []}


def result_of(comparison: Comparison) -> dict[str, Any]:
    """The contents of result.json."""
    if not comparison.framing.all_round:
        return _result(comparison.detections[0])
    views = [
        {"heading": int(heading or 0), "folder": f"{VIEWS}/{heading}", **_result(detection)}
        for heading, detection in zip(comparison.headings, comparison.detections, strict=True)
    ]
    objects = [found | {"view": view["heading"]} for view in views for found in view["objects"]]
    return _verdict(comparison) | {"objects": objects, "views": views}


@dataclass(frozen=True)
class _ToDraw:
    pair: ComparedPair
    shown: Sequence[Picture]
    """Its photographs, blurred. A worker has no store to do that with."""


class DrawPairs(Stage[_ToDraw, dict[str, bytes]]):
    title = "Drawing masks"
    value_type = dict[str, bytes]
    stored = False
    threads = 2

    def key(self, item: _ToDraw) -> str:
        return content_key("draw", item.pair.id)

    def __call__(self, item: _ToDraw) -> dict[str, bytes]:
        assert item.pair.comparison is not None
        return pictures_of(item.pair.comparison, item.shown)


def pictures_of(comparison: Comparison, photographs: Sequence[Picture]) -> dict[str, bytes]:
    """A pair's masks and pictures, by their paths in its folder. Nothing is blurred here."""
    files = _masks(comparison)
    for sight in comparison.sights(*map(Decoded, photographs)):
        files |= _pictures(sight)
    return files


def _draw(folder: OutputFolder, results: PairResults, ids: Sequence[str]) -> list[str]:
    blur, undrawn = folder.blur, dict.fromkeys(ids)

    def blurred() -> Iterator[_ToDraw]:
        for pair in results.compared(ids):
            try:
                yield _ToDraw(pair, (blur(pair.before), blur(pair.after)))
            except ItemError:
                continue

    blur.search_ahead(one for pair in results.compared(ids) for one in (pair.before, pair.after))
    for outcome in running.run(DrawPairs(), blurred(), folder.results, total=len(ids)):
        if isinstance(outcome, Done):
            pair = outcome.item.pair
            for name, content in outcome.value.items():
                folder.files.write(pair.folder / name, content)
            digests = {name: file_digest(pair.folder / name) for name in outcome.value}
            folder.results.put(
                _drawn_key(pair, blur), json.dumps([streetdiff.__version__, digests])
            )
            del undrawn[pair.id]
    for pair in results.compared(undrawn):
        for name, content in _masks(pair.comparison).items() if pair.comparison else ():
            folder.files.write(pair.folder / name, content)
    return [p.id for p in results.compared(undrawn) if not is_as_chosen(p, blur)]


def _drawn_key(pair: ComparedPair, blur: Blurrer) -> str:
    """Under it the store has the release that drew the pair's pictures, and their digests."""
    return content_key("drawn", pair.address, blur.method)


def _in_view(heading: str | None, name: str) -> str:
    return name if heading is None else f"{VIEWS}/{heading}/{name}"


def _picture_names(comparison: Comparison) -> list[str]:
    names = [*MASKS.values(), OVERLAY, *(_RENDERED if comparison.framing.all_round else ())]
    return [_in_view(heading, name) for heading in comparison.headings for name in names]


def _masks(comparison: Comparison) -> dict[str, bytes]:
    return {
        _in_view(heading, MASKS[side]): palette_png(detection.mask(side))
        for heading, detection in zip(comparison.headings, comparison.detections, strict=True)
        for side in ("after", "before")
    }


def _pictures(sight: Sight) -> dict[str, bytes]:
    files = {OVERLAY: quick_png(overlay(sight))}
    if sight.heading is not None:
        for name, picture in zip(_RENDERED, (sight.before, sight.after), strict=True):
            files[name] = encode(picture.load(), "JPEG")
    return {_in_view(sight.heading, name): content for name, content in files.items()}


def _results(comparison: Comparison) -> dict[str, Any]:
    """Each result.json, by its path."""
    views = zip(comparison.headings, comparison.detections, strict=True)
    own = {_in_view(heading, RESULT): _result(detection) for heading, detection in views}
    return own | {RESULT: result_of(comparison)}


def _result(detection: Detection) -> dict[str, Any]:
    captions = {"captions": asdict(detection.captions)} if detection.captions else {}
    return _verdict(detection) | {"objects": list(map(_object, detection.objects))} | captions


def _verdict(found: Detection | Comparison) -> dict[str, Any]:
    return {
        "verdict": found.verdict,
        "reason": found.reason,
        "confidence": round(found.confidence, 3),
        "common_view": round(found.common_view, 3),
    }


def _object(found: ChangedObject) -> dict[str, Any]:
    return {
        "class": int(found.mask_class),
        "direction": found.direction,
        "label": found.label,
        "kind": found.kind,
        "found_by": found.found_by,
        "bbox": list(found.bbox),
        "bbox_before": list(found.bbox_before),
        "confidence": round(found.confidence, 3),
    }
