"""A detector's scores, for the terminal and for a page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import ImageColor

from streetdiff.detect.detection import SIDES, Labels
from streetdiff.detect.masks import enlarged
from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.learn.metrics import MEASURES, PLAIN, Scoreboard, Scored
from streetdiff.publishing import style
from streetdiff.publishing.page import Card, Gallery, Note, Paragraph, Part, Photo, Section, Table
from streetdiff.stats.bootstrap import RESAMPLES
from streetdiff.wording import UNDEFINED, count, listed, spaced

_SHOWN_PX = 640
_TINT = 0.6
_F1 = {
    "per_image": "Mean per-image F1",
    "of_means": "F1 from mean precision and mean recall",
    "pooled": "Pooled F1",
}


def finding(board: Scoreboard, split: str) -> str:
    summary = board.summary
    missing = (
        f" {count(summary['missing'], 'prediction')} of {summary['pairs']:,} "
        f"{'is' if summary['missing'] == 1 else 'are'} missing, and counted as marking nothing."
    )
    return _score(board, "" if split == "all" else f"{split} ") + missing * bool(summary["missing"])


def _score(board: Scoreboard, of_split: str) -> str:
    summary, averaging = board.summary, board.averaging
    if not summary["changed_pairs"]:
        if not (found := summary["detections"]):
            return f"Nothing changed in any {of_split}pair, so there is no F1. {_alarms(summary)}"
        alarms = summary["false_alarms"]
        beside = alarms and f"and so are {_called(alarms, 'unchanged pair')}"
        return (
            f"{_called(found, f'changed {of_split}pair')} are called changed, "
            f"{beside or 'and false alarms are not measured'}."
        )
    f1 = summary["rules"][averaging.rule]["f1"]
    interval = f" (95% interval {f1['ci_low']:.3f} to {f1['ci_high']:.3f})"
    pairs = f"{count(summary['changed_pairs'], f'{of_split}pair')} with change"
    if averaging != PLAIN:
        pairs = count(sum(one.tally.pixels_count for one in board.scored), f"{of_split}pair")
    if averaging.classes:
        pairs += f", and mean IoU {summary['mean_iou']:.3f} over {len(averaging.classes)} classes"
    return (
        f"{_F1[averaging.rule]} is {f1['estimate']:.3f}{'' if pd.isna(f1['ci_low']) else interval} "
        f"on {pairs}."
    )


def printed(table: pd.DataFrame) -> str:
    return str(table.to_string(index=False, float_format="%.3f", na_rep=UNDEFINED))


def as_text(board: Scoreboard, split: str) -> str:
    return f"{finding(board, split)}\n\n{details(board)}"


def details(board: Scoreboard) -> str:
    summary = board.summary
    tables = [_known(board.by_set)] if len(summary["sets"]) > 1 else []
    if summary["changed_pairs"]:
        tables.insert(0, _rules(summary, intervals=False))
    if summary["macro_f1"] is not None:
        tables.append(pd.DataFrame(summary["classes"]))
    remarks = [_objects(summary)] * bool(summary["changed_pairs"])
    remarks += [_found(summary), _alarms(summary)] * _has_change(summary)
    remarks += [_undecided(summary), _times(summary)]
    return "\n\n".join([*map(printed, tables), "\n".join(filter(None, remarks))])


def sections(
    board: Scoreboard, worst: Sequence[Card], change_classes: Sequence[int]
) -> list[Section]:
    summary = board.summary
    scores: list[Part] = []
    if summary["changed_pairs"]:
        method = (
            f"Classes {listed(map(str, change_classes))} count as change. Brackets hold 95% "
            f"intervals, from {RESAMPLES:,} resamplings of the pairs. A pair with no change "
        )
        method += "counts as 0." if board.averaging.every_pair else "enters only the pooled rule."
        scores += [Table(_rules(summary, intervals=True), method), Paragraph(_objects(summary))]
    if _has_change(summary):
        scores += map(Paragraph, filter(None, [_found(summary)]))
        scores.append((Paragraph if summary["false_alarms"] else Note)(_alarms(summary)))
    scores += map(Paragraph, filter(None, [_undecided(summary), _times(summary)]))
    if len(summary["sets"]) > 1:
        rule = f": {board.averaging.meaning}" * bool(summary["changed_pairs"])
        scores.append(Table(_known(board.by_set), f"Each set{rule}.", 3))
    if summary["classes"] and summary["changed_pairs"]:
        scores.append(Table(_classes(summary), _classes_caption(summary), 3))
    scores.append(Table(_known(board.by_pair), "Every pair", 3, folded=True))
    legend = "Blue is change rightly marked, red a false alarm, and amber change that was missed."
    if not summary["changed_pairs"]:
        legend = "Red is what was marked in a pair where nothing changed."
    gallery = [Section("The worst cases", [Paragraph(legend), Gallery(worst)])] if worst else []
    return [Section("Scores", scores), *gallery]


def card(scored: Scored, mask: Labels, change_classes: Sequence[int]) -> Card:
    pair, tally = scored.pair, scored.tally
    photos = [Photo.of(getattr(pair.pair, side).picture, side) for side in SIDES]
    verdict = f"Verdict: {spaced(tally.outcome)}."
    if pair.pair_only:
        return Card(pair.id, photos, "labelled changed", "warning", verdict)

    def errors(picture: Rgb) -> Rgb:
        changed, marked = (
            np.isin(enlarged(labels, size_of(picture)), change_classes)
            for labels in (
                pair.truth(size_of(mask)),
                mask * np.uint8(tally.verdict != "cannot_tell"),
            )
        )
        drawn = np.repeat(picture.mean(axis=2, keepdims=True), 3, axis=2)
        tints = {
            style.SKY: changed & marked,
            style.RED: marked & ~changed,
            style.AMBER: changed & ~marked,
        }
        for colour, region in tints.items():
            drawn[region] += _TINT * (ImageColor.getrgb(colour) - drawn[region])
        return np.asarray(drawn, np.uint8)

    photos.append(Photo.of(pair.labelled_picture, "errors", longest_side=_SHOWN_PX, draw=errors))
    badge = (
        f"F1 {tally.scores['f1']:.2f}" if tally.has_change else f"{tally.marked_share:.1%} marked"
    )
    return Card(pair.id, photos, badge, "warning", verdict)


def _known(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(axis="columns", how="all")


def _rules(summary: Mapping[str, Any], *, intervals: bool) -> pd.DataFrame:
    def shown(score: Mapping[str, float]) -> str:
        known = intervals and pd.notna(score["ci_low"])
        interval = f" [{score['ci_low']:.2f},\u00a0{score['ci_high']:.2f}]" if known else ""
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
        f"Each class, pooled over all pixels. Over those that are scored, mean F1 is "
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


def _has_change(summary: Mapping[str, Any]) -> bool:
    return bool(summary["changed_pairs"] or summary["detections"])


def _called(verdicts: Mapping[str, Any], noun: str) -> str:
    return f"{verdicts['called_changed']:,} of {count(verdicts['pairs'], noun)}"


def _found(summary: Mapping[str, Any]) -> str:
    """Only where some pairs have no mask, and so count in no other figure."""
    if not ((found := summary["detections"]) and found["without_mask"]):
        return ""
    return (
        f"Found: {_called(found, 'changed pair')} called changed "
        f"(95% interval {found['pair_rate_ci_low']:.0%} to {found['pair_rate_ci_high']:.0%}; "
        f"{found['cannot_tell_share']:.0%} cannot tell)."
    )


def _alarms(summary: Mapping[str, Any]) -> str:
    if not (alarms := summary["false_alarms"]):
        return "False alarms are not measured, since no pair is unchanged. F1 does not show them."
    return (
        f"False alarms: {_called(alarms, 'unchanged pair')} "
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
