"""How well an unknown lens is estimated from a drive.

    python benchmarks/drive_lens.py [LONDON]

Rendered drives have a known lens. LONDON is the unpacked London photographs, whose lenses are not
known: there, two separate stretches of one pass should agree.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import streets

from streetdiff.drives.passes import Pass
from streetdiff.drives.reading import PassOptions, open_pass, read_pass
from streetdiff.engine.store import Store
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
STRETCH = 40


def read(table: TableSource) -> Pass:
    options = PassOptions(3.0)
    return read_pass(open_pass(table, options), options, Path(), Store(), RunLog())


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
        if len(own) >= 2 * STRETCH:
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
        rendered(Path(scratch))
    if sys.argv[1:]:
        london(Path(sys.argv[1]))
