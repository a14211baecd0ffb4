"""The real pairs on which the score is fitted: the `train` rows of each set, and no others."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.detect.detection import SIDES, Side
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture, load_rgb
from streetdiff.imagery.pixels import Floats, Mask, size_of
from streetdiff.imagery.rendering import render

MORE_PAIRS, MORE_THINGS = (Path(__file__).with_name(f"london_{x}.csv") for x in ("pairs", "things"))
"""Model-labelled in two blind rounds, and at least 120 m from every `test` pair. `changed` is blank
unless both rounds call the pair unchanged, or both are sure of one of its things."""
FACADES = ("n00", "n02", "n03", "n04", "n05", "n06", "n07", "n11")
"""The `train` rows of `same_building.csv`, which has no column for it."""
METRES_PER_DEGREE = (69_200, 111_200)
"""East and north, in London."""
FAR_APART_M = 500
WINDOW_PX, WINDOWS = 320, 5
LOCAL_SHARE = 0.01, 0.22
"""Of a window's pixels, that changed. A whole strip of TSUNAMI has about 0.3."""
NEAR_FRAMES = 3
"""Along a pass. None so near a labelled thing is within 100 m of a `test` pair."""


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
    place_m: Sequence[float] = ()
    """East and north, where they are known."""
    stageable: bool = True
    """Whether, if it is unchanged, changes may also be staged in it."""


def real_pairs(data: Path, london: Path, rebuilds: Path) -> list[Labelled]:
    streets, others = [*_london(london)], [*_others(data, rebuilds)]
    return [*streets, *_passes(london, streets), *others, *_revisits(others), *_lenses(data)]


def other_places(pairs: Sequence[Labelled], data: Path) -> Iterator[Labelled]:
    """Photographs of one collection, so that camera and architecture are alike, from far apart."""
    for group in ("london", "tsunami", "rebuilds", "gardens_point"):
        own = [one for one in pairs if one.group == group]
        for first, second in zip(own, own[(len(own) + 1) // 2 :], strict=False):
            if group != "london" or math.dist(first.place_m, second.place_m) > FAR_APART_M:
                name = f"{first.name}-{second.name}"
                yield Labelled(group, name, first.before, second.after, False)
    for path in sorted(data.glob("panoramas/*.jpg")):
        views = (Camera.pinhole((640, 480), 90, heading) for heading in (0, 180))
        yield Labelled("opposite", path.stem, *_rendered(path, *views), False)


def windows(pairs: Sequence[Labelled]) -> Iterator[Labelled]:
    """Parts of the strips with masks, of a photograph's shape, in which the change is local."""
    for pair in pairs:
        if pair.mask is None:
            continue
        for left in np.linspace(0, pair.mask.shape[1] - WINDOW_PX, WINDOWS, dtype=int):
            part = np.s_[:, left : left + WINDOW_PX]
            if LOCAL_SHARE[0] < (mask := pair.mask[part]).mean() < LOCAL_SHARE[1]:
                old, new = (InMemory(one.load()[part].copy()) for one in (pair.before, pair.after))
                yield Labelled("window", f"{pair.name}-{left}", old, new, True, mask=mask)


def _london(folder: Path) -> Iterator[Labelled]:
    """An `unclear` pair has no verdict, but what is on none of its doubtful things is no change."""
    pairs = pd.concat(map(_train, (folder / "pairs.csv", MORE_PAIRS)))
    things = pd.concat(map(pd.read_csv, (folder / "things.csv", MORE_THINGS)))
    places = pd.read_csv(folder / "photographs.csv", index_col="path")[["lon", "lat"]]
    for row in pairs.itertuples():
        sizes = {
            side: size_of(load_rgb(folder / getattr(row, side))) for side in ("before", "after")
        }
        own = [
            Thing(t.side, np.divide((t.left, t.top, t.right, t.bottom), sizes[t.side] * 2), t.sure)
            for t in things[things["id"] == row.id].itertuples()
        ]
        place_m = (places.loc[row.before] * METRES_PER_DEGREE).tolist()
        group = "london" if (clear := pd.notna(row.changed)) else "unclear"
        files = _files(folder, row)
        yield Labelled(group, row.id, *files, row.changed == 1, own, None, place_m, stageable=clear)


def _passes(folder: Path, streets: Sequence[Labelled]) -> Iterator[Labelled]:
    """A photograph and the next of its pass: at and near a changed thing, so that a kind alone is
    no clue; and wherever else the camera hardly moved."""
    frames = pd.read_csv(folder / "photographs.csv")
    steps = frames.groupby("pass")[["lon", "lat"]].diff(-1) * METRES_PER_DEGREE
    frames["step_m"], frames["next"] = (
        np.hypot(steps["lon"], steps["lat"]),
        frames["path"].shift(-1),
    )
    labelled = {getattr(one, side).name for one in streets for side in SIDES}
    showing = {getattr(one, t.side).name for one in streets for t in one.things if t.sure}
    frames["showing"] = [PhotoFile(folder / path).name in showing for path in frames["path"]]
    frames["near"] = frames.groupby("pass")["showing"].transform(
        lambda own: own.rolling(2 * NEAR_FRAMES + 1, 1, center=True).max() > 0
    )
    for row in frames.dropna().itertuples():
        pictures = PhotoFile(folder / row.path), PhotoFile(folder / row.next)
        if row.step_m < 4 and pictures[0].name in labelled:
            yield Labelled("short step", Path(row.path).stem, *pictures, False)
        elif row.step_m < 16 and row.showing:
            yield Labelled("one pass", Path(row.path).stem, *pictures, False)
        elif 4 <= row.step_m < 16 and row.near:
            yield Labelled("nearby", Path(row.path).stem, *pictures, False, stageable=False)


def _revisits(pairs: Sequence[Labelled]) -> Iterator[Labelled]:
    """Michigan's standpoint is listed visit after visit. Any two of its visits are unchanged."""
    listed = [one for one in pairs if one.group == "michigan"]
    visits = [listed[0].before, *(one.after for one in listed)]
    for (first, before), (second, after) in combinations(enumerate(visits), 2):
        if second > first + 1:
            yield Labelled("revisit", f"{first}-{second}", before, after, False, stageable=False)


def _lenses(data: Path) -> Iterator[Labelled]:
    """One moment through two lenses, and through one lens turned a little."""
    for number, path in enumerate(sorted(data.glob("panoramas/*.jpg"))):
        heading = 75 * number
        second = ((1024, 576), 96, heading + 4) if number % 2 else ((800, 600), 64, heading + 2)
        views = Camera.pinhole((800, 600), 61, heading), Camera.pinhole(*second)
        yield Labelled("lenses", path.stem, *_rendered(path, *views), False)


def _rendered(path: Path, first: Camera, second: Camera) -> tuple[Picture, Picture]:
    pixels = load_rgb(path)
    sphere = Camera("equirectangular", size_of(pixels))
    return InMemory(render(pixels, sphere, first)), InMemory(render(pixels, sphere, second))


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
