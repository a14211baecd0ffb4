"""The survey's main benchmark: real London routes, each driven twice, against model-made labels.

python benchmarks/survey_routes.py LONDON OUT [ROUTE ...]   # LONDON has photographs.csv

recipe/london_routes.csv lists the routes. The score is fitted on those whose `use` is `boxes` or
`sites`, and by default the others are measured. recipe/london_route_changes.csv has each change
once, with its boxes in the frames that were looked at, and the kinds that would name it rightly.
Finding a change that is not `sure` is no fault, and nor is missing it.
"""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from streetdiff.detect.default.things import areas, ious, overlaps
from streetdiff.detect.settings import DetectorSettings
from streetdiff.drives.passes import SPACING_M
from streetdiff.drives.reading import PassOptions, open_pass, read_pass
from streetdiff.engine.store import Store
from streetdiff.places.routes.coverage import COMPARED
from streetdiff.places.routes.findings import Difference, Sighting
from streetdiff.places.routes.mapping import PassMap, map_pass
from streetdiff.places.routes.revisit import revisit
from streetdiff.results import RunLog

RECIPE = Path(__file__).parents[1] / "recipe"
ROUTES = pd.read_csv(RECIPE / "london_routes.csv")
CORNERS = ["left", "top", "right", "bottom"]


def mapped(
    given: Path | pd.DataFrame, out: Path, store: Store, hfov_deg: float | None = None
) -> PassMap:
    options, log = PassOptions(SPACING_M, hfov_deg), RunLog()
    route = read_pass(open_pass(given, options), options, out / "frames", store, log)
    return map_pass(route, DetectorSettings(), store, log)


def tables(london: Path, route: str) -> list[pd.DataFrame]:
    """The frames of the old pass and of the new. The dates are stand-ins."""
    every = pd.read_csv(london / "photographs.csv", index_col="path")
    own = ROUTES[ROUTES["route"] == route]
    found = (
        every.loc[first:last:step]
        for first, last, step in own[["first", "last", "every"]].to_numpy()
    )
    return [
        rows.reset_index(drop=True)
        .assign(path=[london / name for name in rows.index], date=date)
        .drop(columns="pass")
        for rows, date in zip(found, ("2016-06-01", "2019-06-01"), strict=True)
    ]


def labels(london: Path, route: str) -> pd.DataFrame:
    """A row for each box, in shares, with the `name` of its frame."""
    rows = pd.read_csv(RECIPE / "london_route_changes.csv").query("route == @route")
    sizes = np.reshape([Image.open(london / path).size * 2 for path in rows["path"]], (-1, 4))
    shares = dict(zip(CORNERS, (rows[CORNERS].to_numpy() / sizes).T, strict=True))
    return rows.assign(name=[Path(path).name for path in rows["path"]], **shares)


def hits(boxes: pd.DataFrame, one: PassMap, sightings: Iterable[Sighting]) -> pd.DataFrame:
    """The labelled boxes in the sightings' frames: whether each sighting is `on` it, and `within`.

    A box is on another if their IoU is 0.25, or if half of it is inside and covers a tenth.
    """
    seen = {one.route.frames[sighting.frame].name: sighting.box for sighting in sightings}
    rows = boxes[boxes["name"].isin(seen)]
    own, theirs = (
        np.reshape([seen[name] for name in rows["name"]], (-1, 4)),
        rows[CORNERS].to_numpy(float),
    )
    shared = overlaps(own, theirs).diagonal()
    within = shared >= areas(own) / 2
    on = (ious(own, theirs).diagonal() >= 0.25) | (within & (shared >= areas(theirs) / 10))
    return rows.assign(on=on, within=within | on)


def change_of(found: Difference, boxes: pd.DataFrame, old: PassMap, new: PassMap) -> int | None:
    """The labelled change that a feature shows: of its own kind if any, and most often hit."""
    own, other, place = (
        (old, new, found.after) if found.direction == "removed" else (new, old, found.before)
    )
    met = pd.concat(
        [hits(boxes, own, found.thing.sightings), hits(boxes, other, [place]).query("on")]
    ).query("within")
    met = met.assign(named=[found.thing.kind in kinds.split("/") for kinds in met["kinds"]])
    ranked = (
        met.groupby("change")
        .agg({"named": "max", "on": "sum", "sure": "max"})
        .sort_values(["named", "on", "sure"])
    )
    return int(ranked.index[-1]) if len(ranked) else None


def measured(london: Path, out: Path, store: Store, route: str) -> dict[str, float]:
    old, new = (mapped(table, out, store) for table in tables(london, route))
    found, boxes = revisit(old, new, RunLog()), labels(london, route)
    changes = [change_of(one, boxes, old, new) for one in found.differences]
    sure, features = boxes.query("sure == 1").groupby("change")["kinds"].first(), Counter(changes)
    named = {
        n
        for n, one in zip(changes, found.differences, strict=True)
        if one.thing.kind in sure.get(n, "").split("/")
    }
    return {
        "length_m": sum(span.length_m for span in found.spans),
        "compared_m": sum(span.length_m for span in found.spans if span.status == COMPARED),
        "changes": len(sure),
        "found": sum(n in features for n in sure.index),
        "once_and_named": sum(features[n] == 1 for n in named),
        "features": len(changes),
        "lines": sum(len(one.thing.line) > 1 for one in found.differences),
        "false": features[None],
    }


def main() -> None:
    london, out = (Path(word).absolute() for word in sys.argv[1:3])
    routes = sys.argv[3:] or ROUTES.query("use == 'check'")["route"].unique()
    with Store(out / "results.sqlite") as store:
        table = pd.DataFrame([measured(london, out, store, route) for route in routes], routes)
    table.loc["all"] = table.sum()
    table["compared_share"] = table["compared_m"] / table["length_m"]
    table["false_in_300_m"] = 300 * table["false"] / table["compared_m"]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
