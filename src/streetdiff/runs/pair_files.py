"""The files of one compared pair."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture
from streetdiff.imagery.pixels import encode
from streetdiff.panel.pairs import Pair
from streetdiff.runs.blurring import is_as_chosen, publishable, write_picture
from streetdiff.runs.overlays import overlay, palette_png, quick_png

RESULT = "result.json"
RECORD = "detection.json"
VIEWS = "views"
OVERLAY = "overlay.png"

_DRAWN = ("mask.png", "mask_before.png", OVERLAY)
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


def pictures_of(pair: Pair) -> tuple[Picture, Picture]:
    return pair.before.picture, pair.after.picture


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
    return _view_folder(folder, heading) / OVERLAY


def drawn(pair: Pair, record: Record, shown: Sequence[Picture] = ()) -> dict[str, bytes]:
    """Each of the pair's files, by its path within the folder, in the order of writing.

    `shown` are its photographs made `publishable`, for a worker that has no store.
    """
    comparison, pictures = record.comparison, pictures_of(pair)
    files = {
        name: encode(picture.pixels, "PNG")
        for picture, name in zip(pictures, _COPIED, strict=True)
        if isinstance(picture, InMemory)
    }
    files |= _of_each_view(comparison, shown or pictures)
    files[RESULT] = json_file(result_of(comparison))
    return files | {RECORD: record.as_json()}


def write_files(files: Writer, folder: Path, contents: Mapping[str, bytes]) -> None:
    """`contents` take the place of whatever an earlier run wrote for the pair."""
    files.check(folder / name for name in contents)
    clear(files, folder)
    _write(files, folder, contents)


def update_pictures(files: Writer, folder: Path, photographs: Sequence[Picture]) -> bool:
    """Draw a pair's pictures again if they are not blurred, or sharp, as is now wanted.

    False if they should be, but its photographs have gone or been exchanged.
    """
    overlays = [*folder.glob(OVERLAY), *folder.glob(f"{VIEWS}/*/{OVERLAY}")]
    if all(map(is_as_chosen, overlays)):
        return True
    with suppress(ItemError):
        record = read_record(folder)
        if record and record.photographs in (None, tuple(one.digest for one in photographs)):
            _write(files, folder, _of_each_view(record.comparison, photographs))
            return True
    return False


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


def _write(files: Writer, folder: Path, contents: Mapping[str, bytes]) -> None:
    for name, content in contents.items():
        if Path(name).name == OVERLAY:
            write_picture(files, folder / name, content)
        else:
            files.write(folder / name, content)


def _of_each_view(comparison: Comparison, photographs: Sequence[Picture]) -> dict[str, bytes]:
    return {
        str(_view_folder(Path(), sight.heading) / name): content
        for sight in comparison.sights(*(Decoded(publishable(one)) for one in photographs))
        for name, content in _drawn(sight).items()
    }


def _drawn(sight: Sight) -> dict[str, bytes]:
    masks = [palette_png(sight.detection.mask(side)) for side in ("after", "before")]
    files = {}
    if sight.heading is not None:
        for name, picture in zip(_RENDERED, (sight.before, sight.after), strict=True):
            files[name] = encode(picture.load(), "JPEG")
        files[RESULT] = json_file(_result(sight.detection))
    # The overlay comes last, since it vouches for how the others were drawn.
    return files | dict(zip(_DRAWN, [*masks, quick_png(overlay(sight))], strict=True))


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
