"""`survey` on rendered streets with known truth, on an unchanged walk, and on a longer video.

python benchmarks/survey.py streets DATA OUT [SEED ...]   # DATA has facades/ and gardens_point/
python benchmarks/survey.py walk DATA OUT [FIRST LAST]
python benchmarks/survey.py length DATA OUT [SEED METRES]

A street is 90 m with a bend, faced with photographs of buildings, and has six changes among things
that stay. Its second drive is in other light with glare, at another speed, up to 3 m to the side,
and waits at a light. Each track has 2 m of jitter and 1.5 m of drift, east and north.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from detector_speed import plain_transformers, seconds
from PIL import Image
from survey_routes import mapped

import streetdiff
from streetdiff.drives.video import Video
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.places.routes.findings import Difference
from streetdiff.places.routes.mapping import PassMap
from streetdiff.places.routes.revisit import revisit
from streetdiff.results import RunLog

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import streets

SEEDS = range(105, 113)
"""The score was fitted on lower seeds."""
LENS = Camera.pinhole((896, 504), 80, 0)
KINDS = ("sign", "bin", "cabinet", "kiosk", "hoarding", "sign")
WITHIN_M, OWNED_M = 3, 6
"""A feature belongs to the nearest change within OWNED_M. Any other is false."""


def fronts(data: Path) -> list[np.ndarray]:
    """The largest facade of each photograph, where that fills most of it."""
    folder = data / "facades" / "test"
    coco = json.loads((folder / "_annotations.coco.json").read_text())
    facade = max(one["id"] for one in coco["categories"] if one["name"] == "facade")
    found = []
    for image in coco["images"]:
        own = [one for one in coco["annotations"] if one["image_id"] == image["id"]]
        boxes = [one["bbox"] for one in own if one["category_id"] == facade]
        left, top, width, height = max(boxes, key=lambda box: box[2] * box[3], default=[0] * 4)
        if min(width, height) > 500:
            photograph = Image.open(folder / image["file_name"]).convert("RGB")
            found.append(np.array(photograph.crop((left, top, left + width, top + height))))
    return found


def staged(data: Path, seed: int, length_m: float) -> tuple[streets.Drive, ...]:
    street = streets.Street(length_m, seed, fronts=fronts(data), heading_deg=seed * 67 % 360)
    rng = street.rng
    for number, along_m in enumerate(np.arange(18, length_m, 13)):
        side, direction = rng.choice([-1, 1]), str(rng.choice(["appeared", "removed"]))
        kind, right_m = KINDS[(number + seed) % len(KINDS)], side * rng.uniform(4.6, 6)
        street.add(kind, along_m + rng.uniform(-2, 2), right_m, direction)
        stays = rng.choice(["lamp", "tree", "bin", "sign", "cabinet"])
        street.add(stays, along_m + rng.uniform(-2, 6), -side * rng.uniform(4.6, 6))
        street.add("lamp", along_m + 6.5, side * 6.5)
    old = streets.Drive(
        street, False, -4, length_m, 1.5, 6.0, camera=LENS, jitter_m=2, drift_m=1.5, seed=2 * seed
    )
    return old, replace(
        old,
        new=True,
        start_m=0,
        end_m=length_m - 3,
        right_m=1.5 - rng.choice([0.3, 1.5, 3.0]),
        speed_m_s=7.5,
        wait=(5, 3),
        light=streets.EVENING,
        seed=2 * seed + 1,
    )


def filmed(drives: tuple[streets.Drive, ...], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / "old.mp4", folder / "new.mp4"]
    for drive, path in zip(drives, paths, strict=True):
        if not path.with_suffix(".gpx").exists():
            drive.write_video(path)
    return paths


def scored(street: streets.Street, found: list[Difference]) -> tuple[pd.DataFrame, int]:
    """A row for each true change, and the number of false features."""
    truth = [thing for thing in street.things if thing.direction]
    owned: list[list[tuple[float, Difference]]] = [[] for _ in truth]
    for change in found:
        point = streets.east_north(*np.mean(change.thing.line, axis=0))
        away_m = [float(np.linalg.norm(thing.point - point)) for thing in truth]
        if min(away_m) < OWNED_M:
            owned[np.argmin(away_m)].append((min(away_m), change))
    rows = []
    for thing, features in zip(truth, owned, strict=True):
        row = {"kind": thing.kind, "direction": thing.direction, "features": len(features)}
        if features:
            error_m, change = min(features, key=lambda feature: feature[0])
            row |= {"error_m": error_m, "stated_m": change.thing.error_m}
            row |= {"said": change.direction, "named": change.thing.kind}
        rows.append(row)
    return pd.DataFrame(rows), len(found) - sum(map(len, owned))


def mapped_street(
    data: Path, out: Path, store: Store, seed: int
) -> list[tuple[streets.Drive, PassMap]]:
    drives = staged(data, seed, 90)
    videos = filmed(drives, out / f"street{seed}")
    return [
        (drive, mapped(video, out, store, LENS.hfov_deg))
        for drive, video in zip(drives, videos, strict=True)
    ]


def rendered(data: Path, out: Path, seeds: list[int]) -> None:
    tables, false = [], 0
    with Store(out / "results.sqlite") as store:
        for seed in seeds or SEEDS:
            (drive, old), (_, new) = mapped_street(data, out, store, seed)
            table, extra = scored(drive.street, revisit(old, new, RunLog()).differences)
            tables.append(table.assign(seed=seed))
            false += extra
    rows = pd.concat(tables, ignore_index=True)
    print(rows.round(1).to_string())
    found = rows.dropna(subset="error_m")
    right = (rows["features"] == 1) & (rows["error_m"] <= WITHIN_M)
    print(f"One feature within {WITHIN_M} m: {right.sum()} of {len(rows)}")
    print(f"Missed: {len(rows) - len(found)}; repeated: {(rows['features'] > 1).sum()}")
    print(f"False: {false}")
    print(
        f"Median error {found['error_m'].median():.1f} m, stated {found['stated_m'].median():.1f}"
    )
    print(
        f"Within the stated error: {(found['error_m'] <= found['stated_m']).sum()} of {len(found)}"
    )


def walk(data: Path, out: Path, first: int = 0, last: int = 99) -> None:
    """The made-up positions lie on a straight line, 3 m apart, although the walk turns."""
    rng = np.random.default_rng(0)
    tables = []
    for side, east_m in (("day_left", -1), ("day_right", 1)):
        paths = sorted((data / "gardens_point" / side).iterdir())[first : last + 1]
        east, north = rng.normal(0, 2, (2, len(paths)))
        lat, lon = streets.lat_lon(east + east_m, north + 3.0 * np.arange(len(paths)))
        tables.append(pd.DataFrame({"path": paths, "date": "2014-01", "lat": lat, "lon": lon}))
    for name, dropped in (("With positions", []), ("Without", ["lat", "lon"])):
        passes = (table.drop(columns=dropped) for table in tables)
        found = streetdiff.survey(*passes, out=out / "walk", vlm="none").summary
        print(
            f"{name}: {found['changes']} false changes in {len(tables[1])} frames; "
            f"{found['compared_share']:.0%} compared"
        )


def length(data: Path, out: Path, seed: int = 102, length_m: int = 90) -> None:
    """A street's videos against their first tenths, each in a new process and a new folder."""
    drives, costs = staged(data, seed, length_m), []
    whole = filmed(drives, out / f"street{seed}{'' if length_m == 90 else f'_{length_m}m'}")
    tenths = [out / "tenth" / path.name for path in whole]
    tenths[0].parent.mkdir(exist_ok=True)
    for drive, source, path in zip(drives, whole, tenths, strict=True):
        frames = islice(Video.open(source).frames(), round(len(drive.times_s) / 10))
        streets.write_video(path, (frame.pixels(2000) for frame in frames), drive.fps)
        drive.write_gpx(path.with_suffix(".gpx"))
    for videos in (tenths, whole):
        shutil.rmtree(folder := videos[0].with_name("survey"), ignore_errors=True)
        options = ["--out", folder, "--hfov", "80", "--time-offset", "0"]
        command = [sys.executable, "-m", "streetdiff", "survey", *videos, *options]
        start = time.perf_counter()
        child = subprocess.Popen(command)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        wall_s, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        summary = json.loads((folder / "summary.json").read_bytes())
        frames = summary["old_frames"] + summary["new_frames"]
        costs.append((frames, wall_s, cpu_s, usage.ru_maxrss / 1024))
    table = pd.DataFrame(
        costs, ["a tenth", "whole"], ["frames", "wall_s", "cpu_s", "peak_mb"], float
    )
    table.loc["ratio"] = table.iloc[1] / table.iloc[0]
    print(table.round(2))
    baseline = plain_transformers()
    baseline_s = np.median([seconds(baseline, time.perf_counter) for _ in range(3)])
    frame_s = wall_s / frames
    print(f"{frame_s:.2f} s a frame, {frame_s / baseline_s:.2f}× the baseline (target 0.25)")


def main() -> None:
    part, data, out, *rest = sys.argv[1:]
    numbers = list(map(int, rest))
    if part == "streets":
        rendered(Path(data), Path(out), numbers)
    elif part == "walk":
        walk(Path(data).absolute(), Path(out), *numbers)
    else:
        length(Path(data), Path(out), *numbers)


if __name__ == "__main__":
    main()
