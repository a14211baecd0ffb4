"""The pairs on which the default detector is measured, split into `train` and `test`."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from detector_staging import painted, pasted, same_spot, sign

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture, load_rgb
from streetdiff.imagery.pixels import Mask, Rgb, size_of
from streetdiff.imagery.rendering import render

BURST = "berlin/03b565dd-c427-4148-b5d1-ec2b39aff75a.jpeg"
CYCLIST = "berlin/39f18706-4207-4019-a658-40274196e2b0.jpeg"
CYCLIST_TORSO = (1420, 600, 1570, 750)
WORKS = "streetscapes/images/06129dab-7e25-4900-bc50-3afc5cafa321.jpeg"
CAFE = "streetscapes/images/a85bbd1a-efc2-4392-97db-6430b49c48f2.jpeg"
SQUARE = "streetscapes/images/ae62555a-4b80-40c7-adbf-90265464a977.jpeg"

# Model-chosen boxes, in photographs that the head was not trained on.
OBJECTS = {
    "train": [
        (BURST, (209, 448, 402, 743), "bin"),
        (BURST, (580, 428, 743, 631), "poster"),
        (WORKS, (1310, 508, 1612, 673), "banner"),
        (WORKS, (1196, 463, 1307, 630), "container"),
        (CAFE, (1161, 602, 1234, 659), "planter"),
    ],
    "test": [
        (BURST, (621, 15, 794, 351), "bus stop"),
        (WORKS, (745, 527, 792, 597), "post box"),
        (WORKS, (1702, 466, 1880, 605), "container"),
        (CAFE, (1707, 442, 1772, 510), "shop sign"),
        (SQUARE, (1629, 563, 1687, 661), "poster"),
    ],
}

FACADES_TO_DEVELOP_ON = ("n00", "n02", "n03", "n04", "n05", "n06", "n07", "n11")
"""The rest of `same_building.csv` shows other buildings, and is the test."""
GROUND = {
    "gardens_point": ((0.42, 0.7), (0.58, 0.7), (0.85, 1), (0.15, 1)),
    "cmu_seasons": ((0.02, 0.62), (0.16, 0.62), (0.24, 1), (-0.2, 1)),
}
"""Where these sets have a path to paint on."""
REWORDINGS = (("30", "50"), ("BAKERY", "DENTIST"), ("60", "40"), ("OPEN", "TO LET"))


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    before: Picture
    after: Picture
    truth: Mask | None = None
    kind: str | None = None


def tsunami(data: Path, split: str) -> Iterator[Case]:
    folder = data / "tsunami"
    for row in _rows(folder / "pairs.csv", split):
        pictures = PhotoFile(folder / row.before), PhotoFile(folder / row.after)
        yield Case("tsunami", row.id, *pictures, load_rgb(folder / row.mask)[..., 0] > 127)


def tsunami_thirds(data: Path, split: str) -> Iterator[Case]:
    """Those with change on 1% to 22%: real, local change in a frame of the usual shape."""
    for case in tsunami(data, split):
        layers = case.before.load(), case.after.load(), case.truth
        thirds = zip(*(np.array_split(layer, 3, axis=1) for layer in layers), strict=True)
        for number, (before, after, truth) in enumerate(thirds):
            if 0.01 < truth.mean() < 0.22:
                pictures = InMemory(before.copy()), InMemory(after.copy())
                yield Case("tsunami thirds", f"{case.name}-{number}", *pictures, truth)


def unchanged(data: Path, split: str) -> Iterator[Case]:
    for row in _rows(data / "unchanged.csv", split):
        yield Case(row.set, row.id, PhotoFile(data / row.before), PhotoFile(data / row.after))


def same_building(data: Path, split: str) -> Iterator[Case]:
    folder = data / "facades"
    for row in pd.read_csv(folder / "same_building.csv").itertuples():
        if (row.id in FACADES_TO_DEVELOP_ON) == (split == "train"):
            pictures = PhotoFile(folder / row.before), PhotoFile(folder / row.after)
            yield Case("same building", row.id, *pictures)


def rebuilds(folder: Path, split: str) -> Iterator[Case]:
    """`folder` is what the list's `unpack` wrote."""
    for row in _rows(folder / "pairs.csv", split):
        pictures = PhotoFile(folder / row.before), PhotoFile(folder / row.after)
        yield Case(f"rebuilds, {row.overlap}", row.id, *pictures)


def planted(data: Path, split: str) -> Iterator[Case]:
    """The unchanged pairs, with an object in the middle of the frame, which both show."""
    rng = np.random.default_rng(0)
    objects = [(load_rgb(data / name)[t:b, x:r], k) for name, (x, t, r, b), k in OBJECTS[split]]
    for case, (thing, kind) in zip(unchanged(data, split), itertools.cycle(objects)):
        for share in (0.03, 0.005):
            centre = rng.uniform((0.3, 0.4), (0.7, 0.7))
            pixels, truth = pasted(case.after.load(), thing, share, centre)
            yield Case(
                f"planted {share:.1%}", case.name, case.before, InMemory(pixels), truth, kind
            )


def paint(data: Path, split: str) -> Iterator[Case]:
    paths = (case for case in unchanged(data, split) if case.group in GROUND)
    markings = itertools.cycle(("crossing", "green lane", "crossing", "red lane"))
    for case, marking in zip(paths, markings, strict=False):
        pixels, truth = painted(case.after.load(), marking, GROUND[case.group])
        kind = "crossing" if marking == "crossing" else "cycle lane"
        yield Case("paint", case.name, case.before, InMemory(pixels), truth, kind)


def signs(data: Path, split: str) -> Iterator[Case]:
    """A sign on 1% of both photographs, with other words or the same."""
    rng = np.random.default_rng(0)
    pairs = list(unchanged(data, split))[:: 2 if split == "train" else 1]
    for case, (old, new) in zip(pairs, itertools.cycle(REWORDINGS)):
        before, after = case.before.load(), case.after.load()
        spot = rng.uniform((0.3, 0.3), (0.7, 0.55))
        face, mask = sign(old)
        signed = InMemory(pasted(before, face, 0.01, spot, mask)[0])
        spot, share = same_spot(before, after, spot), 0.01 * rng.uniform(0.85, 1.15)
        for group, words in {"sign, other words": new, "sign, same words": old}.items():
            face = np.uint8(sign(words)[0] * rng.uniform(0.75, 1))
            pixels, truth = pasted(after, face, share, spot, mask)
            yield Case(group, case.name, signed, InMemory(pixels), truth)


def two_lenses(data: Path, split: str) -> Iterator[Case]:
    for number, pixels in enumerate(_panoramas(data, split)):
        camera = Camera("equirectangular", size_of(pixels))
        for heading in (0, 90, 180, 270):
            narrow = render(pixels, camera, Camera.pinhole((800, 600), 61, heading))
            wide = render(pixels, camera, Camera.pinhole((1024, 576), 96, heading + 4))
            pictures = [InMemory(narrow), InMemory(wide)][:: (-1) ** number]
            yield Case("two lenses", f"{number}-{heading}", *pictures)


def opposite_views(data: Path, split: str) -> Iterator[Case]:
    for number, pixels in enumerate(_panoramas(data, split)):
        camera = Camera("equirectangular", size_of(pixels))
        views = (Camera.pinhole((800, 600), 90, heading) for heading in (0, 180))
        yield Case(
            "opposite views",
            str(number),
            *(InMemory(render(pixels, camera, view)) for view in views),
        )


def different_places(data: Path, split: str) -> Iterator[Case]:
    """Places far apart in one collection, so that camera, weather and architecture are alike."""
    half = 0 if split == "train" else 1
    rio = sorted((data / "place_pulse" / "images").iterdir())[half * 20 :][:20]
    for first, second in zip(rio[::2], rio[1::2], strict=True):
        yield Case("different places", f"rio-{first.stem}", PhotoFile(first), PhotoFile(second))
    campus = [case for case in unchanged(data, split) if case.group == "gardens_point"]
    for cases in (campus, list(tsunami(data, split))):
        for first, second in list(zip(cases, cases[len(cases) // 2 :], strict=False))[:10]:
            yield Case(
                "different places", f"{first.name}-{second.name}", first.before, second.after
            )


def cyclist(data: Path, split: str) -> Iterator[Case]:
    if split == "test":
        truth = np.zeros(load_rgb(data / CYCLIST).shape[:2], bool)
        left, top, right, bottom = CYCLIST_TORSO
        truth[top:bottom, left:right] = True
        yield Case("cyclist", "berlin", PhotoFile(data / BURST), PhotoFile(data / CYCLIST), truth)


SUITES = (
    tsunami,
    tsunami_thirds,
    unchanged,
    same_building,
    planted,
    paint,
    signs,
    two_lenses,
    opposite_views,
    different_places,
    cyclist,
)


def _panoramas(data: Path, split: str) -> list[Rgb]:
    """Global Streetscapes' panoramas, none of which the head was trained on."""
    photographs = map(load_rgb, sorted((data / "streetscapes" / "images").iterdir()))
    panoramas = [pixels for pixels in photographs if pixels.shape[1] == 2 * pixels.shape[0]]
    return panoramas[3:] if split == "test" else panoramas[:3]


def _rows(table: Path, split: str) -> Iterator[tuple]:
    return pd.read_csv(table, dtype=str).query("split == @split").itertuples()
