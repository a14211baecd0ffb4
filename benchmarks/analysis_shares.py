"""The green, sky and building shares against colour rules that use no network.

python benchmarks/analysis_shares.py ../shared/data [--photographs 40] [--sheet FILE.jpg]

The photographs are Place Pulse's, on which nothing was trained. The rules are no ground truth:
they miss shaded leaves and take pale walls for sky. Buildings have no colour, so their rule is
whatever else lies above the horizon.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.progress import track
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Mask, Rgb
from streetdiff.runs.readings import SHARES

TINTS = [(0, 200, 0), (0, 90, 255), (255, 60, 0)]


def by_colour(pixels: Rgb) -> list[Mask]:
    red, green, blue = ndimage.uniform_filter(pixels.astype(float), (3, 3, 1)).transpose(2, 0, 1)
    plants = (green > red - 2) & (2 * green - red - blue > 0.05 * (red + green + blue))
    smooth = ndimage.gaussian_gradient_magnitude(blue, 1) < 3
    regions = ndimage.label(smooth & (blue > 150) & (blue >= red - 3))[0]
    upper = np.arange(len(pixels))[:, None] < 0.55 * len(pixels)
    sky = ndimage.binary_dilation(np.isin(regions, regions[:3][regions[:3] > 0]), iterations=2)
    return [plants, sky & upper, upper & ~plants & ~sky]


def tinted(pixels: Rgb, masks: list[Mask]) -> Rgb:
    shown = pixels.copy()
    for mask, tint in zip(masks, TINTS, strict=True):
        shown[mask] = (pixels[mask] + np.array(tint)) // 2
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photographs", type=int, default=40)
    parser.add_argument("--sheet", type=Path, help="Show the first few: photograph, network, rule.")
    options = parser.parse_args()
    paths = sorted((options.data / "place_pulse" / "images").iterdir())[: options.photographs]
    detector = default_detector(DetectorSettings())
    rows, strips = [], []
    for picture in track(map(PhotoFile, paths), "Photographs", len(paths)):
        pixels, surfaces = picture.load(), detector.surfaces(picture)
        network, rule = [surfaces == kind for kind in SHARES.values()], by_colour(pixels)
        rows += zip(
            SHARES, *(np.mean(masks, (1, 2)) * 100 for masks in (network, rule)), strict=True
        )
        strip = np.hstack([pixels, tinted(pixels, network), tinted(pixels, rule)])
        strips.append(np.array(Image.fromarray(strip).resize((780, 195))))
    for name, both in pd.DataFrame(rows, columns=["name", "network", "rule"]).groupby("name"):
        network, rule = both["network"], both["rule"]
        print(
            f"{name}: r = {network.corr(rule):.2f}, means {network.mean():.1f} and "
            f"{rule.mean():.1f}, mean absolute difference {(network - rule).abs().mean():.1f}"
        )
    if options.sheet:
        Image.fromarray(np.vstack(strips[:8])).save(options.sheet)


if __name__ == "__main__":
    main()
