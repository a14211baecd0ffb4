"""Render the two drives that `streetdiff demo-drives` writes. Nothing in them is a photograph.

python scripts/stage_drives.py
"""

import sys
from dataclasses import replace
from pathlib import Path

from streetdiff.imagery.cameras import Camera

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support import streets  # noqa: E402

street = streets.Street(30, seed=3)
street.add("kiosk", 17, -5.6, "removed")
street.add("sign", 25, 4.6, "appeared")
street.add("lamp", 13, 6.2)
street.add("tree", 33, -5.5)
street.add("bin", 36, 5)
lens = Camera.pinhole((896, 504), 80, 0)
old = streets.Drive(street, False, 0, 22, 1.5, 4, camera=lens, fps=4, jitter_m=1, drift_m=0.7)
evening = replace(streets.EVENING, glare=0)
new = replace(old, new=True, start_m=1, right_m=1.0, speed_m_s=3.5, light=evening, seed=1)

folder = ROOT / "src" / "streetdiff" / "workflows" / "demo_drives"
folder.mkdir(exist_ok=True)
old.write_video(folder / "old.mp4", quality=26)
new.write_video(folder / "new.mp4", quality=26)
