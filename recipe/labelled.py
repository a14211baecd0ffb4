"""The real pairs on which the score is fitted: the `train` rows of each set, and no others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.detect.detection import Side
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture, load_rgb
from streetdiff.imagery.pixels import Floats, Mask, size_of
from streetdiff.imagery.rendering import render

MORE_PAIRS, MORE_THINGS = (Path(__file__).with_name(f"london_{x}.csv") for x in ("pairs", "things"))
"""Model-labelled, in one round, and at least 120 m from every `test` pair."""
FACADES = ("n00", "n02", "n03", "n04", "n05", "n06", "n07", "n11")
"""The `train` rows of `same_building.csv`, which has no column for it."""
METRES_PER_DEGREE = (69_200, 111_200)
"""East and north, in London."""


@dataclass(frozen=True)
class Thing:
    side: Side
    box: Floats
    """As shares of the photograph's width and height."""
    sure: bool = True


@dataclass(frozen=True)
class Labelled:
    group: str
    name: str
    before: Picture
    after: Picture
    changed: bool
    things: Sequence[Thing] = ()
    mask: Mask | None = None
    """Of the change, on the after photograph."""


def real_pairs(data: Path, london: Path, rebuilds: Path) -> list[Labelled]:
    streets = [*_london(london)]
    return [*streets, *_passes(london, streets), *_others(data, rebuilds)]


def other_places(pairs: Sequence[Labelled], data: Path) -> Iterator[Labelled]:
    """Photographs of one collection, so that camera and architecture are alike, from far apart."""
    for group in ("london", "tsunami", "rebuilds", "gardens_point"):
        own = [one for one in pairs if one.group == group]
        for first, second in zip(own[::3], own[len(own) // 2 :: 3], strict=False):
            yield Labelled(group, f"{first.name}-{second.name}", first.before, second.after, False)
    for path in sorted(data.glob("panoramas/*.jpg")):
        pixels = load_rgb(path)
        sphere = Camera("equirectangular", size_of(pixels))
        views = (render(pixels, sphere, Camera.pinhole((640, 480), 90, way)) for way in (0, 180))
        ahead, behind = map(InMemory, views)
        yield Labelled("opposite", path.stem, ahead, behind, False)


def _london(folder: Path) -> Iterator[Labelled]:
    pairs = pd.concat([_train(folder / "pairs.csv"), pd.read_csv(MORE_PAIRS)])
    things = pd.concat(map(pd.read_csv, (folder / "things.csv", MORE_THINGS)))
    for row in pairs.itertuples():
        sizes = {
            side: size_of(load_rgb(folder / getattr(row, side))) for side in ("before", "after")
        }
        own = [
            Thing(t.side, np.divide((t.left, t.top, t.right, t.bottom), sizes[t.side] * 2), t.sure)
            for t in things[things["id"] == row.id].itertuples()
        ]
        yield Labelled("london", row.id, *_files(folder, row), bool(row.changed), own)


def _passes(folder: Path, streets: Sequence[Labelled]) -> Iterator[Labelled]:
    """A photograph of a changed thing and the next of its pass, so that a kind alone is no clue."""
    frames = pd.read_csv(folder / "photographs.csv")
    frames["place"] = [*frames[["lon", "lat"]].to_numpy() * METRES_PER_DEGREE]
    showing = {
        getattr(one, thing.side).name for one in streets for thing in one.things if thing.sure
    }
    for first, second in pairwise(frames.itertuples()):
        near = 4 < np.linalg.norm(first.place - second.place) < 16
        if near and frames["pass"][first.Index] == frames["pass"][second.Index]:
            pictures = PhotoFile(folder / first.path), PhotoFile(folder / second.path)
            if pictures[0].name in showing:
                yield Labelled("one pass", Path(first.path).stem, *pictures, False)


def _others(data: Path, rebuilds: Path) -> Iterator[Labelled]:
    for row in _train(data / "tsunami" / "pairs.csv").itertuples():
        mask = load_rgb(data / "tsunami" / row.mask)[..., 0] > 127
        yield Labelled("tsunami", str(row.id), *_files(data / "tsunami", row), True, mask=mask)
    for row in _train(data / "unchanged.csv").itertuples():
        yield Labelled(row.set, row.id, *_files(data, row), False)
    for row in pd.read_csv(data / "facades" / "same_building.csv").itertuples():
        if row.id in FACADES:
            yield Labelled("facades", row.id, *_files(data / "facades", row), False)
    rows = _train(rebuilds / "pairs.csv").sort_values("overlap", ascending=False, kind="stable")
    for row in rows.head(36).itertuples():
        yield Labelled("rebuilds", f"{row.overlap} {row.id}", *_files(rebuilds, row), True)


def _train(table: Path) -> pd.DataFrame:
    return pd.read_csv(table).query("split == 'train'")


def _files(folder: Path, row: Any) -> tuple[Picture, Picture]:
    return PhotoFile(folder / row.before), PhotoFile(folder / row.after)
