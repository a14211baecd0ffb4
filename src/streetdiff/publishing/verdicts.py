"""A study's verdicts on pairs, set against its labels and against each other."""

from collections.abc import Sequence

import pandas as pd

from streetdiff.panel.transitions import Role
from streetdiff.publishing.page import Card, ChangeList, Gallery, Paragraph, Part, Section, Table
from streetdiff.runs.study import GROUPS, JUDGES
from streetdiff.stats.rates import ChangedRate
from streetdiff.wording import count, spaced

_DISAGREEMENTS_SHOWN = 3
"""Of each of the two kinds."""


def rate_findings(table: pd.DataFrame) -> list[str]:
    """What each judge reports when nothing changed, beside what it reports when something did."""
    sentences = []
    for judge, rows in table.groupby("judge", sort=False):
        by_group = {row.group: row for row in rows.itertuples()}
        if (control := by_group.get(GROUPS[Role.CONTROL])) is None:
            sentences.append(
                f"No control pair was compared, so the {judge}'s false alarms on this panel are "
                "unknown. Label some standpoints with a change_point of 0 to measure them."
            )
            continue
        alarms = ChangedRate(control.pairs, control.cannot_tell, control.changed)
        sentence = (
            f"Where the labels say that nothing changed, the {judge} said changed in {alarms}"
        )
        if (change := by_group.get(GROUPS[Role.CHANGE])) is not None:
            sentence += f"; across a labelled change, in {change.changed:,} of {change.pairs:,}"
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
    shares = {
        "rate": "changed, %",
        "ci_low": "95% interval from",
        "ci_high": "to",
        "cannot_tell_share": "cannot tell, %",
    }
    shown = table.assign(**{name: 100 * table[name] for name in shares}).rename(columns=shares)
    caption = (
        "The share called changed, of all the pairs, beside the share that could not be compared."
    )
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
        parts.append(ChangeList(rows[columns], "Every disagreement.", filters=["verdict"]))
    return Section("Where the detector and the VLM disagree", parts)


def opinions_finding(pairs: pd.DataFrame) -> str:
    changed = int((pairs["vlm_verdict"] == "changed").sum())
    answered = int((pairs["vlm_verdict"] != "cannot_tell").sum())
    return f"The VLM saw change in {changed:,} of the {count(answered, 'pair')} that it judged."


def opinions_section(pairs: pd.DataFrame) -> Section:
    rows = pairs.sort_values("vlm_verdict", key=lambda verdict: verdict != "changed", kind="stable")
    shown = rows[["id", "vlm_verdict", "vlm_kinds", "vlm_evidence"]]
    caption = "As in tables/vlm_change.csv."
    return Section("The VLM's verdicts", [ChangeList(shown, caption, filters=["vlm_verdict"])])
