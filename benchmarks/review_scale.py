"""How fast the review page answers in Chromium with 10,000 pairs, as a ratio to 20 pairs.

python benchmarks/review_scale.py [PAIRS]

The folders are synthetic: one pair of 1024×768 photographs under many ids, half of them reviewed.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.corrections import Judge
from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map
from streetdiff.detect.rectify import Framing
from streetdiff.reviewer.server import serving
from streetdiff.runs.folder import output_folder
from streetdiff.runs.pairs import (
    FOUND,
    SOURCES,
    Compared,
    CompareRecord,
    Course,
    PairResults,
    PairsRecord,
    found_in,
)

REPEATS = 8
_TIMED = """async (action) => {
  const started = performance.now();
  await eval(action);
  do await new Promise(requestAnimationFrame); while (document.body.ariaBusy === "true");
  return performance.now() - started;
}"""
_KEY = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: '%s', bubbles: true}))"
ACTIONS = {
    "next pair": _KEY % "ArrowRight",
    "change class": _KEY % "2",
    "accept and next": _KEY % "a",
    "undo": _KEY % "z",
    "scroll": "document.querySelector('#queue').scrollTop += 50000",
    "search": "search.value = '1'; search.dispatchEvent(new Event('input'))",
}


def make_folder(root: Path, pairs: int) -> None:
    random = np.random.default_rng(0)
    ids = np.zeros((768, 1024), np.uint8)
    ids[300:500, 400:600] = 1
    box = (400, 300, 600, 500)
    found = ChangedObject(1, MaskClass.OBJECT, "appeared", "kiosk", box, box, 0.9)
    comparison = Comparison(Framing(None, None), (Detection((found,), *[encode_map(ids)] * 2, 1),))
    with output_folder(root, "compare") as out:
        Image.fromarray(random.integers(0, 256, (96, 128, 3), np.uint8)).resize((1024, 768)).save(
            root / "street.jpg"
        )
        address = Compared(None, comparison).keep(out.comparisons)
        row = found_in(comparison, "") | {"before": "street.jpg", "after": "street.jpg"}
        names = [f"pair{number}" for number in range(pairs)]
        rows = pd.DataFrame([row | {"id": name, "folder": name} for name in names])
        sources = pd.DataFrame({"address": [address] * pairs}).reindex(columns=list(SOURCES))
        record = PairsRecord(rows[list(FOUND)].astype(FOUND), sources.astype(SOURCES))
        out.keep(CompareRecord(record, Course()))
    results = PairResults(root)
    for pair in results.compared(names[: pairs // 2]):
        results.decisions.add(pair, Judge("accepted"))


def timings_ms(root: Path, page: Page) -> dict[str, float]:
    started = time.perf_counter()
    with serving(root) as (url, _):
        ready = time.perf_counter()
        page.goto(url)
        page.wait_for_selector("body[aria-busy=false]", state="attached")
        first = {"start": 1000 * (ready - started), "load": 1000 * (time.perf_counter() - ready)}
        return first | {
            name: float(np.median([page.evaluate(_TIMED, action) for _ in range(REPEATS)]))
            for name, action in ACTIONS.items()
        }


def main(pairs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        columns = {}
        for size in (2, 20, pairs):  # The first only warms the browser up.
            make_folder(Path(scratch, str(size)), size)
            columns[size] = timings_ms(Path(scratch, str(size)), page)
    table = pd.DataFrame(columns)[[20, pairs]]
    print("Milliseconds, by the number of pairs")
    print(table.round().assign(ratio=(table[pairs] / table[20]).round(1)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
