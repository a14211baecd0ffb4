"""The statuses of a register's assets: on rendered streets, on London's routes, and at scale.

python benchmarks/register.py streets DATA OUT [SEED ...]   # DATA has facades/
python benchmarks/register.py london LONDON OUT [ROUTE ...]
python benchmarks/register.py scale OUT KILOMETRES

A street is 90 m, faced with photographs of buildings, and is driven three times, in other light
and lanes, with 2 m of jitter and 1.5 m of drift. Its register is up to 3 m off, lacks some things,
and lists some that were never there. In the last drive a van hides one asset.

london_register.csv is model-labelled from the frames, once, and before the method was run on them.
Each thing is placed by eye, in metres ahead and to the right of a frame of the new pass, so it
shares that pass's GPS error. The list is not complete, so `new` is not scored there.

`scale` measures what follows the method (histories, matching, the record and the files), on three
made-up drives with an asset every 20 m, of which one in twenty changes. Its pictures are few.
"""

import copy
import resource
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from survey import LENS, fronts

import streetdiff
from streetdiff.drives.passes import Frame, Pass
from streetdiff.drives.tracks import Plane, courses_deg
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.workflows import survey as workflow

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import registers, streets

SEEDS = (205, 206, 207)
"""The matching was developed on lower seeds."""
DATES = ("2024-01-10", "2024-05-04", "2024-09-14")
WORDS = {
    "sign": "Road sign",
    "bin": "Litter bin",
    "cabinet": "Feeder pillar",
    "lamp": "Lamp column",
}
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


def van(street: streets.Street, along_m: float, right_m: float) -> streets.Thing:
    """Its side hides the kerb from the lane, and its back does so from further off."""
    side = np.full((96, 240, 3), 232, np.uint8)
    cv2.rectangle(side, (185, 14), (232, 44), (40, 50, 60), -1)
    side[80:] = 60
    for centre in (45, 195):
        cv2.circle(side, (centre, 80), 16, (20, 20, 20), -1)
    back = np.ascontiguousarray(side[:, 160:])
    corners = [(-6, -1), (-6, 1), (1, 1), (1, -1), (-6, -1)]
    plan = [street.at(along_m + along, right_m + right) for along, right in corners]
    faces = [
        streets.Face(*ends, 0, 2.5, (back, side)[n % 2]) for n, ends in enumerate(pairwise(plan))
    ]
    return streets.Thing("van", street.at(along_m, right_m), faces)


def staged(data: Path, seed: int) -> tuple[list[streets.Drive], pd.DataFrame]:
    """The drives, and a row for each asset or unlisted thing."""
    street = streets.Street(90, seed, fronts=fronts(data), heading_deg=seed * 67 % 360)
    rng, shown, rows = street.rng, [list(street.things) for _ in DATES], []
    stories = [
        *[(story, True) for story in (*STORIES, *["ooo"] * 7)],
        *[(story, False) for story in UNLISTED],
    ]
    for number, (story, listed) in enumerate(stories[n] for n in rng.permutation(len(stories))):
        kind = {"ooa": "sign", "oo?": "bin"}.get(story) or str(
            rng.choice(list(WORDS), p=[0.35, 0.35, 0.15, 0.15])
        )
        side = (-1) ** number
        along_m, right_m = 14 + 4.8 * number + rng.uniform(-1, 1), side * rng.uniform(5.2, 6.2)
        thing = street.add(kind, along_m, right_m)
        other = copy.deepcopy(thing)
        for face in other.faces:
            face.levels = [
                np.ascontiguousarray(level[::-1, :, [2, 0, 1, 3]]) for level in face.levels
            ]
        for own, letter in zip(shown, story, strict=True):
            own += {
                "o": [thing],
                "a": [other],
                "-": [],
                "?": [thing, van(street, along_m, side * 3.7)],
            }[letter]
        bearing, off_m = rng.uniform(0, 2 * np.pi), 3 * np.sqrt(rng.random()) * listed
        lat, lon = streets.lat_lon(
            *thing.point + off_m * np.array([np.sin(bearing), np.cos(bearing)])
        )
        truth = STORIES[story] if listed else "new"
        rows.append(
            {"id": f"{seed}-{number}", "kind": WORDS[kind], "lat": lat, "lon": lon, "truth": truth}
        )
    lights = (
        streets.Light(),
        streets.EVENING,
        streets.Light((0.85, 0.88, 0.95), 1.1, 40, 0.05, (200, 200, 205)),
    )
    drives = []
    for number, (things, light) in enumerate(zip(shown, lights, strict=True)):
        (then := copy.copy(street)).things = things
        drive = streets.Drive(
            then, True, -2, 88, rng.uniform(-1.5, 1.5), 6.0, camera=LENS, light=light, fps=2
        )
        drives.append(replace(drive, jitter_m=2, drift_m=1.5, seed=3 * seed + number))
    return drives, pd.DataFrame(rows)


def rendered(data: Path, out: Path, seeds: list[int]) -> None:
    tables = []
    for seed in seeds or SEEDS:
        (folder := out / f"street{seed}").mkdir(parents=True, exist_ok=True)
        drives, truth = staged(data, seed)
        videos = [folder / f"drive{number}.mp4" for number in range(len(drives))]
        for drive, video in zip(drives, videos, strict=True):
            if not video.with_suffix(".gpx").exists():
                drive.write_video(video)
        listed = truth[truth["truth"] != "new"]
        options = {"dates": DATES, "hfov_deg": LENS.hfov_deg, "vlm": "none", "blur": False}
        found = streetdiff.survey(
            *videos, out=folder / "survey", inventory=listed, overwrite=True, **options
        ).assets
        unlisted, new = truth[truth["truth"] == "new"], found[found["status"] == "new"]
        ours, theirs = (
            np.reshape([*map(streets.east_north, t["lat"], t["lon"])], (-1, 2))
            for t in (new, unlisted)
        )
        near = np.linalg.norm(ours[:, None] - theirs, axis=2) < NEW_WITHIN_M
        said = np.where(near.any(axis=0), "new", "missed")
        false = pd.DataFrame(
            {"truth": "nothing", "status": ["new"] * (len(new) - near.any(axis=0).sum())}
        )
        tables += [found.dropna(subset="truth"), unlisted.assign(status=said), false]
    summarise(pd.concat(tables, ignore_index=True))


def london(data: Path, out: Path, routes: list[str]) -> None:
    labels, tables = pd.read_csv(Path(__file__).with_name("london_register.csv")), []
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
        found = streetdiff.survey(
            *passes, out=out / route, inventory=listed, vlm="none", blur=False
        ).assets
        tables.append(found.dropna(subset="truth"))
    summarise(pd.concat(tables, ignore_index=True))


def summarise(rows: pd.DataFrame) -> None:
    print(pd.crosstab(rows["truth"], rows["status"]).to_string())
    listed, present = (
        rows[~rows["truth"].isin(["new", "nothing"])],
        rows[rows["truth"] == "present"],
    )
    right = (listed["truth"] == listed["status"]).sum()
    print(f"Listed assets with the right status: {right} of {len(listed)}")
    print(f"Present assets called gone: {(present['status'] == 'gone').sum()} of {len(present)}")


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
        rendered(Path(first), Path(second), list(map(int, rest)))
    elif part == "london":
        london(Path(first), Path(second), rest)
    else:
        scale(Path(first), float(second))


if __name__ == "__main__":
    main()
