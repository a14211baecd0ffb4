"""`view`: what a virtual pinhole camera sees of one photograph."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import PROJECTIONS, camera_of
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.metadata import is_two_to_one
from streetdiff.imagery.pictures import IMAGE_SUFFIXES, ImageLike, PhotoFile, Picture, as_picture
from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.imagery.rendering import render, share_outside
from streetdiff.options import PREPARE, command
from streetdiff.results import Result

LONGEST_SIDE_PX = 8192


@dataclass(frozen=True, kw_only=True)
class ViewResult(Result):
    pixels: Rgb
    outside: float
    """The share of the view that the photograph does not cover, which is black."""


@command(PREPARE)
def view(
    image: ImageLike,
    *,
    out: str | os.PathLike[str] | None = None,
    heading_deg: float | None = None,
    pitch_deg: float = 0.0,
    fov_deg: float = 90.0,
    size: tuple[int, int] = (640, 640),
    source_projection: str | None = None,
    source_fov_deg: float | None = None,
    source_heading_deg: float | None = None,
    overwrite: bool = False,
) -> ViewResult:
    """Render what a virtual pinhole camera sees of a panorama or a photograph with a known lens.

    Args:
        image: A panorama, or a photograph with a known lens. In Python, also a PIL image or a uint8
            RGB array.
        out (FILE; required): An image file to write.
        heading_deg (--heading DEGREES): From north, and by default the photograph's own. A
            photograph with no heading faces 0° at its centre.
        pitch_deg (--pitch DEGREES): Above the horizon.
        fov_deg (--fov DEGREES): From side to side.
        size (WxH): Width and height in pixels, by default 640 each.
        source_projection (NAME): The photograph's own, in place of what its tags say:
            `perspective`, `fisheye` or `equirectangular`.
        source_fov_deg (--source-fov DEGREES): How wide the photograph is, likewise.
        source_heading_deg (--source-heading DEGREES): The heading of its centre, likewise.
        overwrite: Replace the file if it is another picture.

    Returns:
        The view's `pixels`, and the share of them that is `outside` the photograph, and black.

    Raises:
        InputError: The image is unreadable, its lens is unknown, or it shows none of the view.

    Example:
        >>> streetdiff.view("panorama.jpg", heading_deg=90, out="east.jpg")
    """
    _check_view(heading_deg, pitch_deg, fov_deg, size)
    picture = as_picture(image)
    target = None if out is None else _destination(Path(out), picture)
    try:
        pixels = picture.load()
        camera = _source_camera(
            picture, size_of(pixels), source_projection, source_fov_deg, source_heading_deg
        )
    except ItemError as error:
        raise InputError(str(error)) from None
    heading_deg = (camera.heading_deg or 0.0) if heading_deg is None else heading_deg
    virtual = Camera.pinhole(size, fov_deg, heading_deg, pitch_deg)
    if (outside := share_outside(camera, virtual)) == 1:
        raise InputError(
            f"{picture.name} faces {camera.heading_deg or 0:g}° and spans {camera.hfov_deg:.0f}°, "
            "so it shows nothing of that view. Choose another --heading or --pitch."
        )
    rendered = render(pixels, camera, virtual)
    if target:
        with Writer(target.parent, overwrite=overwrite).writing(target) as scratch:
            Image.fromarray(rendered).save(scratch, quality=95)
    headline = f"Rendered {fov_deg:g}° facing {virtual.heading_deg:g}°"
    headline += f" to {target}." if target else "."
    if outside:
        headline += f" {outside:.1%} of it lies outside the photograph, and is black."
    summary = {"out": target, "camera": camera, "view": virtual, "outside": outside}
    return ViewResult(headline=headline, summary=summary, pixels=rendered, outside=outside)


def _check_view(
    heading_deg: float | None, pitch_deg: float, fov_deg: float, size: tuple[int, int]
) -> None:
    if not math.isfinite(heading_deg or 0):
        raise InputError(f"--heading {heading_deg}: give a compass heading in degrees.")
    if not -90 <= pitch_deg <= 90:
        raise InputError(f"--pitch {pitch_deg:g}: give -90 to 90 degrees.")
    if not 1 <= fov_deg < 180:
        raise InputError(f"--fov {fov_deg:g}: a pinhole camera spans from 1° to under 180°.")
    if not all(1 <= side <= LONGEST_SIDE_PX for side in size):
        raise InputError(f"--size {size[0]}x{size[1]}: give sides of 1 to {LONGEST_SIDE_PX}.")


def _destination(path: Path, picture: Picture) -> Path:
    if path.is_dir() or path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"--out {path}: name an image file, such as view.jpg or view.png.")
    if isinstance(picture, PhotoFile) and path.resolve() == picture.path.resolve():
        raise InputError(f"--out {path} is the photograph itself. Choose another name.")
    return path


def _source_camera(
    picture: Picture,
    size: tuple[int, int],
    projection: str | None,
    hfov_deg: float | None,
    heading_deg: float | None,
) -> Camera:
    if projection is not None and projection not in PROJECTIONS:
        raise InputError(
            f"--source-projection {projection}: choose perspective, fisheye or equirectangular."
        )
    if hfov_deg is not None and not 1 <= hfov_deg <= 360:
        raise InputError(f"--source-fov {hfov_deg:g}: give 1 to 360 degrees.")
    stated = {"projection": projection, "hfov": hfov_deg, "heading": heading_deg}
    camera = camera_of(picture, stated)
    if camera is None and projection is None and is_two_to_one(size):
        camera = camera_of(picture, stated | {"projection": "equirectangular"})
    if camera is None:
        raise InputError(
            f"{picture.name} is not a 2:1 panorama, and its tags give no focal length to trust. "
            "Say how wide it is with --source-fov DEGREES."
        )
    return camera
