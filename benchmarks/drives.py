"""How well a drive's lens is estimated, and its video lined up with its track.

    python benchmarks/drives.py [LONDON]

Rendered drives have a known lens. LONDON is the unpacked London photographs, whose lenses are not
known: there, two separate stretches of one pass should agree.
"""

import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import cameras, streets

from streetdiff.drives.passes import Pass
from streetdiff.drives.reading import PassOptions, open_pass, read_pass
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.cameras import Camera, focal_for
from streetdiff.panel.tables import TableSource
from streetdiff.results import RunLog

SIZE = (480, 270)
LENSES = {
    "pinhole, 55°": Camera.pinhole(SIZE, 55, 0),
    "pinhole, 100°": Camera.pinhole(SIZE, 100, 0),
    "barrel, 108°": Camera("perspective", SIZE, 0.4932, -0.1973, 0.0315, heading_deg=0),
    "fisheye, 125°": Camera("fisheye", SIZE, focal_for(SIZE, 125, "fisheye"), heading_deg=0),
    "pinhole, 90°, facing 60° right": Camera.pinhole(SIZE, 90, 60),
}
STRETCH, PASSES, LOGS = 24, 10, 60


def read(table: TableSource) -> Pass:
    options = PassOptions(3.0)
    return read_pass(open_pass(table, options), options, Path(), Store(), RunLog())


def clocks(folder: Path) -> None:
    """A drive with one wait, in logs of ten minutes that have four waits of other lengths."""
    street, lens = streets.Street(110, seed=3), Camera.pinhole((320, 180), 90, 0)
    drive = streets.Drive(street, True, 0, 110, speed_m_s=7, wait=(6, 6), fps=5, camera=lens)
    streets.write_video(folder / "a.mp4", drive.pictures(), drive.fps, start=streets.START)
    store, options, times_s = Store(), PassOptions(50.0, 90), np.arange(-300, 300)
    for name, late_s in {"A right clock": 0, "4 s fast": 4, "90 s slow": -90}.items():
        misses_s = []
        for seed in range(LOGS):
            rng = np.random.default_rng([seed, 1])
            starts_s = rng.uniform(0, 90, 4) + np.array([-290, -150, 40, 180])
            waits = [drive.wait, *zip(starts_s, rng.uniform(3, 40, 4), strict=True)]
            way = cameras.with_stops(*waits)(times_s) * 7 / 8
            way += rng.normal(0, 2, (len(times_s), 2)) @ [1, 1j]
            logged = dict(zip(times_s - late_s, way, strict=True))
            cameras.gpx(folder / "a.gpx", logged.get, logged)
            with suppress(InputError):
                source = open_pass(folder / "a.mp4", options)
                one = read_pass(source, options, folder, store, RunLog())
                misses_s.append(abs(one.clips[0].time_offset_s + late_s))
        print(
            f"{name}: {np.less_equal(misses_s, 1).sum()} of {LOGS} within 1 s, "
            f"{LOGS - len(misses_s)} refused and {np.greater(misses_s, 1).sum()} wrong."
        )


def rendered(folder: Path) -> None:
    street = streets.Street(60, seed=11)
    drive = streets.Drive(street, True, 0, 54, speed_m_s=4, fps=1, jitter_m=1)
    for number, (name, lens) in enumerate(LENSES.items()):
        one = read(replace(drive, camera=lens).write_photographs(folder / str(number)))
        print(
            f"{name}: {one.frames[0].camera.hfov_deg:.1f}° for {lens.hfov_deg:.1f}°, focal error "
            f"{one.focal_error:.1%}, facing {one.facing_deg:.0f}°"
        )


def london(folder: Path) -> None:
    rows = pd.read_csv(folder / "photographs.csv").assign(date="2020-01-01")
    rows["path"] = [str(folder / path) for path in rows["path"]]
    apart, stretches, known = [], 0, 0
    for name, own in rows.groupby("pass"):
        if len(own) >= 2 * STRETCH and stretches < 2 * PASSES:
            both = read(own[:STRETCH]), read(own[-STRETCH:])
            angles = [one.frames[0].camera.hfov_deg for one in both]
            sure = [one.frames[0].lens_known for one in both]
            stretches, known = stretches + 2, known + sum(sure)
            apart += [abs(angles[0] - angles[1])] * all(sure)
            errors = [f"{one.focal_error:.0%}" for one in both]
            print(name, np.round(angles), errors, [one.facing_deg for one in both], flush=True)
    print(
        f"{known} of {stretches} stretches give a lens. In {len(apart)} passes both do, and differ "
        f"by a median of {np.median(apart):.1f}° and at most {max(apart):.1f}°."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        clocks(Path(scratch))
        rendered(Path(scratch))
    if sys.argv[1:]:
        london(Path(sys.argv[1]))
