"""The steps of a study, from a panel to verdicts and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from streetdiff.audits import noise
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.panel.gates import Gates
from streetdiff.places.pairing import Pairing, PanelInput, pair_up
from streetdiff.results import Failure
from streetdiff.runs import index, runner
from streetdiff.runs import readings as scoring
from streetdiff.runs import readings as second_opinion
from streetdiff.runs import visits as labels
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.runner import PairRunner
from streetdiff.runs.visits import DEFAULT_HEADINGS_DEG, visits_of
from streetdiff.stats.noise import Rung
from streetdiff.vlm.change import require_two_images
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmSettings

PAIRS = "pairs"


@dataclass(frozen=True, kw_only=True)
class Design:
    """What a study is to do."""

    detector: DetectorSettings
    vlm: VlmSettings
    masks: bool = True
    scores: bool = True
    ask_change: bool = False
    noise_floor: int = 0
    gates: Gates = field(default_factory=Gates)
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG
    groups: pd.Series | None = None
    """The frames table's column of the user's own groups."""
    treated: Path | None = None
    since: pd.Timestamp | None = None

    def __post_init__(self) -> None:
        if self.ask_change and self.vlm.model == "none":
            raise InputError("--ask-change needs a model to ask, so --vlm cannot be none.")
        if not (self.masks or self.scored or self.ask_change):
            raise InputError("With no masks and no scores there is nothing to do. Allow one.")
        if self.noise_floor < 0:
            raise InputError(f"--noise-floor must be 0 or more, not {self.noise_floor}.")
        if self.noise_floor and not self.scored:
            raise InputError("--noise-floor needs scores, so leave out --no-scores and --vlm none.")
        if self.detector.phrases and not self.masks:
            raise InputError("--look-for chooses among masks, so leave out --no-masks.")
        runner.require_language(self.detector, self.vlm)

    @property
    def scored(self) -> bool:
        return self.scores and self.vlm.model != "none"

    @property
    def by(self) -> str | None:
        return None if self.groups is None else str(self.groups.name)


@dataclass
class Gathered:
    """What the steps have found so far. None marks one that is not part of the design."""

    panel: PanelInput
    design: Design
    vlm: Vlm | None
    pairing: Pairing
    labelled: labels.Labelled
    failures: list[Failure]
    stopped: str | None = None
    readings: scoring.Readings | None = None
    rungs: Sequence[Rung] = ()
    opinions: pd.DataFrame | None = None
    found: pd.DataFrame | None = None
    """The detector's row for each pair."""
    comparer: PairRunner | None = None

    @property
    def has_scores(self) -> bool:
        return self.readings is not None and not self.readings.scores.empty

    def note(
        self, step: scoring.Readings | noise.Measured | second_opinion.Opinions | PairRunner
    ) -> None:
        self.failures += sorted(step.failures, key=lambda failure: failure.item)
        self.stopped = self.stopped or step.stopped


def gather(panel: PanelInput, design: Design, folder: OutputFolder) -> Gathered:
    """All that can refuse the input comes before the first paid call, bar the two of the probe."""
    device = design.detector.device
    vlm = open_vlm(design.vlm, folder.replies, device=device)
    pairing = pair_up(panel, design.gates, folder.results, device=device)
    if not design.vlm.dry_run:
        pairing.write(folder.path)
    if pairing.table.empty and not pairing.failures:
        raise InputError(pairing.why_no_pair())
    visits = visits_of(pairing, design.gates, folder, headings_deg=design.headings_deg)
    if design.groups is not None:
        visits = labels.with_groups(visits, pairing.frames, design.groups)
    labelled = labels.label(visits, panel.name, design.treated, design.since)
    run = Gathered(panel, design, vlm, pairing, labelled, [*pairing.failures])
    if vlm:
        _ask(run, vlm, folder)
    if design.masks:
        _detect(run, folder)
    return run


def _ask(run: Gathered, vlm: Vlm, folder: OutputFolder) -> None:
    captioned = run.design.masks and run.design.detector.semantic and vlm.compares_images
    if run.design.ask_change or captioned:
        try:
            require_two_images(vlm)
        except RunStoppedError as error:
            run.stopped = str(error)
            vlm.meter.stop(run.stopped)
    if run.design.scored:
        run.readings = scoring.read_visits(run.labelled.visits, vlm)
        run.note(run.readings)
    if run.design.noise_floor:
        floor = noise.measure(run.labelled.visits, run.design.noise_floor, vlm)
        run.rungs = floor.rungs
        run.note(floor)
    if run.design.ask_change:
        opinions = second_opinion.ask_about(run.pairing.pairs, vlm, folder.results)
        run.opinions = opinions.rows
        run.note(opinions)


def _detect(run: Gathered, folder: OutputFolder) -> None:
    run.comparer = PairRunner(run.design.detector, run.vlm, folder.results, stopped=run.stopped)
    pairs = run.pairing.pairs
    if run.design.vlm.dry_run:
        run.comparer.rehearse(pairs)
    else:
        folders = runner.folders_for((pair.id for pair in pairs), folder.path / PAIRS, ())
        runner.clear_others(folder.path / PAIRS, folders.values())
        run.found = index.tabulate(run.comparer.run(pairs, folders), folders, folder.path)
    run.note(run.comparer)
