"""The files of one compared pair."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.detection import ChangedObject, Detection
from streetdiff.detect.rectify import Decoded
from streetdiff.engine.files import json_file
from streetdiff.engine.paths import without_folders
from streetdiff.engine.writer import Writer
from streetdiff.imagery.pictures import InMemory, PhotoFile
from streetdiff.imagery.pixels import encode
from streetdiff.panel.pairs import Pair
from streetdiff.runs.overlays import overlay, palette_png, quick_png

RESULT = "result.json"
RECORD = "detection.json"
VIEWS = "views"

_DRAWN = ("mask.png", "mask_before.png", "overlay.png")
_RENDERED = ("before.jpg", "after.jpg")
_COPIED = ("before.png", "after.png")

NAMES = frozenset({RESULT, RECORD, VIEWS, *_DRAWN, *_COPIED})
"""All that a pair may put directly in its folder."""


@dataclass(frozen=True)
class Record:
    """What the other files are drawn from. It is written last, so it vouches for them."""

    key: str | None
    """Of the photographs, the settings and the VLM. None if the VLM failed."""
    comparison: Comparison
    photographs: tuple[str, str] | None = None
    """Their digests. Records of release 0.1.0 have none."""

    def as_json(self) -> bytes:
        return _RECORDS.dump_json((self,))[1:-1]

    @staticmethod
    def from_json(text: bytes) -> "Record":
        return _RECORDS.validate_json(b"[%b]" % text)[0]


_RECORDS = TypeAdapter(
    tuple[Record], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def read_record(folder: Path) -> Record | None:
    try:
        return Record.from_json((folder / RECORD).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def digests_of(pair: Pair) -> tuple[str, str]:
    """May raise ItemError."""
    return pair.before.picture.digest, pair.after.picture.digest


def whole_record(folder: Path) -> Record | None:
    """The record in `folder`, if all the files that it vouches for are there."""
    if (record := read_record(folder)) is None:
        return None
    views = (_view_folder(folder, heading) for heading in record.comparison.headings)
    files = [folder / RESULT, *(view / name for view in views for name in _DRAWN)]
    return record if all(file.is_file() for file in files) else None


def photograph_paths(folder: Path, pair: Pair) -> list[Path]:
    """Where the pair's photographs are. An image given in memory has a copy in its folder."""
    pictures = (pair.before.picture, pair.after.picture)
    return [
        picture.path if isinstance(picture, PhotoFile) else folder / name
        for picture, name in zip(pictures, _COPIED, strict=True)
    ]


def overlay_path(folder: Path, heading: str | None) -> Path:
    return _view_folder(folder, heading) / "overlay.png"


def drawn(pair: Pair, record: Record) -> dict[str, bytes]:
    """Each of the pair's files, by its path within the folder, in the order of writing."""
    comparison, pictures = record.comparison, (pair.before.picture, pair.after.picture)
    files = {
        name: encode(picture.pixels, "PNG")
        for picture, name in zip(pictures, _COPIED, strict=True)
        if isinstance(picture, InMemory)
    }
    for sight in comparison.sights(*map(Decoded, pictures)):
        view = _view_folder(Path(), sight.heading)
        files |= {str(view / name): content for name, content in _drawn(sight).items()}
    files[RESULT] = json_file(result_of(comparison))
    return files | {RECORD: record.as_json()}


def write_files(files: Writer, folder: Path, contents: Mapping[str, bytes]) -> None:
    """`contents` take the place of whatever an earlier run wrote for the pair."""
    files.check(folder / name for name in contents)
    clear(files, folder)
    for name, content in contents.items():
        files.write(folder / name, content)


def write_no_result(files: Writer, folder: Path, reason: str) -> None:
    write_files(files, folder, {RESULT: json_file(no_result(reason))})


def no_result(reason: str) -> dict[str, Any]:
    return {"verdict": "cannot_tell", "reason": without_folders(reason), "objects": []}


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


def clear(files: Writer, folder: Path) -> None:
    """Remove a pair's own files, the record first."""
    files.remove(*(folder / name for name in (RECORD, *_DRAWN)))
    for view in list((folder / VIEWS).glob("*/")):
        files.remove(*(view / name for name in (*_DRAWN, *_RENDERED, RESULT)))
    files.remove(folder / RESULT)


def _view_folder(folder: Path, heading: str | None) -> Path:
    return folder if heading is None else folder / VIEWS / heading


def _drawn(sight: Sight) -> dict[str, bytes]:
    masks = [palette_png(sight.detection.mask(side)) for side in ("after", "before")]
    files = dict(zip(_DRAWN, [*masks, quick_png(overlay(sight))], strict=True))
    if sight.heading is not None:
        for name, picture in zip(_RENDERED, (sight.before, sight.after), strict=True):
            files[name] = encode(picture.load(), "JPEG")
        files[RESULT] = json_file(_result(sight.detection))
    return files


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
        "bbox": list(found.bbox),
        "bbox_before": list(found.bbox_before),
        "confidence": round(found.confidence, 3),
    }
