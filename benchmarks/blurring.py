"""Photographs beside their blurred copies, in which to count the people and plates left sharp.

python benchmarks/blurring.py OUT PHOTOGRAPH...
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np

from streetdiff.detect.privacy import Blurred, FindPrivate
from streetdiff.engine.files import write_bytes
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import encode, size_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("photographs", type=Path, nargs="+")
    given, find = parser.parse_args(), FindPrivate()
    shares, seconds = [], []
    for number, photograph in enumerate(map(PhotoFile, given.photographs)):
        started = time.process_time()
        blurred = Blurred(photograph, find(photograph))
        seconds.append(time.process_time() - started)
        sharp, outlined = photograph.load(), blurred.load().copy()
        covered = np.zeros(sharp.shape[:2], np.uint8)
        for patch in blurred.patches:
            left, top, right, bottom = np.multiply(patch.box, size_of(sharp) * 2).astype(int)
            covered[top:bottom, left:right] = 1
        rims, _ = cv2.findContours(covered, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(outlined, rims, -1, (255, 0, 255), 1 + len(sharp) // 1000)
        write_bytes(given.out / f"{number:02d}.png", encode(np.vstack([sharp, outlined]), "PNG"))
        shares.append(covered.mean())
    print(f"Blurred: {np.median(shares):.1%} of the median photograph, {max(shares):.0%} at most.")
    print(f"Processor time for the median photograph: {np.median(seconds):.2f} s.")


if __name__ == "__main__":
    main()
