"""A photograph's camera: from table columns, then its own tags, then the look of a panorama.

The pixels of a wide image show whether it is a sphere, a padded one, or two fisheye discs.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from streetdiff.errors import ItemError
from streetdiff.imagery.cameras import Camera, Crop, Projection, focal_for
from streetdiff.imagery.metadata import (
    WIDEST_FRAME,
    Metadata,
    is_two_to_one,
    read_metadata,
    same_aspect,
)
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture, preview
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

MOST_PADDING = 2
"""Tiles pad a sphere to the next power of two at most."""

MAY_BE_PANORAMA = (
    "it may be a whole, cropped or cylindrical panorama, but no tag says which, so it is "
    "used as a flat photograph. If it is equirectangular, give its projection in a table."
)

_WIDEST_PANORAMA = 12  # All the way round, a wider strip would be under 30° high.
_LEAST_PADDING = 1.01  # A thinner border moves nothing by 2°.
_CROP_COLUMNS = ("crop_left", "crop_top", "crop_width", "crop_height")
MAX_SEAM = 0.22
"""The step across a 2:1 image's seam, as a share of the step between unrelated columns. It was
at most 0.18 in 33 panoramas, and above this in 337 of 347 flat photographs cropped to 2:1."""
MAX_ROUGH_SEAM = 0.5
"""The same, where tags already say that the image goes all the way round."""
BLACK = 16
"""Above the noise that JPEG leaves in black, and a sensor outside its lens's circle."""

Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom, ends excluded."""


def camera_of(picture: Picture, stated: Mapping[str, Any] | None = None) -> Camera | None:
    """The camera that took `picture`, or None if its lens is unknown.

    `stated` holds any of the frames table's camera columns and `heading`; blanks are ignored.
    Raises ItemError if the file is unreadable, or is a wide image that no Camera describes.
    """
    metadata, stated = _metadata(picture), _filled(stated)
    # An unknown heading is drawn as 0 too, and paid replies are stored under the 0.
    columns = ({"heading": 0} if metadata.zero_pose else {}) | metadata.columns | stated
    if "hfov" in stated and "focal" not in stated:
        columns.pop("focal", None)
    try:
        return camera_from_columns(columns | _shape(picture, metadata, stated), metadata.size)
    except ValueError as error:
        raise ItemError(f"{picture.name}: {error}") from None


def is_overruled(picture: Picture, stated: Mapping[str, Any]) -> bool:
    """Whether the camera differs from what `stated`, the standard tags and the seam alone give.

    Keys made without the camera stay valid for every other photograph, and for one that is gone.
    """
    if not isinstance(picture, PhotoFile | InMemory):
        return False
    stated = _filled(stated)
    try:
        metadata = _metadata(picture)
        shape = _shape(picture, metadata, stated)
        guessed = _is_undeclared(metadata, stated) and is_two_to_one(metadata.size)
        if guessed and edges_meet(preview(picture)) != bool(shape):
            return True
    except ItemError:
        return False
    except ValueError:
        return True
    settled = stated.keys() | ({"focal"} if "hfov" in stated else set())
    return bool(metadata.overruled - settled) or "crop_width" in shape


def why_no_camera(metadata: Metadata, stated: Mapping[str, Any]) -> str | None:
    """What to tell the user if `camera_of` gives None. Nothing, for a plain photograph."""
    width, height = metadata.size
    wide = width > WIDEST_FRAME * height or is_two_to_one(metadata.size)
    untagged = _is_undeclared(metadata, stated) and "focal" not in metadata.columns
    if wide and untagged and width <= _WIDEST_PANORAMA * height:
        return MAY_BE_PANORAMA
    return metadata.doubts.get("focal")


def _metadata(picture: Picture) -> Metadata:
    if isinstance(picture, PhotoFile):
        return read_metadata(picture.path)
    return Metadata(size_of(picture.load()))


def _filled(stated: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: v for name, v in (stated or {}).items() if v is not None and v == v}


def _is_declared_sphere(columns: Mapping[str, Any]) -> bool:
    unnamed = "panorama" if columns.get("hfov") == 360 else ""
    return PROJECTIONS.get(columns.get("projection", unnamed)) == "equirectangular"


def _is_undeclared(metadata: Metadata, stated: Mapping[str, Any]) -> bool:
    return not ({"projection", "hfov", "focal"} & stated.keys() or "projection" in metadata.columns)


def _shape(picture: Picture, metadata: Metadata, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that a wide image's pixels add. Raises ValueError if it cannot be used."""
    columns = {**metadata.columns, **stated}
    if columns.get("projection") == "cylindrical":
        raise ValueError(
            "it is a cylindrical panorama. Export it as equirectangular, or set its projection "
            "to perspective in a table to compare it as it is."
        )
    declared, two_to_one = _is_declared_sphere(columns), is_two_to_one(metadata.size)
    unknown = _is_undeclared(metadata, stated)
    if "crop_width" in stated or not (declared or (unknown and two_to_one)):
        return {}
    small = preview(picture)
    if two_to_one and is_dual_fisheye(small):
        raise ValueError(
            "it is an unstitched dual fisheye frame. Stitch it into a panorama with the camera's "
            "own software."
        )
    all_round = columns.get("crop_width", columns.get("hfov", 360) / 360) > 0.999
    if all_round and (padded := _padded_sphere(picture, small, columns)):
        return padded
    if not declared:
        left, _, right, _ = within_black(small)
        sphere = metadata.sphere_camera or edges_meet(small[:, left:right])
        return {"projection": "equirectangular"} if sphere else {}
    if not {"projection", "hfov"} & stated.keys():
        _check_gpano(metadata, small, all_round=all_round)
    return {}


def _padded_sphere(picture: Picture, small: Rgb, columns: Mapping[str, Any]) -> dict[str, Any]:
    """A sphere that was put together from tiles has black to its right and below it."""
    if within_black(small) == (0, 0, *size_of(small)):
        return {}
    pixels = picture.load()
    (width, height), (left, top, right, bottom) = size_of(pixels), within_black(pixels)
    sphere = same_aspect((right - left) / (bottom - top), 2)
    upper_part = columns.get("crop_top") == 0 and bottom == height and (left, top) == (0, 0)
    padding = max(width / (right - left), height / (bottom - top) if sphere else 1)
    if not (sphere or upper_part) or not _LEAST_PADDING < padding <= MOST_PADDING:
        return {}
    if left or top:
        if edges_meet(pixels[top:bottom, left:right]):
            raise ValueError("it is a panorama inside a black border. Crop the border off.")
        return {}  # A part of a sphere, in its place on the whole.
    crop = (0.0, 0.0, width / right, height / bottom if sphere else 2 * height / right)
    return {"projection": "equirectangular", **dict(zip(_CROP_COLUMNS, crop, strict=True))}


def _check_gpano(metadata: Metadata, small: Rgb, *, all_round: bool) -> None:
    """An editor that crops a panorama leaves its tags as they were."""
    aspect, written_for = metadata.size[0] / metadata.size[1], metadata.pano_aspect
    if same_aspect(aspect, written_for or 2):
        return
    # A whole sphere may be stretched to the shape of a video, and a strip may have no crop tags.
    explained = all_round and (written_for is None or aspect < written_for)
    if not (explained and edges_meet(small, MAX_ROUGH_SEAM)):
        raise ValueError(
            "it is a cropped panorama, and its GPano tags do not say which part it shows. Give "
            "its projection and hfov in a table."
        )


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


def _crop(columns: Mapping[str, Any], size: tuple[int, int]) -> Crop:
    """What is not stated follows from square pixels and a centred crop."""
    width = float(columns.get("crop_width") or (columns.get("hfov") or 360) / 360)
    height = float(columns.get("crop_height") or min(1.0, 2 * width * size[1] / size[0]))
    left = float(columns.get("crop_left", (1 - width) / 2))
    return left, float(columns.get("crop_top", (1 - height) / 2)), width, height


def edges_meet(pixels: Rgb, limit: float = MAX_SEAM) -> bool:
    """Whether the left edge continues the right, as in a panorama and not in a crop."""
    columns = resize(pixels, (512, 64)).astype(np.float32)
    seam = np.abs(columns[:, 0] - columns[:, -1]).mean()
    unrelated = np.abs(columns - np.roll(columns, 128, axis=1)).mean()
    return bool(seam < limit * unrelated)


def is_dual_fisheye(pixels: Rgb) -> bool:
    """Whether it is two lit discs side by side, with dark around and between them."""
    side = 64
    brightness = resize(pixels, (2 * side, side)).max(axis=2)
    offsets = (np.arange(side) + 0.5) / side * 2 - 1
    radius = np.tile(np.hypot(offsets, offsets[:, None]), 2)
    inside = np.median(brightness[radius < 0.8])
    dark = brightness < max(BLACK, inside / 4)
    # A sphere with black poles is dark in the corners too, but also above and below the centres.
    rims = (radius < 0.92) & (np.abs(offsets[:, None]) > 0.75)
    return bool(dark[radius > 1.15].mean() > 0.9 and dark[rims].mean() < 0.4)


def within_black(pixels: Rgb) -> Box:
    """The part of an image inside any black borders."""
    green = pixels[..., 1]
    columns = np.flatnonzero(green.mean(axis=0) > BLACK / 2)
    rows = np.flatnonzero(green.mean(axis=1) > BLACK / 2)
    if not (len(columns) and len(rows)):
        return 0, 0, pixels.shape[1], pixels.shape[0]
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
