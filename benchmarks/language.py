"""What a large VLM adds: `--judge` beside the default detector, and LangSCD's ablation.

    python benchmarks/language.py LONDON ../shared/data OUT [judge] [tsunami] [ablation]

LONDON is what that set's `unpack` wrote. A server on loopback replays language_replies.jsonl, which
is model-written: a large VLM answered from the photographs, enlarged and with a scale at their
edges, before it saw any label. Such a model also made London's labels, so those figures flatter it.
TSUNAMI's masks were drawn by people. A spot that today's detector marks, and on which no ruling was
written, is a failed call. Finished work in OUT is kept.
"""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import cv2
import numpy as np
import pandas as pd
from detector_london import is_on
from support.chat_server import Call, ChatServer, Raw

import streetdiff
from streetdiff import DetectorSettings, LabelSettings, TrainSettings, VlmSettings
from streetdiff.detect.detection import SIDES
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.runs.pairs import PairResults
from streetdiff.vlm.judging import Marked

REPLIES = pd.read_json(Path(__file__).with_name("language_replies.jsonl"), lines=True, dtype=False)
SAME_PICTURES = 12
"""The mean difference of their thumbnails, in grey levels. It lets a spot move by a few pixels."""
ABLATION = TrainSettings(steps=200, side_px=294)
"""At about the photographs' own size."""
MEASURES = "^model$|^(f1|precision|recall|pair_recall|false_alarm_rate)(_diff)?(_ci_low|_ci_high)?$"


def answered(table: Path) -> pd.DataFrame:
    """The pairs for which replies were written, with whole paths."""
    rows = pd.read_csv(table, dtype={"id": str}).query("id in @REPLIES.id")
    for column in rows.columns.intersection([*SIDES, "mask"]):
        rows[column] = [str(table.parent / name) for name in rows[column]]
    return rows


def thumbnails(images: list[np.ndarray]) -> np.ndarray:
    return np.array([cv2.resize(one, (16, 16), interpolation=cv2.INTER_AREA) for one in images])


class Replay:
    """Knows a question by its schema and words, and its subject by the pictures."""

    def __init__(self, pairs: pd.DataFrame) -> None:
        self._pairs, self._spots = [], []
        for row in pairs.merge(REPLIES, on="id").itertuples():
            both = {side: PhotoFile(Path(getattr(row, side))) for side in SIDES}
            self._pairs.append((thumbnails([one.load() for one in both.values()]), row))
            for ruling in row.rulings if isinstance(row.rulings, list) else ():
                crops = [Marked(both[side], tuple(ruling[side])).load() for side in SIDES]
                self._spots.append((thumbnails(crops), ruling))

    def __call__(self, call: Call) -> dict | Raw:
        known, shown = (
            self._spots if "finding" in call.keys else self._pairs,
            thumbnails(call.images),
        )
        gaps = [cv2.absdiff(shown, pictures).mean() for pictures, _ in known]
        if min(gaps, default=np.inf) > SAME_PICTURES:
            return Raw({"error": "No reply was written for these pictures."}, 413)
        reply = known[np.argmin(gaps)][1]
        if "finding" in call.keys:
            return {"evidence": "", "finding": reply["finding"], "name": reply["name"]}
        if "changes" in call.keys:
            return {"evidence": "", "comparable": True, "changes": reply.changes}
        return reply.plants if "plants" in call.prompt else reply.objects


def judged(pairs: pd.DataFrame, labels: LabelSettings, vlm: VlmSettings, out: Path) -> str:
    """Compare without the judge and with it, and score both."""
    runs = {"detector": out / "detector", "judged": out / "judged"}
    options = {"pairs": pairs, "blur": False, "overwrite": True}
    streetdiff.compare(out=runs["detector"], vlm="none", **options)
    if not runs["judged"].exists():
        shutil.copytree(*runs.values())
    judge = DetectorSettings(judge=True)
    result = streetdiff.compare(out=runs["judged"], detector=judge, vlm=vlm, **options)
    scores = streetdiff.evaluate(
        pairs, predictions=runs, labels=labels, out=out / "scores", blur=False, overwrite=True
    )
    table = scores.models.filter(regex=MEASURES).set_index("model").T.round(2)
    return f"{table.to_string()}\nFailed pairs: {len(result.failures)}"


def on_things(run: Path, pairs: pd.DataFrame, things: pd.DataFrame) -> str:
    """By the rule of detector_london.py."""
    compared = list(PairResults(run).compared(pairs["id"]))
    lasting = {one.id: one.comparison.lasting if one.comparison else [] for one in compared}
    objects = pd.DataFrame(
        (name, one.found_by, any(is_on(one, t) for t in things.query("id == @name").itertuples()))
        for name in lasting
        for one in lasting[name]
    ).set_axis(["pair", "found_by", "on"], axis="columns")
    sure = things.query("sure == 1 and id in @pairs.id")
    found = sum(any(is_on(one, thing) for one in lasting[thing.id]) for thing in sure.itertuples())
    verdicts = pd.crosstab(pairs["changed"].to_numpy(), np.array([one.verdict for one in compared]))
    return (
        f"{run.name}\n{verdicts.rename_axis(index='changed', columns=None).to_string()}\n"
        f"Changed pairs with an object on a thing: {objects.query('on')['pair'].nunique()}\n"
        f"Sure things found: {found} of {len(sure)}\n"
        f"Objects on a thing:\n{objects.groupby('found_by')['on'].agg(['sum', 'size'])}"
    )


def main(london: str, data: str, out: str, *parts: str) -> None:
    streets = answered(Path(london, "pairs.csv"))
    rubble = answered(Path(data, "tsunami", "pairs.csv"))
    boxes, parts = Path(london, "things.csv"), parts or ("judge", "tsunami", "ablation")
    labels, test = LabelSettings(boxes=boxes), streets.query("split == 'test'")
    with ChatServer(Replay(pd.concat([streets, rubble]))) as server:
        vlm = server.settings()
        if "judge" in parts:
            print(judged(test, labels, vlm, Path(out, "london")))
            for run in ("detector", "judged"):
                print(on_things(Path(out, "london", run), test, pd.read_csv(boxes)))
        if "tsunami" in parts:
            print(judged(rubble, LabelSettings(), vlm, Path(out, "tsunami")))
        if "ablation" in parts:
            result = streetdiff.ablate(
                streets,
                out=Path(out, "ablation"),
                training=ABLATION,
                labels=labels,
                vlm=vlm,
                blur=False,
            )
            print(result.headline)


if __name__ == "__main__":
    main(*sys.argv[1:])
