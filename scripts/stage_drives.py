"""Render the drives and register that `streetdiff demo-drives` writes. They hold no photograph.

python scripts/stage_drives.py
"""

import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from streetdiff.imagery.cameras import Camera

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support import streets  # noqa: E402

street = streets.Street(30, seed=3)
kiosk = street.add("kiosk", 17, -5.6, "removed")
street.add("sign", 25, 4.6, "appeared")
lamp = street.add("lamp", 13, 6.2)
street.add("tree", 33, -5.5)
litter = street.add("bin", 36, 5)
lens = Camera.pinhole((896, 504), 80, 0)
old = streets.Drive(street, False, 0, 22, 1.5, 4, camera=lens, fps=4, jitter_m=1, drift_m=0.7)
evening = replace(streets.EVENING, glare=0)
new = replace(old, new=True, start_m=1, right_m=1.0, speed_m_s=3.5, light=evening, seed=1)

folder = ROOT / "src" / "streetdiff" / "workflows" / "demo_drives"
folder.mkdir(exist_ok=True)
old.write_video(folder / "old.mp4", quality=26)
new.write_video(folder / "new.mp4", quality=26)
new.write_gpx(folder / "new.gpx", streets.START + timedelta(days=133))

# Each row is a metre or so off. The last is of a sign that no drive comes near.
assets = [
    ("K-12", "News kiosk", kiosk.point + np.array([0.8, -0.9])),
    ("L-340", "Lamp column", lamp.point + np.array([-1.0, 0.5])),
    ("B-77", "Litter bin", litter.point + np.array([0.6, 1.1])),
    ("S-208", "Speed limit sign", street.at(95, 4.6)),
]
rows = ("{},{},{:.6f},{:.6f}\n".format(*row, *streets.lat_lon(*point)) for *row, point in assets)
(folder / "register.csv").write_text("ref,asset_type,lat,lon\n" + "".join(rows))
