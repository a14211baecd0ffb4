"""Masks as palette images, and drawn over their photographs."""

import io
import math
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import ChangedObject, Labels, MaskClass, Side
from streetdiff.imagery.pixels import Mask, Rgb, shrink_to, size_of
from streetdiff.runs.pairs import described
from streetdiff.wording import spaced

COLOURS = {
    MaskClass.UNCHANGED: "#000000",
    MaskClass.OBJECT: "#ff3d2e",
    MaskClass.VEGETATION: "#ffd21f",
    MaskClass.NOT_IN_VIEW: "#8793a0",
    MaskClass.TRANSIENT: "#56b4e9",
}
"""Brighter than the figures' palette, to stand out against brick and leaves."""
LEGEND = {
    MaskClass.OBJECT: "object new or missing",
    MaskClass.VEGETATION: "vegetation",
    MaskClass.TRANSIENT: "person or vehicle",
    MaskClass.NOT_IN_VIEW: "not in the common view",
}

_INK = "#1f2933"
_OVERLAY_SIDE = 1024
_STACKED_FROM = 2.0
"""Photographs this much wider than high go one above the other."""
_TINT = 0.22
_VEIL = 0.6
_MOST_TAGS = 6
_BAR_PX = 32
_GAP_PX = 8
_FONT = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"


def palette_png(mask: Labels) -> bytes:
    """A PNG whose pixel values are the classes, and which a viewer shows in their colours."""
    image = Image.fromarray(mask)
    image.putpalette([value for kind in MaskClass for value in ImageColor.getrgb(COLOURS[kind])])
    buffer = io.BytesIO()
    image.save(buffer, "PNG", bits=8)
    return buffer.getvalue()


def quick_png(pixels: Rgb) -> bytes:
    """OpenCV writes a photograph several times faster than Pillow, at about the same size."""
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def marked(sight: Sight, side: Side, longest_side: int) -> Rgb:
    """That photograph with its changes outlined. One that it does not show has no tint or tag.

    Nothing is blurred here: what is sent on takes a sight that has passed a Blurrer.
    """
    detection = sight.detection
    whole = (sight.before if side == "before" else sight.after).load()
    pixels = shrink_to(whole, longest_side).copy()
    if detection.obstacle:
        return pixels
    size = size_of(pixels)
    ids, mask = (
        cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for labels in (detection.ids(side), detection.mask(side))
    )
    _tint(pixels, mask == MaskClass.NOT_IN_VIEW, MaskClass.NOT_IN_VIEW, _VEIL)
    shown = [o for o in detection.objects if o.seen_in == side or o.direction == "altered"]
    for found in sorted(detection.objects, key=lambda o: o.mask_class == MaskClass.OBJECT):
        region = ids == found.id
        if found in shown:
            _tint(pixels, region, found.mask_class, _TINT)
        outlines, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        colour = ImageColor.getrgb(COLOURS[found.mask_class])
        cv2.drawContours(pixels, outlines, -1, colour, 2 if found in shown else 1, cv2.LINE_AA)
    lasting = sorted(set(shown) & set(detection.lasting), key=lambda o: (-o.confidence, o.id))
    return _tagged(pixels, lasting[:_MOST_TAGS], side, size[0] / whole.shape[1])


def overlay(sight: Sight) -> Rgb:
    """Before and after, marked, with the verdict and a legend."""
    panels = [Image.fromarray(marked(sight, side, _OVERLAY_SIDE)) for side in ("before", "after")]
    first, second = panels
    stacked = first.width >= _STACKED_FROM * first.height
    corner = (0, _BAR_PX + first.height) if stacked else (first.width + _GAP_PX, 0)
    font = ImageFont.truetype(_FONT, 15)
    legend_px = sum(round(font.getlength(text)) + 44 for text in LEGEND.values())
    width = max(first.width, corner[0] + second.width, legend_px)
    height = max(first.height, corner[1] + second.height) + 2 * _BAR_PX
    sheet = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(sheet)
    titles = ("Before", f"After: {spaced(sight.detection.verdict)}")
    for panel, title, (left, top) in zip(panels, titles, ((0, 0), corner), strict=True):
        sheet.paste(panel, (left, top + _BAR_PX))
        draw.text((left + _GAP_PX, top + _BAR_PX / 2), title, _INK, font, anchor="lm")
    left, middle = _GAP_PX, height - _BAR_PX // 2
    for kind, text in LEGEND.items():
        draw.rounded_rectangle((left, middle - 7, left + 14, middle + 7), 3, COLOURS[kind])
        draw.text((left + 21, middle), text, _INK, font, anchor="lm")
        left += round(font.getlength(text)) + 44
    return np.array(sheet)


def _tint(pixels: Rgb, region: Mask, kind: MaskClass, share: float) -> None:
    colour = np.array(ImageColor.getrgb(COLOURS[kind]))
    blend = np.column_stack([(1 - share) * np.eye(3), share * colour])
    cv2.copyTo(cv2.transform(pixels, blend), region.view(np.uint8), pixels)


def _tagged(pixels: Rgb, objects: list[ChangedObject], side: Side, scale: float) -> Rgb:
    """A tag above each object, unless it would cover the tag of a likelier one."""
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    font = ImageFont.truetype(_FONT, max(12, math.isqrt(image.width * image.height) // 33))
    taken = np.zeros(pixels.shape[:2], bool)
    for found in objects:
        box = found.bbox_before if side == "before" else found.bbox
        text = described(found)
        width, height = round(font.getlength(text)) + 10, round(font.size) + 8
        left = max(0, min(round(box[0] * scale), image.width - width))
        top = max(0, round(box[1] * scale) - height - 2)
        spot = taken[top : top + height, left : left + width]
        if not spot.any():
            spot[:] = True
            draw.rounded_rectangle((left, top, left + width, top + height), 3, _INK)
            draw.text((left + 5, top + height / 2), text, "white", font, anchor="lm")
    return np.array(image)


_FINENESS = 2
"""Contours run through the centres of edge pixels. On a finer grid they lose less of the mask."""


def polygons(mask: Mask, *, holes: bool, tolerance_px: float = 0.5) -> list[list[float]]:
    """Each as x, y, x, y, … from the picture's top left corner."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        return []
    part = mask[top : top + height, left : left + width].astype(np.uint8)
    fine = cv2.resize(part, None, fx=_FINENESS, fy=_FINENESS, interpolation=cv2.INTER_NEAREST)
    which = cv2.RETR_LIST if holes else cv2.RETR_EXTERNAL
    contours, _ = cv2.findContours(fine, which, cv2.CHAIN_APPROX_SIMPLE)
    rings = (cv2.approxPolyDP(one, tolerance_px * _FINENESS, closed=True) for one in contours)
    return [
        ((ring[:, 0] + 0.5) / _FINENESS + (left, top)).ravel().tolist()
        for ring in rings
        if len(ring) >= 3
    ]
