"""The methods paragraph, with this run's counts, and the account of every row."""

import pandas as pd

import streetdiff
from streetdiff.panel.dimensions import FLIPPED
from streetdiff.panel.scores import Scores
from streetdiff.panel.transitions import month_start
from streetdiff.report.wording import count, listed, spaced
from streetdiff.stats.acquisition import FOLDS
from streetdiff.stats.analysis import Analysis


def methods(analysis: Analysis, instrument: str | None) -> str:
    panel = analysis.panel
    dates = month_start(panel.frames.about["month"].agg(["min", "max"]))
    flipped = [name for name in panel.dimensions if name in FLIPPED]
    source = f"by the instrument “{instrument}” " if instrument else ""
    sentences = [
        f"We analysed {count(len(panel.frames), 'frame')} at "
        f"{count(len(panel.standpoints), 'standpoint')} in "
        f"{count(len(analysis.cities), 'city', 'cities')}, captured from {dates['min']:%B %Y} to "
        f"{dates['max']:%B %Y} and scored {source}"
        f"from {panel.scale[0]:g} to {panel.scale[1]:g} on "
        f"{listed(map(spaced, panel.dimensions), 50)}.",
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
        "The between-place yardstick is the mean absolute difference between the means of two "
        "such standpoints in a city, with cities weighted by their standpoints. Intervals for it, "
        "the noise and their ratio come from a grouped jackknife over standpoints.",
        (
            "Contrasts regress transitions on a change indicator: pooled, with controls weighted "
            "to the cities of the changes, and so weighted with the interval as a covariate."
            if analysis.best_contrast is not None
            else ""
        ),
        f"Standard errors are CR2, in {count(panel.standpoints['cluster'].nunique(), 'cluster')} "
        "of standpoints (joined where they share a panorama), with Satterthwaite's degrees of "
        "freedom, and p-values carry Holm's correction over dimensions.",
        (
            "Same-place differences were predicted from image statistics, interval and season by "
            f"gradient-boosted trees, in {FOLDS} folds of whole standpoints."
            if analysis.acquisition is not None and analysis.acquisition["r2"].notna().any()
            else ""
        ),
        (
            f"For the map, H3 cells were merged until they held {analysis.map.required:,} "
            "standpoints, and each area's mean difference was tested against the drift expected "
            "over its interval, with Benjamini and Hochberg's correction at 5%."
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
