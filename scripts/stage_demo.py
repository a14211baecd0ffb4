"""Make the demo's panel from four of OpenCV's sample photographs.

    python scripts/stage_demo.py /usr/share/doc/opencv-doc/examples/data

The photographs are in Debian's opencv-doc. Each later visit is one of them, taken again in
software under other light and with the camera moved a little, with or without a drawn object.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

PANEL = Path(__file__).parents[1] / "src" / "streetdiff" / "workflows" / "demo_panel"
FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
FINE = 4
"""Objects are drawn this much finer than the photograph, then reduced."""
LIGHT = 0.62
"""How bright white paint looks in these overcast photographs."""
random = np.random.default_rng(0)


def lettered(
    size: tuple[int, int], colour: str, lines: list[tuple[str, int, int, str]]
) -> Image.Image:
    """A flat board. Each line is its text, its height on the board, its size and its colour."""
    board = Image.new("RGBA", size, colour)
    for text, row, points, ink in lines:
        font = ImageFont.truetype(FONTS / "DejaVuSans-Bold.ttf", points)
        ImageDraw.Draw(board).text((size[0] / 2, row), text, ink, font, anchor="mm")
    return board


def banner() -> Image.Image:
    cloth = lettered(
        (300, 560),
        "#1d5f86",
        [
            ("OPEN", 330, 74, "#f2ead8"),
            ("HUIS", 410, 74, "#f2ead8"),
            ("12 mei", 495, 44, "#e8b84a"),
        ],
    )
    draw = ImageDraw.Draw(cloth)
    draw.polygon([(55, 150), (150, 50), (245, 150)], "#e8b84a")
    draw.rectangle((78, 150, 222, 255), "#e8b84a")
    draw.rectangle((130, 185, 170, 255), "#1d5f86")
    folds = 1 + 0.07 * np.sin(np.add.outer(np.arange(560) / 130, np.arange(300) / 17))
    pixels = np.array(cloth, float)
    pixels[..., :3] *= folds[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def shop_sign() -> Image.Image:
    board = lettered((800, 170), "#17452f", [("BAKKERIJ", 85, 120, "#efdca0")])
    ImageDraw.Draw(board).rectangle((8, 8, 791, 161), outline="#efdca0", width=6)
    return board


def road_sign() -> Image.Image:
    sign = Image.new("RGBA", (240, 820))
    draw = ImageDraw.Draw(sign)
    for column, grey in zip(range(108, 132, 4), (95, 150, 175, 150, 115, 80), strict=True):
        draw.rectangle((column, 100, column + 4, 820), (grey, grey + 3, grey + 6))
    draw.ellipse((0, 0, 239, 239), "#e6e3dd")
    draw.ellipse((7, 7, 232, 232), "#c8202a")
    draw.rectangle((38, 98, 201, 141), "#f1eee8")
    return sign


def placed(
    photograph: np.ndarray, thing: Image.Image, corners: list[tuple[int, int]]
) -> np.ndarray:
    """`thing` at four corners, clockwise from top left, in the photograph's dull light."""
    height, width = photograph.shape[:2]
    own = np.float32([(0, 0), (thing.width, 0), thing.size, (0, thing.height)])
    warp = cv2.getPerspectiveTransform(own, np.float32(corners) * FINE)
    pixels = np.array(thing, np.float32)
    pixels[..., :3] *= np.linspace(1.1, 0.85, thing.height)[:, None, None] * pixels[..., 3:] / 255
    fine = cv2.warpPerspective(pixels, warp, (width * FINE, height * FINE))
    layer = cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)
    layer = cv2.GaussianBlur(layer, (0, 0), 0.45)
    cover = layer[..., 3:] / 255
    shadow = np.roll(cv2.GaussianBlur(cover, (0, 0), 1.8), 2, axis=0)[..., None]
    grime = 1 + cv2.GaussianBlur(random.normal(0, 0.4, (height, width)), (0, 0), 2.5)[..., None]
    return photograph * (1 - 0.45 * shadow) * (1 - cover) + layer[..., :3] * LIGHT * grime


def retaken(
    photograph: np.ndarray,
    *,
    turn_deg: Sequence[float] = (0, 0, 0),
    zoom: float = 1.06,
    gamma: float = 1,
    tint: Sequence[float] = (1, 1, 1),
    blur: float = 0,
) -> np.ndarray:
    height, width = photograph.shape[:2]

    def lens(focal: float) -> np.ndarray:
        return np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])

    turn = cv2.Rodrigues(np.radians(np.float64(turn_deg)))[0]
    warp = lens(620 * zoom) @ turn @ np.linalg.inv(lens(620))
    view = cv2.warpPerspective(
        photograph, warp, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    view = cv2.GaussianBlur(view, (0, 0), blur) if blur else view
    lit = 255 * (view.clip(0, 255) / 255) ** gamma * tint
    return lit + random.normal(0, 1.2, lit.shape)


def main(source: Path) -> None:
    bridge, lane, offices, palace = (
        np.array(Image.open(source / f"{name}.jpg"), float)
        for name in ("leuvenA", "leuvenB", "building", "home")
    )
    offices = cv2.resize(offices[:, :800], (640, 480), interpolation=cv2.INTER_AREA)
    with_signs = placed(bridge, shop_sign(), [(606, 288), (738, 288), (738, 316), (606, 316)])
    with_signs = placed(with_signs, road_sign(), [(62, 226), (140, 226), (140, 478), (62, 478)])
    with_banner = placed(lane, banner(), [(126, 150), (184, 170), (182, 312), (123, 305)])
    warm, cool = (1.04, 1.0, 0.94), (0.93, 0.99, 1.07)
    visits = {
        "bridge": bridge,
        "bridge_signs": retaken(with_signs, turn_deg=(0.5, -1, 0.6), gamma=0.78, tint=warm),
        "lane": lane,
        "lane_earlier": lane,  # It has two invented dates, and a file may have only one.
        "lane_banner": retaken(with_banner, turn_deg=(-0.5, 1, -0.5), gamma=0.78),
        "offices": offices,
        "offices_cool": retaken(offices, turn_deg=(-1, 2, -1), zoom=1.13, gamma=1.3, tint=cool),
        "palace": palace,
        "palace_haze": retaken(palace, turn_deg=(1, -1, 1), zoom=1.13, gamma=0.7, blur=0.7),
    }
    for name, pixels in visits.items():
        image = Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
        image.save(PANEL / f"{name}.jpg", quality=84, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
