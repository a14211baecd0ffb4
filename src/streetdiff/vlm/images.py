"""The pixels that a model is shown."""

import base64
import io
from dataclasses import dataclass

import cv2
from PIL import Image

from streetdiff.engine.keys import content_key
from streetdiff.imagery.loading import as_rgb, reading
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import Rgb, encode, shrink_to

LONGEST_SIDE = 1024
"""Above Street View's 640 pixels, and about what hosted models keep of a larger image."""

_PLAIN_JPEG_SEGMENTS = {"APP0"}
"""The JFIF header. Any other segment may hold a rotation, a colour profile or a position."""


def shown(picture: Picture) -> Rgb:
    return shrink_to(picture.load(), LONGEST_SIDE)


@dataclass(frozen=True)
class AsJpeg:
    """A picture that reaches the model as a JPEG of this quality, with no resampling after."""

    source: Picture
    quality: int

    @property
    def name(self) -> str:
        return f"{self.source.name} at JPEG quality {self.quality}"

    @property
    def digest(self) -> str:
        return content_key("jpeg", self.source.digest, self.quality, LONGEST_SIDE)

    def encoded(self) -> bytes:
        return encode(shown(self.source), "JPEG", quality=self.quality)

    def load(self) -> Rgb:
        return as_rgb(Image.open(io.BytesIO(self.encoded())))


def data_url(picture: Picture) -> str:
    """Exactly the pixels of `shown(picture)`. Compressing them again would move the scores."""
    if isinstance(picture, AsJpeg):
        kind, content = "jpeg", picture.encoded()
    elif isinstance(picture, PhotoFile) and _is_plain_jpeg(picture):
        kind, content = "jpeg", picture.path.read_bytes()
    else:  # OpenCV's PNG writer is several times faster than Pillow's.
        _, png = cv2.imencode(".png", cv2.cvtColor(shown(picture), cv2.COLOR_RGB2BGR))
        kind, content = "png", png.tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _is_plain_jpeg(photo: PhotoFile) -> bool:
    """Whether the file can go as it is, at a tenth of the size of a PNG."""
    with reading(photo.path), Image.open(photo.path) as image:
        if image.format != "JPEG" or image.mode != "RGB" or max(image.size) > LONGEST_SIDE:
            return False
        image.load()  # Half a JPEG must fail here, not be paid for.
        return {segment for segment, _ in getattr(image, "applist", ())} <= _PLAIN_JPEG_SEGMENTS
