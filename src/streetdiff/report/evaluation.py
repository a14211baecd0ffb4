"""A detector's scores, for the terminal and for a page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import ImageColor

from streetdiff.detect.detection import Labels
from streetdiff.detect.masks import enlarged
from streetdiff.imagery.pixels import shrink_to, size_of
from streetdiff.learn.metrics import MEASURES, RESAMPLES, Scoreboard, Scored
from streetdiff.report import style
from streetdiff.report.page import Card, Gallery, Note, Paragraph, Part, Photo, Section, Table
from streetdiff.wording import UNDEFINED, count, listed, spaced

_SHOWN_PX = 640
_TINT = 0.6


def finding(board: Scoreboard, split: str) -> str:
    summary = board.summary
    of_split = "" if split == "all" else f"{split} "
    if not summary["changed_pairs"]:
        return f"Nothing changed in any {of_split}pair, so there is no F1. {_alarms(summary)}"
    f1 = summary["rules"]["per_image"]["f1"]
    interval = f" (95% interval {f1['ci_low']:.3f} to {f1['ci_high']:.3f})"
    return (
        f"Mean per-image F1 is {f1['estimate']:.3f}{'' if pd.isna(f1['ci_low']) else interval} "
        f"on {count(summary['changed_pairs'], f'{of_split}pair')} with change."
    )


def printed(table: pd.DataFrame) -> str:
    return str(table.to_string(index=False, float_format="%.3f", na_rep=UNDEFINED))


def as_text(board: Scoreboard, split: str) -> str:
    summary = board.summary
    tables = [board.by_set] if len(summary["sets"]) > 1 else []
    if summary["changed_pairs"]:
        tables.insert(0, _rules(summary, intervals=False))
    if summary["macro_f1"] is not None:
        tables.append(pd.DataFrame(summary["classes"]))
    remarks = [_objects(summary), _alarms(summary)] if summary["changed_pairs"] else []
    remarks += filter(None, [_undecided(summary), _times(summary)])
    return "\n\n".join(
        filter(None, [finding(board, split), *map(printed, tables), "\n".join(remarks)])
    )


def sections(
    board: Scoreboard, worst: Sequence[Card], change_classes: Sequence[int]
) -> list[Section]:
    summary = board.summary
    scores: list[Part] = []
    if summary["changed_pairs"]:
        method = (
            f"Classes {listed(map(str, change_classes))} count as change. Brackets hold 95% "
            f"intervals, from {RESAMPLES:,} resamplings of the pairs. A pair with no change has "
            "no F1 of its own, and enters only the pooled rule."
        )
        scores += [Table(_rules(summary, intervals=True), method), Paragraph(_objects(summary))]
        scores.append((Paragraph if summary["false_alarms"] else Note)(_alarms(summary)))
    scores += map(Paragraph, filter(None, [_undecided(summary), _times(summary)]))
    if len(summary["sets"]) > 1:
        scores.append(Table(board.by_set, "Each set, by the mean of per-image scores.", 3))
    if summary["classes"]:
        scores.append(Table(_classes(summary), _classes_caption(summary), 3))
    scores.append(Table(board.by_pair, "Every pair", 3, folded=True))
    legend = "Blue is change rightly marked, red a false alarm, and amber change that was missed."
    gallery = [Section("The worst cases", [Paragraph(legend), Gallery(worst)])] if worst else []
    return [Section("Scores", scores), *gallery]


def card(scored: Scored, mask: Labels, change_classes: Sequence[int]) -> Card:
    pair, tally = scored.pair, scored.tally
    picture = shrink_to(pair.labelled_picture.load(), _SHOWN_PX)
    changed, marked = (
        np.isin(enlarged(labels, size_of(picture)), change_classes)
        for labels in (pair.truth(size_of(mask)), mask * np.uint8(tally.verdict != "cannot_tell"))
    )
    drawn = np.repeat(picture.mean(axis=2, keepdims=True), 3, axis=2)
    tints = {
        style.SKY: changed & marked,
        style.RED: marked & ~changed,
        style.AMBER: changed & ~marked,
    }
    for colour, region in tints.items():
        drawn[region] += _TINT * (ImageColor.getrgb(colour) - drawn[region])
    photos = [
        Photo.of(pair.pair.before.picture.load(), "before"),
        Photo.of(pair.pair.after.picture.load(), "after"),
        Photo.of(drawn.astype(np.uint8), "errors"),
    ]
    badge = (
        f"F1 {tally.scores['f1']:.2f}" if tally.has_change else f"{tally.marked_share:.1%} marked"
    )
    return Card(pair.id, photos, badge, "warning", f"Verdict: {spaced(tally.verdict)}.")


def _rules(summary: Mapping[str, Any], *, intervals: bool) -> pd.DataFrame:
    def shown(score: Mapping[str, float]) -> str:
        known = intervals and pd.notna(score["ci_low"])
        interval = f" [{score['ci_low']:.2f}, {score['ci_high']:.2f}]" if known else ""
        return f"{score['estimate']:.3f}{interval}"

    return pd.DataFrame(
        {"rule": rule["meaning"]} | {measure: shown(rule[measure]) for measure in MEASURES}
        for rule in summary["rules"].values()
    )


def _classes(summary: Mapping[str, Any]) -> pd.DataFrame:
    rows = pd.DataFrame(summary["classes"])
    return rows.assign(**{"class": rows["class"].map(spaced)})


def _classes_caption(summary: Mapping[str, Any]) -> str:
    if summary["macro_f1"] is None:
        return "The labels have no classes. Precision is the share of a class on labelled change."
    return (
        f"Each class, pooled over all pixels. Over the labelled classes, mean F1 is "
        f"{summary['macro_f1']:.3f} and mean IoU {summary['mean_iou']:.3f}."
    )


def _objects(summary: Mapping[str, Any]) -> str:
    objects = summary["objects"]
    precision, recall = (
        UNDEFINED if objects[name] is None else f"{objects[name]:.3f}"
        for name in ("precision", "recall")
    )
    return (
        f"Objects: precision {precision} of {objects['marked']:,} marked, "
        f"recall {recall} of {objects['labelled']:,} labelled."
    )


def _alarms(summary: Mapping[str, Any]) -> str:
    if not (alarms := summary["false_alarms"]):
        return "False alarms are not measured, since no pair is unchanged. F1 does not show them."
    return (
        f"False alarms: {alarms['called_changed']:,} of {count(alarms['pairs'], 'unchanged pair')} "
        f"called changed (95% interval {alarms['pair_rate_ci_low']:.0%} to "
        f"{alarms['pair_rate_ci_high']:.0%}; {alarms['cannot_tell_share']:.0%} cannot tell), and "
        f"{alarms['pixel_share']:.1%} of their pixels marked, "
        f"{alarms['object_pixel_share']:.1%} as objects."
    )


def _undecided(summary: Mapping[str, Any]) -> str:
    return (
        f"Cannot tell: {count(summary['cannot_tell'], 'pair')} "
        f"({summary['cannot_tell_rate']:.0%}), counted as marking nothing."
    )


def _times(summary: Mapping[str, Any]) -> str:
    stages = [f"{spaced(name)} {s:.2f}" for name, s in summary["seconds"].items() if s >= 0.005]
    return f"Median seconds a pair: {', '.join(stages)}." if stages else ""
