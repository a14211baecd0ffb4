"""Things that the open photographs hold too few of to cut out: signs, road paint, scaffolding.

Each is an RGBA image.
"""

import string
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Rgba = NDArray[np.uint8]

FONTS = [
    Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")
    for name in (
        *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono-Bold", "DejaVuSerif-Bold"),
        *("STIXGeneralBol", "DejaVuSans-BoldOblique"),
    )
]
WHITE, BLACK, RED, YELLOW = (235, 235, 230), (25, 25, 25), (195, 35, 35), (235, 195, 40)
BLUE, GREEN, ORANGE = (30, 75, 160), (35, 120, 70), (235, 115, 30)
SIGN_COLOURS = [(WHITE, BLACK), (BLUE, WHITE), (GREEN, WHITE), (YELLOW, BLACK), (RED, WHITE)]


def sign_faces(rng: Generator) -> tuple[Rgba, Rgba]:
    """One sign, with two different legends."""
    round_sign = rng.random() < 0.45
    width, height = (160, 160) if round_sign else (int(rng.integers(120, 360)), 130)
    paint, ink = SIGN_COLOURS[rng.integers(len(SIGN_COLOURS))]
    if rng.random() < 0.25:
        paint = _any_colour(rng)
        ink = BLACK if sum(paint) > 380 else WHITE
    board = Image.new("RGBA", (width, height), (*paint, 0))
    edge = (0, 0, width - 1, height - 1)
    if round_sign:
        paint, ink, rim = (WHITE, BLACK, RED) if rng.random() < 0.7 else (paint, ink, ink)
        ImageDraw.Draw(board).ellipse(edge, paint, rim, int(rng.integers(10, 24)))
        letters, lengths = string.digits, np.array([2, 2])
    else:
        ImageDraw.Draw(board).rectangle(edge, paint, ink, int(rng.integers(0, 8)))
        letters, lengths = (
            string.ascii_uppercase,
            rng.integers(2, 4) + rng.integers(0, width // 60, 2),
        )
    first, second = ("".join(rng.choice(list(letters), n, replace=False)) for n in lengths)
    if round_sign and first[0] != second[0] and rng.random() < 0.7:
        first, second = first[0] + "0", second[0] + "0"
    font, fill = FONTS[rng.integers(len(FONTS))], rng.uniform(0.45, 0.62 if round_sign else 0.9)
    return _lettered(board, first, font, ink, fill), _lettered(board, second, font, ink, fill)


def road_paint(rng: Generator) -> Rgba:
    """A crossing, a lane, hatching or lettering, seen from above with the far end at the top."""
    plan = np.zeros((256, 256, 4), np.uint8)
    line = (*(WHITE if rng.random() < 0.85 else YELLOW), 255)
    plan[..., :3] = line[:3]
    style = rng.choice(["crossing", "lane", "hatching", "lettering"], p=[0.42, 0.42, 0.06, 0.1])
    if style == "crossing":
        period = 256 / rng.uniform(4, 11)
        stripes = np.arange(256) % period < period * rng.uniform(0.45, 0.6)
        near = int(rng.integers(130, 256))
        plan[max(0, near - int(rng.integers(70, 200))) : near, stripes] = line
        return plan if rng.random() < 0.8 else np.ascontiguousarray(plan.swapaxes(0, 1))
    if style == "lane":
        left = int(rng.integers(0, 150))
        right = left + int(rng.integers(60, 105))
        colour = [(55, 145, 85), (170, 70, 60), (60, 110, 180), _any_colour(rng)][rng.integers(4)]
        plan[:, left:right] = (*colour, int(rng.integers(150, 255)))
        if rng.random() < 0.7:
            plan[:, left : left + 6] = plan[:, right - 6 : right] = line
        if rng.random() < 0.4:
            for row in (150, 200):
                cv2.circle(plan, ((left + right) // 2, row), 20, line, 4)
        return plan
    if style == "hatching":
        for start in range(-256, 256, int(rng.integers(40, 70))):
            cv2.line(plan, (start, 0), (start + 256, 256), line, 14)
        return plan
    word = "".join(rng.choice(list(string.ascii_uppercase), rng.integers(2, 5)))
    return _lettered(Image.fromarray(plan), word, FONTS[1], line[:3], 0.95)


def scaffolding(rng: Generator) -> Rgba:
    """Standards, decks and braces, with or without netting."""
    netting = [WHITE, GREEN, BLUE, (130, 130, 130)][rng.integers(4)]
    frame = np.full((300, 300, 4), (*netting, rng.choice([0, 0, 90, 170])), np.uint8)
    steel = (*(int(rng.integers(50, 210)),) * 3, 255)
    deck = (*rng.uniform(0.4, 1.2) * np.array([160, 135, 95]), 255)
    bay, lift = (int(side) for side in rng.integers(28, 65, 2))
    for y in range(0, 300, lift):
        cv2.line(frame, (0, y), (300, y), deck, int(rng.integers(3, 6)))
        cv2.line(frame, (0, y + lift // 2), (300, y + lift // 2), steel, 1)
        for x in range(0, 300, bay):
            cv2.line(frame, (x, y), (x, y + lift), steel, 2)
            if rng.random() < 0.3:
                cv2.line(frame, (x, y), (x + bay, y + lift), steel, 2)
    return frame


def street_furniture(rng: Generator) -> Rgba:
    """A shaded box, a striped barrier or a cone."""
    width, height = (int(side) for side in rng.integers(60, 160, 2))
    style = rng.choice(["box", "barrier", "cone"], p=[0.6, 0.25, 0.15])
    colour = _any_colour(rng) if style == "box" else [RED, ORANGE][rng.integers(2)]
    thing = np.full((height, width, 4), (*colour, 255), np.uint8)
    y, x = np.indices((height, width))
    if style == "box":
        thing[(y < height * rng.uniform(0.05, 0.2)) | (x > width * rng.uniform(0.7, 1)), :3] //= 2
        corner = rng.integers(5, 30, 2)
        opposite = corner + rng.integers(10, 30, 2)
        cv2.rectangle(thing, corner.tolist(), opposite.tolist(), (*_any_colour(rng), 255), -1)
    elif style == "barrier":
        thing[(x + y * rng.integers(2)) % 40 < 20, :3] = WHITE
        thing[(y % (height // 2 + 1) > height // 3) & (x > 6) & (x < width - 6), 3] = 0
    else:
        thing[y * 5 // height % 2 == 1, :3] = WHITE
        thing[np.abs(x / width - 0.5) > 0.08 + 0.35 * y / height, 3] = 0
    thing[..., :3] = thing[..., :3] * np.linspace(1, rng.uniform(0.6, 1), height)[:, None, None]
    return thing


def _lettered(board: Image.Image, text: str, font: Path, ink: tuple[int, ...], fill: float) -> Rgba:
    """`text` in the middle of `board`, across the share `fill` of its width."""
    size = 100 * fill * board.width / ImageFont.truetype(font, 100).getlength(text)
    face, lettered = ImageFont.truetype(font, min(size, 0.75 * board.height)), board.copy()
    ImageDraw.Draw(lettered).text((board.width / 2, board.height / 2), text, ink, face, "mm")
    return np.array(lettered)


def _any_colour(rng: Generator) -> tuple[int, int, int]:
    red, green, blue = rng.integers(15, 240, 3).tolist()
    return red, green, blue
