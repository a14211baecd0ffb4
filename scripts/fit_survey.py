"""Fit a part of the survey's method.

python scripts/fit_survey.py boxes|sites|projection DATA LONDON WORK

The score of `boxes`, and the threshold, are fitted on London's routes of that `use` and on two
rendered streets. The weights in force choose the things that get a closer look, so run it twice
after a large change. The score of `sites` is fitted on the routes of that `use`. The `projection`
is the directions that are kept of DINOv2's features, from the openly licensed photographs in
DATA/streetscapes and DATA/berlin.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file
from scipy.optimize import minimize
from scipy.special import expit

from streetdiff.detect import networks
from streetdiff.detect.kinds import VECTORS
from streetdiff.detect.masks import on_grid
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.files import json_file
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.models.runtime import Runtime
from streetdiff.places.routes.features import PROJECTION
from streetdiff.places.routes.mapping import PassMap
from streetdiff.places.routes.revisit import questions
from streetdiff.places.routes.score import WEIGHTS, Score
from streetdiff.results import RunLog

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from survey import mapped_street
from survey_routes import CORNERS, ROUTES, hits, labels, mapped, tables

STREETS = (101, 102)
EXPECTED = {
    "boxes": {
        "changeable": {
            "site": 8, "furniture": 4, "fabric": -2, "sightings": 1, "built": 3, "distinct": 0.3,
        },
        "differs": {
            "unlikest": -8, "anywhere": -8, "likest": -4, "twin": -6,
            "around": 10, "overall": 5, "tint": 0.7, "site_gain": 3,
        },
        "lasting": {"in_traffic": -4, "vehicle": -4},
    },
    "sites": {
        "temporary": {
            "peak": 0.6, "fall": 0.4, "anywhere": -10, "likest": -12,
            "sightings": 0.7, "in_traffic": -3, "crane": 1, "barrier": 0.8,
        },
    },
}  # fmt: skip
"""There are few changes to learn from, so each weight is drawn towards one of these, and keeps its
sign. Its standard deviation is half its size."""
MISS = {"boxes": 3.0, "sites": 0.5}
"""How many false things a missed change is as bad as. The routes of `sites` are unusually rich in
changes, and the boxes already give all the false ones that are allowed."""
FALSE_IN_300_M = 1.5
"""The threshold lets so many boxes of those routes through that are no change."""
DIRECTIONS = 64
FALSE, UNSURE = "false", "unsure"


def examples(
    name: str, old: PassMap, new: PassMap, boxes: pd.DataFrame
) -> Iterator[dict[str, object]]:
    """Each thing's evidence, and the `change` that most of its labelled sightings are on."""
    for question in questions(old, new):
        for one in question.judged(RunLog()):
            if not one.seen:
                continue
            sightings, change = one.followed.thing.sightings, FALSE
            met = hits(boxes, question.own, sightings)
            if met["within"].any() or hits(boxes, question.other, [one.place])["on"].any():
                on = met[met["sure"] == 1].groupby("change")["on"].agg(["sum", "mean"])
                on = on[(on["mean"] > 0.5) & (on["sum"] >= len(sightings) / 5)]
                change = f"{name} {on['sum'].idxmax()}" if len(on) else UNSURE
            yield {"route": name, "change": change, **one.evidence}


def true_boxes(drives: list) -> pd.DataFrame:
    """Of a rendered street's changes, in every frame that shows them."""
    rows = []
    for (drive, found), direction in zip(drives, ("removed", "appeared"), strict=True):
        for frame in found.route.frames:
            point, camera = drive.pose(found.route.track_time_s(frame.name))
            for number, thing in enumerate(drive.street.things):
                if thing.direction == direction:
                    faces = thing.faces[-1:] if thing.kind == "sign" else thing.faces
                    outline = np.vstack([face.outline for face in faces]) - (
                        point[0],
                        -1.6,
                        point[1],
                    )
                    *places, seen = camera.project(outline.T)
                    box = np.append(np.min(places, axis=1), np.max(places, axis=1)) / (
                        camera.size * 2
                    )
                    rows += [(frame.name, number, 1, *box.clip(0, 1))] * bool(seen.mean() > 0.3)
    return pd.DataFrame(rows, columns=["name", "change", "sure", *CORNERS])


def fitted(
    rows: pd.DataFrame, expected: dict[str, dict], miss: float
) -> dict[str, dict[str, float]]:
    """No false thing should be likely, and some thing of each change should."""
    rows = rows[rows["change"] != UNSURE]
    false = (rows["change"] == FALSE).to_numpy()
    change = pd.factorize(rows["change"][~false])[0]
    centres = [rows.loc[~false, list(part)].mean().to_numpy() for part in expected.values()]
    # In units of the expected weights, so that each fitted number is about 1.
    designs = [
        np.column_stack(
            [(rows[list(part)].to_numpy() - centre) * list(part.values()), np.ones(len(rows))]
        )
        for part, centre in zip(expected.values(), centres, strict=True)
    ]
    is_weight = np.concatenate([[1] * len(part) + [0] for part in expected.values()])
    starts, stiffness = (
        np.cumsum([len(part) + 1 for part in expected.values()])[:-1],
        np.where(is_weight, 4, 0.1),
    )

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        parts = [
            expit(design @ own)
            for design, own in zip(designs, np.split(numbers, starts), strict=True)
        ]
        chance = np.prod(parts, axis=0).clip(max=1 - 1e-6)
        slopes = chance / (1 - chance)
        odds = np.bincount(change, slopes[~false])
        # Some changes cannot be found, and some labels are wrong, so a miss costs only so much.
        found = 0.01 + odds / (1 + odds)
        slopes[~false] *= -miss / (1 - chance[~false]) / (found * (1 + odds) ** 2)[change]
        strayed = numbers - is_weight
        total = (
            -np.log1p(-chance[false]).sum()
            - miss * np.log(found).sum()
            + stiffness @ strayed**2 / 2
        )
        gradient = [
            design.T @ (slopes * (1 - part)) for design, part in zip(designs, parts, strict=True)
        ]
        return total, np.concatenate(gradient) + stiffness * strayed

    numbers = minimize(
        loss, is_weight, jac=True, bounds=[(0 if one else None, None) for one in is_weight]
    ).x
    parts = {}
    for (name, part), centre, own in zip(
        expected.items(), centres, np.split(numbers, starts), strict=True
    ):
        weights = own[:-1] * list(part.values())
        values = np.append(weights, own[-1] - weights @ centre).round(3).tolist()
        parts[name] = dict(zip([*part, "bias"], values, strict=True))
    return parts


def fit_score(use: str, data: Path, london: Path, work: Path) -> None:
    found, length_m = [], 0.0
    with Store(work / "results.sqlite") as store:
        for route in ROUTES.loc[ROUTES["use"] == use, "route"].unique():
            old, new = (mapped(table, work, store) for table in tables(london, route))
            found += examples(route, old, new, labels(london, route))
            length_m += new.along_m[-1]
        for seed in STREETS if use == "boxes" else ():
            (_, old), (_, new) = drives = mapped_street(data, work, store, seed)
            found += examples(f"street {seed}", old, new, true_boxes(drives))
    rows, score = pd.DataFrame(found), Score.load()
    rows = rows[rows["is_site"] == (use == "sites")]
    score = replace(score, parts={**score.parts, **fitted(rows, EXPECTED[use], MISS[use])})
    chances = rows.apply(score, axis=1)
    if use == "boxes":
        allowed = round(FALSE_IN_300_M * length_m / 300)
        highest = chances[rows["change"] == FALSE].nlargest(allowed + 1)
        score = replace(score, threshold=round(highest.min(), 2))
    print(chances.groupby(rows["change"]).max().round(2).to_string())
    WEIGHTS.write_bytes(json_file(asdict(score)))


def fit_projection(data: Path) -> None:
    """The principal components at each depth, once the features' sense of position is removed."""
    network = networks.features(DetectorSettings.features, Runtime.choose())
    paths = sorted(
        path for name in ("streetscapes", "berlin") for path in (data / name).rglob("*.jp*g")
    )
    flat = (
        image for path in paths if (image := PhotoFile(path).load()).shape[1] < 1.9 * len(image)
    )
    features = np.concatenate(
        [network.at_depths(on_grid(one)).flatten(0, 1)[::3] for one in flat]
    ).swapaxes(0, 1)
    positional = load_file(VECTORS)["positions"]
    features -= features @ positional.mT @ positional
    centre = features.mean(axis=1, keepdims=True)
    directions = np.linalg.eigh((features - centre).mT @ (features - centre))[1][..., -DIRECTIONS:]
    save_file(
        {
            "directions": np.ascontiguousarray(directions, np.float16),
            "centre": (centre @ directions)[:, 0],
        },
        PROJECTION,
    )


if __name__ == "__main__":
    part, (data, london, work) = sys.argv[1], (Path(word).absolute() for word in sys.argv[2:5])
    if part == "projection":
        fit_projection(data)
    else:
        fit_score(part, data, london, work)
