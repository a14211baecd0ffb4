"""`ablate`: what language, semantic matching and geometric matching each add to a backbone."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.detect.langscd.design import UNTRAINED
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.files import write_json
from streetdiff.errors import InputError
from streetdiff.learn.datasets import held_out, spread
from streetdiff.learn.options import LabelSettings, TrainSettings
from streetdiff.learn.recipes import design_for
from streetdiff.learn.scoreboard import Scoreboard
from streetdiff.panel.tables import TableSource, write_csv
from streetdiff.report import ablations as report
from streetdiff.report.evaluation import printed
from streetdiff.report.page import write_page
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.folder import STORE, output_folder
from streetdiff.workflows.learning.predictions import Troubles, from_detector, score, vlm_if_needed
from streetdiff.workflows.learning.proposals import Matcher, Overlaps
from streetdiff.workflows.learning.train import labelled
from streetdiff.workflows.learning.training import Training, captioned, readable
from streetdiff.workflows.result import Result

_GEOMETRIC, _SEMANTIC = DetectorSettings.geometric_overlap, DetectorSettings.semantic_overlap
MATCHINGS = {
    "": Overlaps(),
    " + semantic": Overlaps(semantic=_SEMANTIC),
    " + geometric": Overlaps(geometric=_GEOMETRIC),
    " + semantic + geometric": Overlaps(_GEOMETRIC, _SEMANTIC),
}


@dataclass(frozen=True, kw_only=True)
class AblateResult(Result):
    steps: pd.DataFrame
    """A row per method and data set, scored as `evaluate` scores: the paper's table 4."""
    language: pd.DataFrame
    """Each data set's scores with and without language, on the models' own masks: its figure 11."""
    report: Path


def ablate(
    *datasets: TableSource,
    out: str | os.PathLike[str],
    unchanged: TableSource | Sequence[TableSource] = (),
    limit: int | None = None,
    grounder: str = DetectorSettings.grounder,
    training: TrainSettings | None = None,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str = "auto",
) -> AblateResult:
    """Train a backbone with and without language, then add each matching, and score every step.

    The arguments are those of `train`, and the backbone may also be `gescf`. `limit` bounds the
    pairs of each set that go through the matching, which is slow.
    """
    settings, labels = training or TrainSettings(), labels or LabelSettings()
    if settings.language is not None or settings.start_from is not None:
        raise InputError("ablate trains with and without language: drop --language, --start-from.")
    pairs = labelled(datasets, unchanged, labels, settings.seed)
    unseen, split = held_out(pairs)
    if not unseen:
        raise InputError("There are too few pairs to hold any out. Write test in `split` for some.")
    unseen, troubles = spread(unseen, limit), Troubles()
    design = None if settings.backbone == UNTRAINED else design_for(settings, captions_at_hand=True)
    worded = as_settings(vlm).model != "none"
    detector = DetectorSettings(UNTRAINED, grounder=grounder, device=device)
    with output_folder(out, "ablate") as folder:
        model = vlm_if_needed(replace(detector, semantic=worded), vlm, pairs, folder.replies)
        name, own = UNTRAINED, {}
        steps: dict[str, Scoreboard] = {}
        if design:
            examples = captioned(readable(pairs, troubles), model, troubles)
            troubles.require(examples)
            plan = Training(examples, design, settings, labels, device)
            own = _train_both(plan, folder.path, model, troubles)
            plain, detector = (replace(detector, model=str(folder.path / kind)) for kind in own)
            predictor = from_detector(plain, None, folder.results)
            steps[design.backbone] = score(unseen, predictor, labels.change_classes, troubles)
            name = f"{design.backbone} + language"
        grid = {added: at for added, at in MATCHINGS.items() if worded or at.semantic is None}
        matcher = Matcher(detector, model, folder.results, labels.change_classes)
        trials = matcher.trials(unseen, list(grid.values()), troubles)
        steps |= {name + added: trial.board for added, trial in zip(grid, trials, strict=True)}

        tables = {"steps": _table(steps), "language": _table(own)}
        failures = tuple(dict.fromkeys(troubles.failures))
        causes = [(one.item, one.cause) for one in failures]
        page = report.ablation_page(tables["steps"], tables["language"], split, causes)
        summary = {key: table.to_dict("records") for key, table in tables.items()} | {
            "split": split,
            "rule": "per_image",
            "failed": len(failures),
            "vlm_calls": model.calls if model else 0,
        }
        write_page(path := folder.path / "report.html", page)
        for key, table in tables.items():
            write_csv(folder.path / "tables" / f"{key}.csv", table)
        write_json(folder.path / "summary.json", summary)
        folder.describe(training=settings, labels=labels, vlm=model and model.describe())
    return AblateResult(
        headline=f"{page.finding}\n\n{printed(tables['steps'])}\n\nReport: {path}",
        summary=summary,
        failures=failures,
        stopped=troubles.stopped,
        report=path,
        **tables,
    )


def _train_both(
    plan: Training, root: Path, vlm: Vlm | None, troubles: Troubles
) -> dict[str, Scoreboard]:
    """Two model folders in `root`, from the same features, and their scores by folder name."""
    shared = root / STORE / "features"
    plan = replace(plan, settings=replace(plan.settings, cache=plan.settings.cache or shared))
    boards = {}
    for kind, language in (("without_language", None), ("with_language", plan.design.language)):
        variant = replace(plan, design=replace(plan.design, language=language))
        with output_folder(root / kind, "train") as folder:
            boards[kind] = variant.run(folder, vlm, troubles).board or Scoreboard([])
    shutil.rmtree(shared, ignore_errors=True)
    return boards


def _table(boards: Mapping[str, Scoreboard]) -> pd.DataFrame:
    return pd.DataFrame(
        {"method": method} | row
        for method, board in boards.items()
        for row in board.by_set.to_dict("records")
    )
