"""Things to plant in a photograph, drawn so that no file is needed."""

import numpy as np
from PIL import Image, ImageDraw


def kiosk(size=(150, 120)):
    """A newsstand with a striped awning, a hatch and rows of magazines."""
    image = Image.new("RGB", (150, 120), (170, 60, 40))
    draw = ImageDraw.Draw(image)
    for left in range(0, 150, 20):
        draw.rectangle((left, 0, left + 9, 24), (235, 230, 220))
    draw.rectangle((14, 36, 92, 78), (30, 30, 36), (220, 215, 200), 3)
    draw.rectangle((106, 36, 138, 119), (90, 36, 28), (220, 215, 200), 2)
    random = np.random.default_rng(0)
    for left in range(14, 90, 16):
        draw.rectangle((left, 86, left + 12, 106), tuple(random.integers(60, 240, 3)))
    return np.array(image.resize(size, Image.Resampling.LANCZOS))


def placard(size=(120, 110)):
    image = Image.new("RGB", (120, 110), (240, 200, 40))
    draw = ImageDraw.Draw(image)
    draw.rectangle((3, 3, 116, 106), outline=(25, 25, 25), width=4)
    draw.multiline_text((60, 55), "ROAD\nSHUT", (25, 25, 25), anchor="mm", font_size=34)
    return np.array(image.resize(size, Image.Resampling.LANCZOS))


def planted(pixels, thing, left, top):
    pixels = pixels.copy()
    pixels[top : top + thing.shape[0], left : left + thing.shape[1]] = thing
    return pixels
