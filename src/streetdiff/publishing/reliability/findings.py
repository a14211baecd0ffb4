"""What an analysis shows, and what to beware of, in plain sentences."""

from collections.abc import Callable

import pandas as pd

import streetdiff
from streetdiff.panel.scores import FLIPPED, Scores, as_reported
from streetdiff.panel.transitions import month_start
from streetdiff.publishing.reliability import effects
from streetdiff.publishing.reliability.parts import estimate
from streetdiff.stats.analysis import MIN_FRAME_PAIRS, MIN_STANDPOINTS, Analysis
from streetdiff.stats.areas import Status
from streetdiff.stats.contrast import Z, dated_variability, variability
from streetdiff.stats.noise import FOLDS
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import count, listed, spaced


def headline(analysis: Analysis) -> str:
    if analysis.effects and analysis.trusted:
        return effects.headline(analysis, analysis.effects)
    return _noise_headline(analysis)


def _noise_headline(analysis: Analysis) -> str:
    panel = analysis.panel
    pairs = panel.pairs.having(panel.baseline)
    if not len(panel.pairs):
        return (
            "No view was scored in two consecutive visits, so there are too few pairs to compare."
        )
    if not len(pairs):
        return (
            "No control standpoint was seen twice, so neither the noise nor any change beyond it "
            "can be measured."
        )
    if analysis.too_few:
        places = count(pairs.about["cluster"].nunique(), "standpoint")
        kind = "control frame pair" if panel.labelled else "frame pair"
        return (
            f"There are too few pairs to tell a change in scores from noise: "
            f"{count(len(pairs), kind)} at {places}."
        )
    if not analysis.trusted:
        return "Every dimension is constant or known to fail, so these scores support no finding."
    same, _, share = analysis.trusted_overall["estimate"]
    street = "an unchanged street" if panel.labelled else "the same street"
    bound = "" if panel.labelled else "up to "
    sentence = f"Photographing {street} again moves a score by {bound}{panel.printed(same)} points"
    if pd.notna(share):
        sentence += f", {share:.0%} of the difference between two streets"
    if (rows := analysis.dated_contrast) is not None:
        names = listed(map(as_reported, resolved(analysis, rows)["dimension"]), limit=4)
        verdict = f"stands out on {names}" if names else "cannot be told from that noise"
        sentence += f"; labelled change {verdict}"
    elif analysis.total("change_transitions"):
        sentence += f"; labelled change cannot be judged: {analysis.why_no_contrast}"
    return sentence + "."


def findings(analysis: Analysis) -> list[str]:
    opening = effects.findings(analysis, analysis.effects) if analysis.effects else []
    if analysis.too_few or not analysis.trusted:
        return opening + _description(analysis)
    found = [_noise, _one_standpoint, _contrast, _drift, _groups, _acquisition, _power, _map]
    if analysis.effects:  # The contrast would be a second, weaker answer to the same question.
        found = [find for find in found if find not in (_contrast, _power)]
    return opening + [sentence for find in found if (sentence := find(analysis))]


def cautions(analysis: Analysis) -> list[str]:
    panel = analysis.panel
    notes = effects.cautions(analysis.effects) if analysis.effects else []
    if analysis.too_few and len(panel.pairs):
        notes.append(
            f"The figures {'of noise and drift' if analysis.effects else 'below'} describe these "
            "photographs and no others. A finding needs at least "
            f"{MIN_FRAME_PAIRS} {'control ' * panel.labelled}frame pairs at {MIN_STANDPOINTS} "
            "standpoints, and a small effect needs hundreds: streetdiff plan says how many."
        )
    if not panel.labelled:
        notes.append(
            "The panel has no change labels. Real change is mixed into its noise, which is "
            "therefore an upper bound, and no contrast is offered."
        )
    if analysis.constant:
        notes.append(
            f"The score for {listed(map(spaced, analysis.constant))} never, or almost never, "
            "changes between visits. A constant looks perfectly reliable and measures no change, "
            "so no finding rests on it."
        )
    if apart := [name for name in panel.dimensions if name not in panel.averaged]:
        notes.append(
            f"Results for {listed(map(spaced, apart))} are in the units of another scale, so "
            "overall figures leave them out."
        )
    if analysis.failing:
        notes.append(
            f"This instrument is known not to measure {listed(map(spaced, analysis.failing))}. "
            "The tables and figures include them, marked †, and the findings do not."
        )
    return notes


def resolved(analysis: Analysis, estimates: pd.DataFrame) -> pd.DataFrame:
    """The trusted dimensions that pass Holm's correction, largest first."""
    clear = estimates[(estimates["p_holm"] < ALPHA) & estimates["dimension"].isin(analysis.trusted)]
    size = clear["estimate"].abs() / analysis.panel.points[clear["dimension"]].to_numpy()
    return clear.loc[size.sort_values(ascending=False).index]


def _interval(row: pd.Series, printed: Callable[[float], str]) -> str:
    if pd.isna(row["ci_low"]):
        return ""
    return f" (95% interval {printed(row['ci_low'])} to {printed(row['ci_high'])})"


def _effects(analysis: Analysis, estimates: pd.DataFrame, limit: int) -> str:
    rows = estimates.itertuples()
    return listed((f"{as_reported(r.dimension)} {estimate(analysis, r)}" for r in rows), limit)


def _description(analysis: Analysis) -> list[str]:
    same, between, _ = analysis.trusted_overall["estimate"]
    if pd.isna(same):
        return []
    printed = analysis.panel.printed
    others = f", and two standpoints differed by {printed(between)}" if pd.notna(between) else ""
    return [f"Here a second photograph moved a score by {printed(same)} points on average{others}."]


def _noise(analysis: Analysis) -> str:
    same, between, share = (row for _, row in analysis.trusted_overall.iterrows())
    printed = analysis.panel.printed
    sentence = f"The same place differs by {printed(same['estimate'])} points"
    sentence += _interval(same, printed)
    if pd.isna(share["estimate"]):
        return (
            sentence + ". No city has two such standpoints that differ, so there is no yardstick."
        )
    table = analysis.noise.loc[analysis.overall_dimensions]
    return (
        f"{sentence} and two places in a city by {printed(between['estimate'])}, a share of "
        f"{share['estimate']:.0%}{_interval(share, '{:.0%}'.format)}. Against single frames of two "
        f"places, the share is {same['estimate'] / table['between_frames'].mean():.0%}."
    )


def _one_standpoint(analysis: Analysis) -> str | None:
    if (spread := variability(analysis.typical_power)) is None:
        return None
    smallest = f"{Z * spread.sd_control:.{analysis.panel.decimals() - 1}f}"
    return (
        f"At a single standpoint, a change of under about {smallest} points "
        "between two visits is lost in that noise."
    )


def _contrast(analysis: Analysis) -> str | None:
    if not analysis.panel.labelled:
        return None
    rows = analysis.dated_contrast
    if rows is None:
        return f"No contrast can be estimated: {analysis.why_no_contrast}."
    matched, changes = int(rows["transitions"].max()), analysis.total("change_transitions")
    opening = (
        f"Over {count(matched, 'labelled change')}, against controls in the same city over the "
        f"same dates{f' ({changes - matched:,} more had none)' * (changes > matched)}, "
    )
    clear = resolved(analysis, rows)
    if clear.empty:
        return opening + "no dimension is resolved. That does not show that none changed."
    sentence = f"{opening}these pass Holm's correction: {_effects(analysis, clear, 6)}."
    small = clear["dimension"][
        clear["estimate"].abs() <= clear["dimension"].map(analysis.drift_floors)
    ]
    return sentence + (
        f" No larger than drift: {listed(map(spaced, small))}." if len(small) else ""
    )


def _drift(analysis: Analysis) -> str:
    subject = "Unchanged places drift" if analysis.panel.labelled else "The mean change is resolved"
    clear = resolved(analysis, analysis.drift)
    if clear.empty:
        noun = "drift of unchanged places" if analysis.panel.labelled else "mean change"
        return f"No {noun} is resolved on any dimension."
    caution = (
        "Averaging more places does not remove it."
        if analysis.panel.labelled
        else "Without labels, real change cannot be told from drift in it."
    )
    return (
        f"{subject} on {len(clear)} of {count(len(analysis.trusted), 'dimension')}, most on "
        f"{_effects(analysis, clear.head(2), 2)} points from one visit to the next. {caution}"
    )


def _groups(analysis: Analysis) -> str | None:
    if (rows := analysis.best_group_estimates) is None:
        return None
    is_contrast = rows["quantity"].iloc[0] == "contrast"
    what = "change stands out from the controls" if is_contrast else "scores moved beyond drift"
    tested = count(rows.dropna(subset="p")["group"].nunique(), "group")
    clear = rows[rows["resolved"]].sort_values("p")
    if clear.empty:
        return f"There is none among {tested} in which {what}."
    return (
        f"In {clear['group'].nunique():,} of {tested}, {what}: most clearly in "
        f"“{clear['group'].iloc[0]}”, on {_effects(analysis, clear.head(1), 1)}."
    )


def _acquisition(analysis: Analysis) -> str | None:
    if analysis.acquisition is None:
        return None
    r2 = analysis.acquisition.set_index("dimension")["r2"][analysis.trusted].dropna()
    if r2.empty:
        return None
    if r2.max() < 0.005:
        return "Image statistics, interval and season predict none of the same-place difference."
    return (
        f"Image statistics, interval and season predict at most {r2.max():.0%} of the variance of "
        f"the same-place difference, on {spaced(r2.idxmax())}."
    )


def _power(analysis: Analysis) -> str | None:
    if (spread := dated_variability(analysis.typical_power)) is None:
        return None
    printed = analysis.panel.printed
    smallest = spread.smallest_effect(analysis.total("change_transitions"))
    return (
        f"This design resolves effects of {printed(smallest)} points or more, at 80% power. Below "
        f"about {printed(analysis.drift_floor)}, drift is the limit at any sample size."
    )


def _map(analysis: Analysis) -> str | None:
    if analysis.map is None:
        return None
    statuses = analysis.map.areas["status"]
    tested = int((statuses != Status.TOO_FEW).sum())
    if not tested:
        return (
            f"No area holds the {analysis.map.required:,} standpoints that a map of change needs."
        )
    changed = int((statuses == Status.CHANGED).sum())
    mixed = int((analysis.map.areas["outcome"] == "mixed").sum())
    both = f", {mixed:,} of them better on one dimension and worse on another" * bool(mixed)
    return (
        f"Of {count(tested, 'area')} large enough to test, {changed:,} changed beyond drift{both}."
    )


def methods(analysis: Analysis, scores: Scores) -> str:
    panel, instrument = analysis.panel, scores.instrument
    dates = month_start(panel.frames.about["month"].agg(["min", "max"]))
    flipped = [name for name in panel.dimensions if name in FLIPPED]
    source = f"by the instrument “{instrument}” " if instrument else ""
    scales = "; and ".join(
        f"from {scale[0]:g} to {scale[1]:g} on "
        + listed((spaced(name) for name, own in panel.scales.items() if own == scale), 50)
        for scale in dict.fromkeys(panel.scales.values())
    )
    sentences = [
        f"We analysed {count(len(panel.frames), 'frame')} at "
        f"{count(len(panel.standpoints), 'standpoint')} in "
        f"{count(len(analysis.cities), 'city', 'cities')}, captured from {dates['min']:%B %Y} to "
        f"{dates['max']:%B %Y} and scored {source}{scales}.",
        f"We reversed {listed(flipped)}, so that positive means better." if flipped else "",
        "Scores of one view in one month were averaged, and none was imputed. Subtracting each "
        f"view's scores from those of the next visit gave {count(len(panel.pairs), 'frame pair')}, "
        f"and averaging these over views gave {count(len(panel.transitions), 'transition')}.",
        (
            f"Of these, {analysis.total('control_transitions'):,} were at control standpoints, "
            f"never labelled as changed, and {analysis.total('change_transitions'):,} spanned a "
            "labelled change. Noise and drift were measured on the controls."
            if panel.labelled
            else "With no labels, noise was measured on all of them and is an upper bound."
        ),
        effects.methods(analysis.effects, scores.covariates) if analysis.effects else "",
        "The between-place yardstick is the mean absolute difference between the means of two "
        "such standpoints in a city, with cities weighted by their standpoints. Intervals for it, "
        "the noise and their ratio come from a grouped jackknife over standpoints.",
        (
            "The dated contrast is the mean by which a change exceeds what the controls of its "
            "city did between the same two dates, from period effects fitted on control "
            "transitions alone"
            + f", adjusting for {listed(scores.covariates, 50)}"
            * bool(scores.covariates)
            + ". Its errors allow for that fit, are clustered by standpoint and are corrected for "
            "leverage. The other contrasts regress transitions on a change indicator: pooled, with "
            "controls weighted to the cities of the changes, and so weighted while adjusting for "
            f"{listed(['the interval', *scores.covariates], 50)}."
            + " Their controls too were matched to the dates of the changes."
            * bool(analysis.effects)
            if analysis.dated_contrast is not None
            else ""
        ),
        f"{'Other standard' if panel.labelled else 'Standard'} errors are CR2, in "
        f"{count(panel.standpoints['cluster'].nunique(), 'cluster')} "
        "of standpoints (joined where they share a panorama), with Satterthwaite's degrees of "
        "freedom, and p-values carry Holm's correction over dimensions.",
        (
            "Same-place differences were predicted from image statistics, interval and season by "
            f"gradient-boosted trees, in {FOLDS} folds of whole standpoints."
            if analysis.acquisition is not None and analysis.acquisition["r2"].notna().any()
            else ""
        ),
        (
            "For the map, "
            + ("H3 cells were merged until" if analysis.map.hexagons else "areas were kept if")
            + f" they held {analysis.map.required:,} standpoints, and each area's mean difference "
            "was tested against the drift expected "
            "over its dates, with Benjamini and Hochberg's correction at 5%."
            if analysis.map is not None and len(analysis.map.tests)
            else ""
        ),
        f"The analysis used streetdiff {streetdiff.__version__}.",
    ]
    return " ".join(filter(None, sentences))


def accounting(analysis: Analysis, scores: Scores) -> pd.DataFrame:
    """What became of every row, frame and transition. Each unit's counts add up to its total."""
    panel = analysis.panel
    used = len(scores.table.rows) - len(scores.excluded)
    paired = pd.concat([panel.pairs.about["before"], panel.pairs.about["after"]]).nunique()
    roles = {
        "control": "control",
        "change": "spans a labelled change",
        "neither": "in neither group: another step at a changed standpoint, or labels are missing",
        "unlabelled": "unlabelled",
    }
    fates = {
        "rows": {
            "a frame": len(panel.frames),
            "averaged into a frame of the same view and month": used - len(panel.frames),
            **{f"set aside: {why}": n for why, n in scores.excluded.value_counts().items()},
        },
        "frames": {
            "in a frame pair": paired,
            "in no pair: the visits before and after lack this view": len(panel.frames) - paired,
        },
        "transitions": panel.transitions.about["role"].astype("str").map(roles).value_counts(),
    }
    rows = [(unit, fate, n) for unit, tally in fates.items() for fate, n in tally.items() if n]
    return pd.DataFrame(rows, columns=["unit", "what became of them", "count"])
