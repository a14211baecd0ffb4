"""`plan` and `simulate`: the sample that an effect or a share needs, and a panel to try it on."""

import math
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.migrations.analysis import analysis_in
from streetdiff.options import WEIGH, command
from streetdiff.panel.scores import DIMENSIONS
from streetdiff.panel.tables import header_key, write_table
from streetdiff.results import Result
from streetdiff.runs.sample import read_rates
from streetdiff.stats.change_rates import Rates
from streetdiff.stats.contrast import DRIFT_FLOOR, Variability, dated_variability, variability
from streetdiff.stats.sampling import reviews_needed, sample_reaching, variance_of_one
from streetdiff.stats.synthetic import MONTHS, Survey, synthetic_scores
from streetdiff.wording import count, decimals_to_show

_FEWEST_REVIEWS = 30
"""With fewer, a sample says too little of its own variance to plan from."""


@dataclass(frozen=True, kw_only=True)
class PlanResult(Result):
    transitions: int | None
    """Change transitions needed for `effect`, or those given. None if no number would do."""
    smallest_effect: float | None
    """What that many transitions resolve, in points."""
    warnings: tuple[str, ...]
    reviews: int | None = None
    """The size of the random sample that `margin` needs."""


@dataclass(frozen=True)
class _Pilot:
    spread: Variability
    clustered: Variability | None
    dated: Variability | None
    changes: int
    drift_floor: float
    warnings: tuple[str, ...]


@command(WEIGH)
def plan(
    pilot: str | os.PathLike[str] | None = None,
    *,
    effect: float | None = None,
    transitions: int | None = None,
    sd_change: float | None = None,
    sd_control: float | None = None,
    controls: int | None = None,
    dimension: str | None = None,
    margin: float | None = None,
    share: float | None = None,
    encoding: str | None = None,
) -> PlanResult:
    """Give the transitions that an effect needs, or the reviews that a share of change needs.

    It sizes the contrast of change against control, for 80% power at the 5% level. Given a
    margin, it sizes the random review of `review --sample` instead.

    Args:
        pilot (--from DIR): The folder of a study or analysis, which supplies the figures not given
            here. With a margin, any source that `rates` takes.
        effect: The change to resolve, in points. Its sign does not matter.
        transitions: The change transitions on hand, in place of an effect.
        sd_change: The standard deviation of change transitions.
        sd_control: That of control transitions.
        controls: How many control transitions there are.
        dimension: Which of the pilot's dimensions to plan for. By default, a typical one.
        margin (SHARE): Half the width that the 95% interval of the share of changed pairs should
            have, such as 0.02 for two points either way.
        share (SHARE): A guess at that share, where no pair has been reviewed at random. By default
            0.5, which needs the most reviews.

    Returns:
        The transitions needed or given, the smallest effect that they resolve, and warnings. These
        follow the paper's formula. With a labelled pilot, the headline leads with the same for the
        dated contrast, which the summary has as `transitions_dated` and `smallest_effect_dated`.
        With a margin, the `reviews` needed in all, and each group's in the summary.

    Raises:
        InputError: A figure is missing or not above zero, or the pilot cannot show the noise.

    Example:
        >>> streetdiff.plan(effect=0.3, sd_change=0.99, sd_control=0.84, controls=2367).transitions
        88
    """
    effect = effect and abs(effect)
    given = {"sd_change": sd_change, "sd_control": sd_control, "controls": controls}
    if margin is not None:
        if any(one is not None for one in (effect, transitions, dimension, *given.values())):
            raise InputError("--margin sizes a review, so leave out the options of an effect.")
        pairs = None if pilot is None else read_rates(pilot, encoding=encoding).rates
        return _plan_review(margin, share, pairs)
    if share is not None:
        raise InputError("--share is a guess for sizing a review, so it needs --margin.")
    for name, value in (given | {"effect": effect, "transitions": transitions}).items():
        if value is not None and not 1e-9 < value < 1e12:
            raise InputError(f"{_flag(name)} must be a number above zero, not {value:g}.")
    if effect and transitions:
        raise InputError("Give --effect or --transitions: each is worked out from the other.")
    stated: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if pilot is not None:
        source = _read_pilot(Path(pilot), dimension)
        transitions = transitions or source.changes
    elif dimension:
        raise InputError("--dimension picks from a pilot study. Give its folder with --from.")
    elif missing := [_flag(name) for name in given if name not in stated]:
        raise InputError(f"Give {', '.join(missing)}, or a pilot study with --from DIR.")
    else:
        source = _Pilot(Variability(**stated), None, None, 0, DRIFT_FLOOR, ())
    if not effect and not transitions:
        raise InputError("Give --effect to learn the transitions needed, or --transitions.")

    spread = replace(source.spread, **stated)
    transitions = spread.transitions_needed(effect) if effect else transitions
    smallest = spread.smallest_effect(transitions) if transitions else None
    lines = [_answer(spread, effect, transitions)]
    clustered = None
    if effect and source.clustered and sd_control is None:
        clustered = replace(source.clustered, **stated).transitions_needed(effect)
    if clustered and clustered != transitions:
        lines.append(f"With the pilot's clustered error for the controls, it needs {clustered:,}.")
    dated_transitions = dated_smallest = None
    if source.dated and sd_change is None and sd_control is None:
        dated = replace(source.dated, **stated)
        dated_transitions = dated.transitions_needed(effect) if effect else transitions
        dated_smallest = dated.smallest_effect(dated_transitions) if dated_transitions else None
        answer = _answer(dated, effect, dated_transitions)
        lines = [
            f"{answer} That is for the dated contrast, with visits spread as in the pilot.",
            f"Without matching dates: {lines[0][0].lower()}{lines[0][1:]}",
            *lines[1:],
        ]
    warnings = source.warnings
    at_floor = (effect or smallest or 0) <= source.drift_floor
    if at_floor:
        warnings += (
            f"That effect is at or below the drift floor of {_points(source.drift_floor, 2)} "
            "points. Unchanged streets drift that far, and no sample size averages it away.",
        )
    return PlanResult(
        headline="\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)]),
        summary={
            "transitions": transitions,
            "reachable": transitions is not None,
            "effect": effect,
            "smallest_effect": smallest,
            **asdict(spread),
            "transitions_clustered": clustered,
            "transitions_dated": dated_transitions,
            "smallest_effect_dated": dated_smallest,
            "drift_floor": source.drift_floor,
            "at_drift_floor": at_floor,
            "warnings": list(warnings),
        },
        transitions=transitions,
        smallest_effect=smallest,
        warnings=warnings,
    )


def _plan_review(margin: float, share: float | None, pilot: Rates | None) -> PlanResult:
    if not 1e-4 <= margin < 1:
        raise InputError(f"--margin must be a share, such as 0.02 for two points, not {margin:g}.")
    if share is not None and not 1e-4 <= share < 1:
        raise InputError(f"--share must be between 0 and 1, such as 0.05 for 5%, not {share:g}.")
    guess = share or 0.5

    def is_measured(row: Any) -> bool:
        return bool(not share and row.drawn >= _FEWEST_REVIEWS and pd.notna(row.ci_low))

    def needed(row: Any) -> int:
        """For a row of the rates: from the margin that its reviews gave, or else from the guess."""
        unknown = row.pairs - row.reviewed + row.drawn
        if row.drawn == unknown:
            return int(row.drawn)
        variance = guess * (1 - guess) * (unknown / row.pairs) ** 2
        if is_measured(row):
            reached = (row.ci_high - row.at_most + row.at_least - row.ci_low) / 2
            variance = variance_of_one(reached, row.drawn, unknown)
        return reviews_needed(variance, margin, unknown)

    reviews = needed(pilot.overall) if pilot else reviews_needed(guess * (1 - guess), margin)
    groups = {row.group: needed(row) for row in pilot.groups.itertuples()} if pilot else {}
    done = f" in all, and {pilot.drawn:,} are done" if pilot and pilot.drawn else ""
    lines = [f"A margin of ± {100 * margin:g}% needs {count(reviews, 'random review')}{done}."]
    everywhere = None
    if pilot and groups:
        everywhere = sample_reaching(np.array([*groups.values()]), pilot.groups["pairs"].to_numpy())
        lines.append(f"That margin in every group needs a sample of about {everywhere:,}.")
    warnings = []
    if not (pilot and is_measured(pilot.overall)):
        warnings.append(
            f"That is for a share of {100 * guess:g}%, with no help from the detector. After "
            f"{_FEWEST_REVIEWS} reviews, --from DIR goes by your own pairs instead."
        )
    if pilot and pilot.unjudged:
        warnings.append("Pairs that a reviewer cannot judge widen the interval beyond that.")
    return PlanResult(
        headline="\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)]),
        summary={
            "reviews": reviews,
            "margin": margin,
            "groups": groups,
            "reviews_for_every_group": everywhere,
            "warnings": warnings,
        },
        transitions=None,
        smallest_effect=None,
        warnings=tuple(warnings),
        reviews=reviews,
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _points(value: float, decimals: int = 3) -> str:
    """With two significant digits or more, as scores from 0 to 1 need."""
    return f"{value:.{decimals_to_show(value / 10, decimals)}f}"


def _answer(spread: Variability, effect: float | None, transitions: int | None) -> str:
    against = f"against {spread.controls:,} control transitions, at 80% power"
    if effect is None:
        smallest = spread.smallest_effect(transitions or math.inf)
        return f"{transitions:,} change transitions resolve {_points(smallest)} points {against}."
    if transitions is None:
        return (
            f"An effect of {effect:g} points is unreachable {against}: no number of changes "
            f"resolves less than {_points(spread.smallest_effect(math.inf))}. "
            f"{spread.balanced_size(effect):,} transitions of each kind would."
        )
    return f"An effect of {effect:g} points needs {transitions:,} change transitions {against}."


def _read_pilot(folder: Path, dimension: str | None) -> _Pilot:
    analysis = analysis_in(folder).analysis
    power = analysis.power
    doubtful = ~power["dimension"].isin(analysis.trusted)
    if dimension is None:
        typical = power["dimension"].isin(analysis.panel.averaged)
        chosen = typical & (~doubtful | doubtful[typical].all())
    elif not (chosen := power["dimension"].map(header_key) == header_key(dimension)).any():
        raise InputError(
            f'{folder} has no dimension "{dimension}", only: {", ".join(power["dimension"])}.'
        )
    power = power[chosen]
    if (spread := variability(power)) is None:
        raise InputError(
            f"{folder} has no control transitions that vary, so it cannot show the noise. "
            "Give --sd-change, --sd-control and --controls instead."
        )
    cautions = {
        "The pilot has so few pairs that its figures are a guess.": analysis.too_few,
        "The pilot is unlabelled, so its noise is an upper bound.": not analysis.panel.labelled,
        "The pilot cannot show how much changes vary. Unless --sd-change says, they are taken to "
        "vary as controls do.": not (power["sd_change"] > 0).any(),
        "Too few of the pilot's controls span the same dates as its changes, so it gave no "
        "contrast. Photograph both at the same times.": (
            power["se_dated"].isna().all() and (power["changes"] > 2).any()
        ),
        "The instrument is known not to measure what is planned for.": doubtful[chosen].any(),
    }
    return _Pilot(
        spread,
        variability(power, "sd_control_clustered"),
        dated_variability(power),
        round(power["changes"].mean()),
        float(analysis.drift_floors[power["dimension"].iloc[0]]),
        tuple(text for text, applies in cautions.items() if applies),
    )


@dataclass(frozen=True, kw_only=True)
class SimulateResult(Result):
    scores: pd.DataFrame


@command(WEIGH)
def simulate(
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    controls: int = Survey.controls,
    changed: int = Survey.changed,
    visits: float = Survey.visits,
    headings: int = Survey.headings,
    effect: float | None = None,
    overwrite: bool = False,
) -> SimulateResult:
    """Write a synthetic scores table, to try a design before collecting anything.

    It has the noise and drift of the reliability paper's panel.

    Args:
        out (FILE; required): A .csv or .parquet file to write.
        controls: Standpoints that never change.
        changed: Standpoints that do.
        visits: Mean visits to a standpoint.
        headings: Views at each visit.
        effect: Mean step of every dimension at a change. By default, the paper's four steps.
        overwrite: Replace the file if it holds anything but this very table.

    Returns:
        The table, as `scores`.

    Raises:
        InputError: A count is out of range, or `out` holds something else.

    Example:
        >>> streetdiff.analyze(streetdiff.simulate(effect=0.3).scores, out="trial")
    """
    for flag, value, low, high in (
        ("--seed", seed, 0, math.inf),
        ("--controls", controls, 0, math.inf),
        ("--changed", changed, 0, math.inf),
        ("--controls plus --changed", controls + changed, 1, math.inf),
        ("--visits", visits, 2, MONTHS),
        ("--headings", headings, 1, 12),
        ("--effect", effect or 0, -10, 10),
    ):
        if not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{flag} must be {allowed}, not {value:g}.")
    path = None if out is None else Path(out)
    if path and path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out {path} must name a .csv or .parquet file.")
    survey = Survey(controls, changed, visits, headings)
    if effect is not None:
        survey = replace(survey, steps=dict.fromkeys(DIMENSIONS, effect))
    scores = synthetic_scores(survey, seed)
    if path:
        write_table(Writer(path.parent, overwrite=overwrite), path, scores)
    made = f"{len(scores):,} synthetic rows at {controls + changed:,} standpoints"
    return SimulateResult(
        headline=f"Wrote {made} to {path}." if path else f"Drew {made}.",
        summary={
            "synthetic": True,
            "frames": len(scores),
            "standpoints": controls + changed,
            "seed": seed,
        },
        scores=scores,
    )
