"""Small panels with known truth, and a scripted VLM that answers all that a study asks."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from support.chat_server import by_brightness
from support.pixel_detector import with_object

import streetdiff

YEARS = (2018, 2020, 2022)
WITH_SUPPORT = {
    "PYTHONPATH": os.pathsep.join(str(Path(f).parents[1]) for f in (__file__, streetdiff.__file__))
}


def street(seed, brightness=0, size=(96, 64)):
    """Grey blocks, so that only a staged object has a colour."""
    blocks = np.random.default_rng(seed).integers(40, 140, (8, 12)) + brightness
    image = Image.fromarray(blocks.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    return np.array(image.convert("RGB"))


def write_panel(folder, standpoints=4, years=YEARS):
    """Every fourth standpoint, from the first, gains an object in 2022. The rest are controls."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for place in range(standpoints):
        for visit, year in enumerate(years):
            pixels = street(place, brightness=(17 * place + 23 * visit) % 100)
            built = place % 4 == 0 and year >= 2022
            name = f"s{place}_{year}.png"
            Image.fromarray(with_object(pixels) if built else pixels).save(folder / name)
            rows.append(
                {
                    "standpoint": f"s{place}",
                    "date": f"{year}-06",
                    "path": name,
                    "change_point": int(built and year == 2022),
                    "lat": 52 + place / 1000,
                    "lon": 13,
                    "district": ["east", "west"][place % 2],
                }
            )
    pd.DataFrame(rows).to_csv(folder / "frames.csv", index=False)
    return folder / "frames.csv"


def observer(call):
    """Scores by brightness, calls every object a kiosk, and sees change in nothing."""
    match call.keys:
        case ["name"]:
            return {"name": "kiosk"}
        case ["before", "after"]:
            return {"before": [], "after": ["a kiosk"]}
        case ["evidence", "changed", "kinds"]:
            return {"evidence": "<b>Nothing</b> differs.", "changed": False, "kinds": []}
    return by_brightness(call)


def start(*arguments, **options):
    """The command as a process of its own, with the stand-in detector.

    It writes no bytecode, which a limit on its files' size would leave cut short for others.
    """
    command = [sys.executable, "-B", "-m", "support.pixel_detector", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | WITH_SUPPORT, **pipes | options)


def results_in(folder):
    """Every file that states a result, by name. Left out: the store, and counts of one run."""
    of_the_run = {"store", ".lock", "summary.json", "manifest.json"}
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(f): (folder / f).read_bytes() for f in files if f.parts[0] not in of_the_run}
