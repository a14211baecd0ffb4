"""A photograph's camera: from table columns, then its own tags, then the look of a panorama."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streetdiff.errors import ItemError
from streetdiff.imagery.cameras import Camera, Crop, Projection, focal_for
from streetdiff.imagery.metadata import Metadata, read_metadata
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import Rgb, resize, size_of

PROJECTIONS: Mapping[str, Projection] = {
    "perspective": "perspective",
    "pinhole": "perspective",
    "rectilinear": "perspective",
    "flat": "perspective",
    "brown": "perspective",
    "fisheye": "fisheye",
    "equirectangular": "equirectangular",
    "spherical": "equirectangular",
    "panorama": "equirectangular",
}

MAX_SEAM = 0.22
"""The step across a 2:1 image's seam, as a share of the step between unrelated columns. It was
at most 0.18 in 33 panoramas, and above this in 126 of 127 flat photographs cropped to 2:1."""

_CROP_COLUMNS = ("crop_left", "crop_top", "crop_width", "crop_height")


def camera_of(picture: Picture, stated: Mapping[str, Any] | None = None) -> Camera | None:
    """The camera that took `picture`, or None if its lens is unknown. May raise ItemError.

    `stated` holds any of the frames table's camera columns and `heading`; blanks are ignored.
    """
    if isinstance(picture, PhotoFile):
        metadata = read_metadata(picture.path)
    else:
        metadata = Metadata(size_of(picture.load()), {})
    stated = {name: v for name, v in (stated or {}).items() if v is not None and v == v}
    columns = {**metadata.columns, **stated}
    if "hfov" in stated and "focal" not in stated:
        columns.pop("focal", None)
    width, height = metadata.size
    undeclared = not ({"projection", "hfov"} & columns.keys() or "focal" in stated)
    if undeclared and abs(width - 2 * height) <= 2 and edges_meet(picture.load()):
        columns["projection"] = "equirectangular"
    try:
        return camera_from_columns(columns, metadata.size)
    except ValueError as error:
        raise ItemError(f"{picture.name}: {error}") from None


def camera_from_columns(columns: Mapping[str, Any], size: tuple[int, int]) -> Camera | None:
    """`columns` has no blanks. Raises ValueError if they describe no possible camera."""
    hfov_deg = columns.get("hfov")
    projection = PROJECTIONS[columns.get("projection", "panorama" if hfov_deg == 360 else "flat")]
    pose: dict[str, Any] = {
        "heading_deg": float(columns["heading"]) % 360 if "heading" in columns else None,
        "pitch_deg": float(columns.get("pitch", 0)),
        "roll_deg": float(columns.get("roll", 0)),
    }
    if projection == "equirectangular":
        return Camera(projection, size, crop=_crop(columns, size), **pose)
    if columns.get("focal", 0) > 0:
        k1, k2 = float(columns.get("k1", 0)), float(columns.get("k2", 0))
        return Camera(projection, size, float(columns["focal"]), k1, k2, **pose)
    if not hfov_deg:
        return None
    if projection == "perspective" and hfov_deg >= 180:
        raise ValueError(
            f"a perspective camera cannot span {hfov_deg:g}°. "
            "Set its projection to fisheye or equirectangular."
        )
    return Camera(projection, size, focal_for(size, hfov_deg, projection), **pose)


def columns_of(camera: Camera) -> dict[str, Any]:
    """The table columns from which `camera_of` gets this camera back."""
    lens = (
        dict(zip(_CROP_COLUMNS, camera.crop, strict=True))
        if camera.is_panorama
        else {"focal": camera.focal, "k1": camera.k1, "k2": camera.k2}
    )
    pose = {"heading": camera.heading_deg, "pitch": camera.pitch_deg, "roll": camera.roll_deg}
    return {"projection": camera.projection, **lens, **pose}


def edges_meet(pixels: Rgb) -> bool:
    """Whether the left edge continues the right, as in a panorama and not in a 2:1 crop."""
    columns = resize(pixels, (512, 64)).astype(np.float32)
    seam = np.abs(columns[:, 0] - columns[:, -1]).mean()
    unrelated = np.abs(columns - np.roll(columns, 128, axis=1)).mean()
    return bool(seam < MAX_SEAM * unrelated)


def _crop(columns: Mapping[str, Any], size: tuple[int, int]) -> Crop:
    """What is not stated follows from square pixels and a centred crop."""
    width = min(1.0, float(columns.get("crop_width") or (columns.get("hfov") or 360) / 360))
    height = min(1.0, float(columns.get("crop_height") or 2 * width * size[1] / size[0]))
    left = float(columns.get("crop_left", (1 - width) / 2))
    return left, float(columns.get("crop_top", (1 - height) / 2)), width, height
