"""The statuses of a register's assets: on rendered streets, on London's routes, and at scale.

python benchmarks/register.py streets DATA OUT [SEED ...]   # DATA has facades/
python benchmarks/register.py london LONDON OUT [ROUTE ...]
python benchmarks/register.py scale OUT KILOMETRES

A street is 90 m, faced with photographs of buildings, and is driven three times, in other light
and lanes, with a frame every 4.5 m, 2 m of jitter and 1.5 m of drift. Its register lacks some
things, and lists some that were never there. One pole loses one of its two signs, and in the last
drive a van hides a bin. Each street is surveyed with several registers, each up to 3 m off.

london_register.csv is model-labelled from the frames, once, and before the method was run on them.
Each thing is placed by eye, in metres ahead and to the right of a frame of the new pass, so it
shares that pass's GPS error. The list is not complete, so `new` is not scored there. As a control,
a further run adds decoys: rows at other assets' places, with no labelled asset of their kind near.
A decoy that is `present` has been matched by chance, or with a thing that the list lacks.

`scale` measures what follows the method (histories, matching, the record and the files), on three
made-up drives with an asset every 20 m, of which one in twenty changes. Its pictures are few.
"""

import copy
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from survey import LENS, fronts

import streetdiff
from streetdiff.drives.passes import Frame, Pass
from streetdiff.drives.tracks import Plane, courses_deg
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.places.asset_kinds import kind_of
from streetdiff.workflows import survey as workflow

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import registers, streets

SEEDS = (305,)
"""The matching was developed on lower seeds."""
REGISTERS = 5
OPTIONS = {"vlm": "none", "blur": False, "overwrite": True}
DATES = ("2024-01-10", "2024-05-04", "2024-09-14")
WORDS = {"bin": "Litter bin", "cabinet": "Feeder pillar", "lamp": "Lamp column"}
STORIES = {
    "ooo": "present",
    "oo-": "gone",
    "o--": "gone",
    "---": "gone",
    "ooa": "altered",
    "oo?": "not_seen",
}
"""A letter for each drive: there (o), with another look (a), not there (-) or behind a van (?)."""
UNLISTED = ("ooo", "-oo", "--o")
NEW_WITHIN_M = 5
DECOY_APART_M = 12


def van(street: streets.Street, along_m: float, right_m: float) -> streets.Thing:
    """Its side hides the kerb from the lane, and its back does so from further off."""
    side = np.full((96, 240, 3), 232, np.uint8)
    cv2.rectangle(side, (185, 14), (232, 44), (40, 50, 60), -1)
    side[80:] = 60
    for centre in (45, 195):
        cv2.circle(side, (centre, 80), 16, (20, 20, 20), -1)
    back = np.ascontiguousarray(side[:, 160:])
    corners = [(-7, -1), (-7, 1), (1, 1), (1, -1), (-7, -1)]
    plan = [street.at(along_m + along, right_m + right) for along, right in corners]
    faces = [
        streets.Face(*ends, 0, 2.5, (back, side)[n % 2]) for n, ends in enumerate(pairwise(plan))
    ]
    return streets.Thing("van", street.at(along_m, right_m), faces)


def words_for(thing: streets.Thing) -> str:
    if thing.kind != "sign":
        return WORDS[thing.kind]
    is_square = thing.faces[-1].levels[0][0, 0, 3]
    return "Parking sign" if is_square else "Speed limit sign"


def repainted(thing: streets.Thing) -> streets.Thing:
    other = copy.deepcopy(thing)
    for face in other.faces:
        face.levels = [np.ascontiguousarray(one[::-1, :, [2, 0, 1, 3]]) for one in face.levels]
    return other


def under(sign: streets.Thing, street: streets.Street, *spot: float) -> streets.Thing:
    """A plate of the other sort, on the same pole."""
    while words_for(other := street.add("sign", *spot)) == words_for(sign):
        pass
    plate = other.faces[-1]
    back_m = 0.2 * (street.at(spot[0] - 1, spot[1]) - other.point)
    for points in (plate.corner, plate.outline):
        points += np.array([back_m[0], 1, back_m[1]], np.float32)
    return replace(other, faces=[plate])


def staged(data: Path, seed: int) -> tuple[list[streets.Drive], pd.DataFrame]:
    """The drives, and the true place and status of each asset or unlisted thing."""
    street = streets.Street(90, seed, fronts=fronts(data), heading_deg=seed * 67 % 360)
    rng, shown, rows = street.rng, [list(street.things) for _ in DATES], []

    def stage(thing: streets.Thing, story: str, truth: str, *hiding: streets.Thing) -> None:
        there = {"o": [thing], "a": [repainted(thing)], "-": [], "?": [thing, *hiding]}
        for own, letter in zip(shown, story, strict=True):
            own += there[letter]
        rows.append((words_for(thing), truth, story, *thing.point))

    stories = [*STORIES.items(), *[("ooo", "present")] * 6, *[(one, "new") for one in UNLISTED]]
    stories.append(("two", "present"))
    for number, (story, truth) in enumerate(stories[n] for n in rng.permutation(len(stories))):
        drawn = str(rng.choice(["sign", *WORDS], p=[0.35, 0.35, 0.15, 0.15]))
        kind, side = {"ooa": "sign", "two": "sign", "oo?": "bin"}.get(story, drawn), (-1) ** number
        spot = 14 + 4.8 * number + rng.uniform(-1, 1), side * rng.uniform(5.2, 6.2)
        thing = street.add(kind, *spot)
        stage(
            thing, story.replace("two", "ooo"), truth, van(street, spot[0], spot[1] - side * 1.45)
        )
        if story == "two":
            stage(under(thing, street, *spot), "oo-", "gone")
    dull = streets.Light((0.85, 0.88, 0.95), 1.1, 40, 0.05, (200, 200, 205))
    drives = []
    for number, light in enumerate((streets.Light(), streets.EVENING, dull)):
        (then := copy.copy(street)).things = shown[number]
        lane_m = rng.uniform(-1.5, 1.5)
        drive = streets.Drive(then, True, -2, 88, lane_m, 9.0, camera=LENS, light=light, fps=2)
        drives.append(replace(drive, jitter_m=2, drift_m=1.5, seed=3 * seed + number))
    return drives, pd.DataFrame(rows, columns=["kind", "truth", "story", "east_m", "north_m"])


def registered(truth: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each row anywhere within 3 m of its asset. Two on one pole are off alike."""
    listed, rng = truth.query("truth != 'new'"), np.random.default_rng(seed)
    spots = listed.groupby(["east_m", "north_m"]).ngroup()
    off = (3 * np.sqrt(rng.random(len(truth))) * np.exp(2j * np.pi * rng.random(len(truth))))[spots]
    lat, lon = streets.lat_lon(listed["east_m"] + off.real, listed["north_m"] + off.imag)
    return listed[["kind", "truth", "story"]].assign(id=listed.index, lat=lat, lon=lon)


def with_unlisted(found: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """The listed assets, the unlisted things, and each `new` that is none of those."""
    unlisted, new = truth.query("truth == 'new'"), found.query("status == 'new'")
    points = np.reshape([*map(streets.east_north, new["lat"], new["lon"])], (-1, 2))
    apart_m = cdist(unlisted[["east_m", "north_m"]], points)
    rows, columns = linear_sum_assignment(apart_m > NEW_WITHIN_M)
    hit = rows[apart_m[rows, columns] <= NEW_WITHIN_M]
    said = np.where(np.isin(np.arange(len(unlisted)), hit), "new", "missed")
    false = pd.DataFrame({"truth": "nothing", "status": ["new"] * (len(new) - len(hit))})
    return pd.concat([found.dropna(subset="truth"), unlisted.assign(status=said), false])


def rendered(data: Path, out: Path, seeds: list[int]) -> Iterator[pd.DataFrame]:
    for seed in seeds or SEEDS:
        (folder := out / f"street{seed}").mkdir(parents=True, exist_ok=True)
        drives, truth = staged(data, seed)
        videos = [folder / f"drive{number}.mp4" for number in range(len(drives))]
        for drive, video in zip(drives, videos, strict=True):
            if not video.with_suffix(".gpx").exists():
                drive.write_video(video)
        # One drive cannot show that a thing was altered.
        for first, known in ((2, truth.replace("altered", "present")), (0, truth)):
            for draw in range(REGISTERS):
                found = streetdiff.survey(
                    *videos[first:],
                    inventory=registered(known, REGISTERS * seed + draw),
                    dates=DATES[first:],
                    hfov_deg=LENS.hfov_deg,
                    out=folder / "survey",
                    **OPTIONS,
                )
                yield with_unlisted(found.assets, known).assign(drives=len(videos) - first)


def london(data: Path, out: Path, routes: list[str]) -> Iterator[pd.DataFrame]:
    labels = pd.read_csv(Path(__file__).with_name("london_register.csv"))
    for route, rows in labels.groupby("route", sort=False):
        if routes and route not in routes:
            continue
        passes = [data / f"{route}_{side}.csv" for side in ("old", "new")]
        frames = pd.read_csv(passes[1])
        plane = Plane(frames["lat"][0], frames["lon"][0])
        points = plane.metres(frames["lat"], frames["lon"])
        course = np.radians(courses_deg(points))[rows["frame"]]
        ahead, right = np.array(
            [[np.sin(course), np.cos(course)], [np.cos(course), -np.sin(course)]]
        )
        spots = (
            points[rows["frame"]]
            + (ahead * rows["ahead_m"].to_numpy() + right * rows["right_m"].to_numpy()).T
        )
        lat, lon = np.transpose([plane.degrees(spot) for spot in spots])
        listed = rows[["kind"]].assign(id=rows.index, lat=lat, lon=lon, truth=rows["status"])
        with_decoys = pd.concat([listed, decoys(listed, spots)])
        for given in (passes[1:], passes):
            found, control = (
                streetdiff.survey(*given, out=out / route, inventory=one, **OPTIONS).assets
                for one in (listed, with_decoys)
            )
            found = pd.concat([found, control.query("truth == 'decoy'")])
            yield found.fillna({"truth": "unlabelled"}).assign(drives=len(given))


def decoys(listed: pd.DataFrame, spots: np.ndarray) -> pd.DataFrame:
    """Each row's words, at the place of the row that is half of the list away."""
    elsewhere, kinds = (
        np.roll(np.arange(len(listed)), len(listed) // 2),
        listed["kind"].map(kind_of),
    )
    near = cdist(spots[elsewhere], spots) < DECOY_APART_M
    free = ~(near & np.equal.outer(kinds.to_numpy(), kinds.to_numpy())).any(axis=1)
    lat, lon = listed[["lat", "lon"]].to_numpy()[elsewhere].T
    return listed.assign(id=listed["id"] + 1000, lat=lat, lon=lon, truth="decoy")[free]


def summarise(tables: Iterable[pd.DataFrame]) -> None:
    for drives, rows in pd.concat(tables, ignore_index=True).groupby("drives"):
        listed = rows.dropna(subset="asset_id").query("truth != 'decoy'")
        present = rows.query("truth == 'present'")
        right, gone = (
            (listed["truth"] == listed["status"]).sum(),
            (present["status"] == "gone").sum(),
        )
        print(f"\nDrives: {drives}\n{pd.crosstab(rows['truth'], rows['status']).to_string()}")
        print(f"Listed assets with the right status: {right} of {len(listed)}")
        print(f"Present assets called gone: {gone} of {len(present)}")


def scale(out: Path, kilometres: float) -> None:
    out.mkdir(parents=True, exist_ok=True)
    norths_m = np.arange(15, 1000 * kilometres, 20)
    stories = np.random.default_rng(0).choice(
        ["ooo", "oo-", "-oo"], len(norths_m), p=[0.95, 0.03, 0.02]
    )
    things = [registers.Truth("bin", 5, *one) for one in zip(norths_m, stories, strict=True)]
    route = registers.Route(0, 1000 * kilometres)
    rows = [
        (number, "Litter bin", 6, one.north_m)
        for number, one in enumerate(things)
        if one.story[0] == "o"
    ]
    pictures = [PhotoFile(out / f"{number}.jpg") for number in range(50)]
    for number, picture in enumerate(pictures):
        Image.new("RGB", registers.SIZE, (number * 5, 128, 128)).save(picture.path)

    def read_pass(source: object, *_: object) -> Pass:
        day = source.rows["date"].iloc[0].to_pydatetime()
        frames = [
            Frame(
                f"{n}.jpg",
                pictures[n % len(pictures)],
                route.camera,
                True,
                *registers.lat_lon(0, north_m),
                date=day,
            )
            for n, north_m in enumerate(route.norths_m)
        ]
        return Pass(str(day), frames, registers.STEP_M)

    street = registers.Street([], [registers.Route(0, 12)] * 3, out / "drives")
    street.things, street.routes = things, [route] * 3
    before_mb, start = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        time.process_time(),
    )
    with mock.patch.object(workflow, "read_pass", read_pass):
        result = street.survey(
            out / "survey", inventory=registers.register(out / "register.csv", *rows), blur=False
        )
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(result.headline)
    print(f"{time.process_time() - start:.0f} s; from {before_mb:.0f} MB to {peak_mb:.0f} MB")


def main() -> None:
    part, first, second, *rest = sys.argv[1:]
    if part == "streets":
        summarise(rendered(Path(first), Path(second), list(map(int, rest))))
    elif part == "london":
        summarise(london(Path(first), Path(second), rest))
    else:
        scale(Path(first), float(second))


if __name__ == "__main__":
    main()
