"""A study's verdicts on pairs, set against its labels and against each other."""

from collections.abc import Sequence

import pandas as pd

from streetdiff.panel.transitions import Role
from streetdiff.report.page import Card, Gallery, Paragraph, Part, Section, Table
from streetdiff.stats.rates import wilson
from streetdiff.wording import count, spaced

JUDGES = {"verdict": "detector", "vlm_verdict": "VLM"}

_GROUPS = {Role.CONTROL: "control", Role.CHANGE: "labelled change", Role.NEITHER: "other"}
_RATES = ["judge", "group", "pairs", "cannot_tell", "changed", "rate", "ci_low", "ci_high"]
_DISAGREEMENTS_SHOWN = 3
"""Of each of the two kinds."""


def rates(pairs: pd.DataFrame) -> pd.DataFrame:
    """How often each judge says `changed`, among the pairs of each role that it decides."""
    groups = pairs["role"].map(_GROUPS) if "role" in pairs else pd.Series("all", pairs.index)
    rows = []
    for column in pairs.columns.intersection(list(JUDGES)):
        for group, verdicts in pairs[column].groupby(groups):
            changed, undecided = (int((verdicts == v).sum()) for v in ("changed", "cannot_tell"))
            decided = len(verdicts) - undecided
            estimate = (changed / decided, *wilson(changed, decided)) if decided else (None,) * 3
            rows.append((JUDGES[column], group, len(verdicts), undecided, changed, *estimate))
    return pd.DataFrame(rows, columns=_RATES).astype(dict.fromkeys(_RATES[-3:], float))


def rate_findings(table: pd.DataFrame) -> list[str]:
    """What each judge reports when nothing changed, beside what it reports when something did."""
    sentences = []
    for judge, rows in table.dropna(subset="rate").groupby("judge", sort=False):
        by_group = {row.group: row for row in rows.itertuples()}
        if (control := by_group.get(_GROUPS[Role.CONTROL])) is None:
            sentences.append(
                f"No control pair was compared, so the {judge}'s false alarms on this panel are "
                "unknown. Label some standpoints with a change_point of 0 to measure them."
            )
            continue
        sentence = (
            f"Where the labels say that nothing changed, the {judge} said changed in "
            f"{control.changed:,} of {count(control.pairs - control.cannot_tell, 'pair')} "
            f"({control.rate:.0%}, 95% interval {control.ci_low:.0%} to {control.ci_high:.0%})"
        )
        if (change := by_group.get(_GROUPS[Role.CHANGE])) is not None:
            decided = change.pairs - change.cannot_tell
            sentence += f"; across a labelled change, in {change.changed:,} of {decided:,}"
        sentences.append(sentence + ".")
    return sentences


def rates_section(table: pd.DataFrame) -> list[Section]:
    if set(table["group"]) <= {"all"}:
        return []
    text = (
        "The rate on control pairs is what to expect from photographing a street twice. It "
        "includes real changes that were too small to be labelled. The intervals treat pairs as "
        "independent, so they are too narrow where a few standpoints supply most pairs."
    )
    shares = {"rate": "changed, %", "ci_low": "95% interval from", "ci_high": "to"}
    shown = table.assign(**{name: 100 * table[name] for name in shares}).rename(columns=shares)
    caption = "The share called changed, of the pairs that could be compared."
    return [Section("When nothing changed", [Paragraph(text), Table(shown, caption, decimals=0)])]


def disagreements(pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs that one judge calls changed and the other unchanged."""
    decided = (pairs[list(JUDGES)] != "cannot_tell").all(axis=1)
    return pairs[decided & (pairs["verdict"] != pairs["vlm_verdict"])]


def disagreements_to_show(pairs: pd.DataFrame) -> dict[str, str]:
    """A remark for the card of each, by id."""
    rows = disagreements(pairs).groupby("verdict").head(_DISAGREEMENTS_SHOWN)
    return {
        row.id: f"The VLM says {row.vlm_verdict}: “{row.vlm_evidence}”" for row in rows.itertuples()
    }


def disagreement_finding(pairs: pd.DataFrame) -> str:
    both = int((pairs[list(JUDGES)] != "cannot_tell").all(axis=1).sum())
    return (
        f"The detector and the VLM disagree on {len(disagreements(pairs)):,} of the "
        f"{count(both, 'pair')} that both decided."
    )


def disagreement_section(pairs: pd.DataFrame, cards: Sequence[Card]) -> Section:
    text = (
        f"{disagreement_finding(pairs)} Neither is the truth. The VLM is asked about substantial "
        "change, while the detector marks any lasting object, however small."
    )
    crossed = pd.crosstab(pairs["verdict"].map(spaced), "VLM: " + pairs["vlm_verdict"])
    parts: list[Part] = [Paragraph(text), Gallery(cards)]
    parts.append(Table(crossed.reset_index(names="detector"), "Pairs, by both verdicts."))
    if len(rows := disagreements(pairs)):
        columns = ["id", "verdict", "changes", "vlm_verdict", "vlm_kinds", "vlm_evidence"]
        parts.append(Table(rows[columns], "Every disagreement", folded=True))
    return Section("Where the detector and the VLM disagree", parts)


def opinions_finding(pairs: pd.DataFrame) -> str:
    changed = int((pairs["vlm_verdict"] == "changed").sum())
    answered = int((pairs["vlm_verdict"] != "cannot_tell").sum())
    return f"The VLM saw change in {changed:,} of the {count(answered, 'pair')} that it judged."


def opinions_section(pairs: pd.DataFrame) -> Section:
    rows = pairs.sort_values("vlm_verdict", key=lambda verdict: verdict != "changed", kind="stable")
    table = Table(rows[["id", "vlm_verdict", "vlm_kinds", "vlm_evidence"]], limit=100)
    return Section("The VLM's verdicts", [table])
