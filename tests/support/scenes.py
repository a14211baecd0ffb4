"""Panoramas with known contents, photographs taken of them, and files with tags."""

from functools import cache

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.rendering import render

SPHERE = Camera("equirectangular", (1536, 768), heading_deg=0.0)


@cache
def world(seed=0):
    """A panorama of coloured blocks whose edges meet. Each seed is another place."""
    random = np.random.default_rng(seed)
    width, height = SPHERE.size
    pixels = np.full((height, width, 3), 128, np.uint8)
    for _ in range(1200):
        left, top, across, down = random.integers([0, 0, 6, 6], [width, height, 70, 70])
        pixels[top : top + down, np.arange(left, left + across) % width] = random.integers(
            0, 256, 3
        )
    return cv2.GaussianBlur(pixels, (3, 3), 0)


def photograph(heading_deg, hfov_deg=70, seed=0, size=(320, 240)):
    return render(world(seed), SPHERE, Camera.pinhole(size, hfov_deg, heading_deg))


def turned(heading_deg, seed=0):
    """The panorama of a camera whose centre column faces `heading_deg`."""
    return np.roll(world(seed), -round(heading_deg / 360 * SPHERE.size[0]), axis=1)


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def save(path, pixels, *, date=None, at=None, heading=None, focal_35mm=None, rotated=None, **more):
    exif = Image.Exif()
    tags, gps = exif.get_ifd(IFD.Exif), exif.get_ifd(IFD.GPSInfo)
    tags.update({Base[name]: value for name, value in more.pop("tags", {}).items()})
    gps.update({GPS[name]: value for name, value in more.pop("gps", {}).items()})
    if date:
        tags[Base.DateTimeOriginal] = date
    if focal_35mm:
        tags[Base.FocalLengthIn35mmFilm] = focal_35mm
    if rotated:
        exif[Base.Orientation] = rotated
    if heading is not None:
        gps[GPS.GPSImgDirection] = float(heading)
    if at:
        lat, lon = at
        gps[GPS.GPSLatitudeRef], gps[GPS.GPSLatitude] = "NS"[lat < 0], _sexagesimal(lat)
        gps[GPS.GPSLongitudeRef], gps[GPS.GPSLongitude] = "EW"[lon < 0], _sexagesimal(lon)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif.tobytes(), **more)
    return path


def _sexagesimal(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return (*divmod(minutes, 60), round(seconds, 4))


def xmp(*, elements=False, **properties):
    """A packet of these properties, as attributes or as elements."""
    form = "<p:{0}>{1}</p:{0}>" if elements else ' p:{0}="{1}"'
    body = "".join(form.format(*item) for item in properties.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:p="http://ns.google.com/photos/1.0/panorama/"'
        f"{'>' + body if elements else body + '>'}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()
