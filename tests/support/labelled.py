"""Small labelled data sets with known contents."""

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from support.scenes import world

SIDE_PX = 112
THINGS = {"red box": (230, 20, 20), "blue ball": (20, 40, 230)}


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)
    return path


def scene(seed, side=SIDE_PX):
    """A grey place, the same with a red box and a blue ball put in it, and the mask of each."""
    random = np.random.default_rng(seed)
    top, left = random.integers(0, 400), random.integers(0, 1200)
    place = cv2.resize(world()[top : top + 300, left : left + 300], (side, side))
    before = np.repeat(place.mean(axis=2, keepdims=True), 3, axis=2).astype(np.uint8)
    after, masks = before.copy(), {}
    for (thing, colour), half in zip(THINGS.items(), random.permutation(2), strict=True):
        x, y = (
            side * (0.25 + half / 2 + random.uniform(-0.06, 0.06)),
            side * random.uniform(0.2, 0.8),
        )
        down, across = np.abs(np.indices((side, side)) - np.array([y, x])[:, None, None])
        reach = np.maximum(down, across) if "box" in thing else np.hypot(down, across) * 0.9
        masks[thing] = reach < 0.15 * side
        after[masks[thing]] = colour
    return before, after, masks


def write_dataset(folder, *, train, test, labels="both", side=SIDE_PX):
    """A table of scenes. `labels` is `both`, `classes` (1 and 2), or `captioned`: only the thing
    that the caption names. Each scene then comes once with each caption, so that learning it by
    heart does not help."""
    rows = []
    for number in range(train + test):
        before, after, masks = scene(number // 2 if labels == "captioned" else number, side)
        row = {"id": f"p{number}", "split": "train" if number < train else "test"}
        mask = masks["red box"] + masks["blue ball"] * (2 if labels == "classes" else 1)
        if labels == "captioned":
            row["caption"] = list(THINGS)[number % 2]
            mask = masks[row["caption"]]
        for column, pixels in (("before", before), ("after", after), ("mask", mask)):
            row[column] = f"{column}/{row['id']}.png"
            write_image(folder / row[column], pixels)
        rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "pairs.csv", index=False)
    return folder / "pairs.csv"
