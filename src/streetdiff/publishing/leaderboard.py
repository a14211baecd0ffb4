"""Models side by side, for the terminal, a page and a paper."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from streetdiff.learn.bench import Protocol
from streetdiff.learn.leaderboard import Entry, Leaderboard
from streetdiff.learn.metrics import FEWEST_PLACES, PLAIN, clusters_of
from streetdiff.publishing import evaluation, style, typeset
from streetdiff.publishing.evaluation import printed
from streetdiff.publishing.page import Bullets, Figure, Part, Section, Table
from streetdiff.stats.bootstrap import RESAMPLES
from streetdiff.wording import UNDEFINED, count, listed, signed

CURVES = "curves"

_LINES = ("-", "--", ":")


@dataclass(frozen=True)
class ModelsReport:
    """A leaderboard, with what its captions must say."""

    board: Leaderboard
    split: str
    protocol: Protocol | None

    @property
    def finding(self) -> str:
        """With what is missing, since that lowers or flatters every figure."""
        first, *others = self.board.entries
        if others:
            return f"{self._contest()} {self._gaps()}".strip()
        failed = f" {count(first.failed, 'pair')} could not be scored." * bool(first.failed)
        return evaluation.finding(first.board, self.split) + failed

    @property
    def cautions(self) -> list[str]:
        first, several = self.board.entries[0], len(self.board.entries) > 1
        texts = [
            f"{entry.name}: " * several + entry.calibration.finding
            for entry in self.board.entries
            if entry.calibration
        ]
        if self.protocol:
            texts.append(self.protocol.departure([one.pair for one in first.board.scored]) or "")
        return [text for text in texts if text]

    def _contest(self) -> str:
        """The first model's best rival, and whether their difference is clear."""
        table = self.board.table
        present = (name for name in _LEADING if table[name].notna().any())
        if (measure := next(present, None)) is None:
            return "The models have no measure in common."
        label, fewer = _LEADING[measure], measure == "false_alarm_rate"
        rows = table.to_dict("records")
        first = rows[0]
        rival = rows[1 + int((table[measure][1:] * (-1 if fewer else 1)).fillna(-2).argmax())]
        low, high = rival[f"{measure}_diff_ci_low"], rival[f"{measure}_diff_ci_high"]
        text = (
            f"{label} is {first[measure]:.3f} for {first['model']} and {rival[measure]:.3f} for "
            f"{rival['model']}{', the best of the others' * (len(rows) > 2)}"
        )
        if pd.notna(low):
            text += (
                f": a difference of {signed(rival[f'{measure}_diff'], 3)} (95% interval "
                f"{signed(low, 3)} to {signed(high, 3)})"
                f"{', which could be chance' * (low <= 0 <= high)}"
            )
        return f"{text}."

    def _gaps(self) -> str:
        """The pairs that a model left without a prediction, or that could not be scored."""
        gaps = [
            f"{row['model']} has {listed(lacking)}"
            for row in self.board.table.to_dict("records")
            if (lacking := list(_lacking(row)))
        ]
        return f"{'; '.join(gaps)}." if gaps else ""

    @property
    def readings(self) -> list[str]:
        several = len(self.board.entries) > 1
        return [
            f"{entry.name if several else 'Read as'}: {text}."
            for entry in self.board.entries
            if (text := _reading(entry))
        ]

    @property
    def tables(self) -> list[Table]:
        """One of pixels and one of pairs, where the labels allow each."""
        tables, first = [], self.board.entries[0].board
        rule = first.averaging.meaning
        if self.protocol:
            rule = f"protocol {self.protocol.name}: {self.protocol.description}"
        noun = "crop" if self.protocol and len(self.protocol.crops) > 1 else "pair"
        outlined = sum(one.tally.pixels_count for one in first.scored)
        noun = noun if self.split == "all" else f"{self.split} {noun}"
        pairs = count(outlined, noun)
        if first.averaging == PLAIN:
            pairs = f"{count(first.summary['changed_pairs'], noun)} with change"
        if first.summary["changed_pairs"]:
            caption = f"Masks of {pairs} ({rule}). {self._method}"
            if self.board.table["pixel_ap"].notna().any():
                caption += f" AP is pooled over the pixels of {count(outlined, noun)}."
            if not first.summary["false_alarms"]:
                caption += " False alarms are not measured, since no pair is unchanged."
            lead = "mean_iou" if self.protocol and self.protocol.has_classes else "f1"
            tables.append(self._table(_PIXEL_COLUMNS, lead, caption))
        changed, unchanged = (first.summary[key] or {} for key in ("detections", "false_alarms"))
        if unchanged or changed.get("without_mask"):
            caption = (
                f"Verdicts and ranking of {changed.get('pairs', 0):,} changed and "
                f"{unchanged.get('pairs', 0):,} unchanged pairs. {self._method}"
            )
            rate = f"{100 * self.board.rate:g}%"
            at_rate = {"recall_at_rate": f"Found at {rate}"}
            if changed and unchanged:
                caption += (
                    f" Found at {rate} is the best recall with that many false alarms at most."
                )
            lead = (
                "pair_ap"
                if changed and unchanged
                else "pair_recall"
                if changed
                else "false_alarm_rate"
            )
            tables.append(self._table(_PAIR_COLUMNS | at_rate, lead, caption))
        return tables

    @property
    def text(self) -> str:
        first, *others = self.board.entries
        if others:
            shown = [f"{printed(table.rows)}\n{table.caption}\n" for table in self.tables]
        else:
            shown = [evaluation.details(first.board), *self._ranking()]
            if self.protocol:
                shown.append(f"Protocol {self.protocol.name}: {self.protocol.description}.")
        return "\n".join([self.finding, "", *shown, *self.readings, *self.cautions])

    @property
    def latex(self) -> str:
        """The tables need both columns of a page that has two."""
        return "\n".join(typeset.latex(t.rows, t.caption, t.decimals) for t in self.tables).replace(
            "{table}", "{table*}"
        )

    @property
    def markdown(self) -> str:
        return "\n".join(typeset.markdown(t.rows, t.caption, t.decimals) for t in self.tables)

    @property
    def section(self) -> Section:
        parts: list[Part] = [] if self.board.curves.empty else [self._figure()]
        title = "Models" if len(self.board.entries) > 1 else "Summary"
        return Section(title, [*parts, *self.tables, Bullets(self.readings)])

    @property
    def _method(self) -> str:
        clusters = clusters_of([one.pair for one in self.board.entries[0].board.scored])
        ids = {one.pair.whole_id for one in self.board.entries[0].board.scored}
        if len(set(clusters)) == 1:
            return "One pair gives no interval."
        by_place = FEWEST_PLACES <= len(set(clusters)) < len(ids)
        unit = count(len(set(clusters)), "place" if by_place else "pair")
        text = f"Brackets hold 95% intervals, from {RESAMPLES:,} resamplings of {unit}."
        if len(set(clusters)) < FEWEST_PLACES:
            text += " With so few, they are too narrow."
        if len(self.board.entries) > 1:
            text += f" Differences are from {self.board.entries[0].name}, and paired."
        return text

    def _table(self, columns: Mapping[str, str], lead: str, caption: str) -> Table:
        table = self.board.table
        rows = table.to_dict("records")
        shown = {"Model": list(table["model"])}
        for name, heading in columns.items():
            if name not in table or table[name].isna().all():
                continue
            whole = name == lead or name in _RATES
            shown[heading] = [_cell(row, name, interval=whole) for row in rows]
            if name == lead and len(rows) > 1:
                shown[f"{heading} difference"] = [_cell(row, f"{name}_diff") for row in rows]
        for name, heading in _COUNTS.items():
            if table[name].any():
                shown[heading] = list(table[name])
        return Table(pd.DataFrame(shown), caption, limit=len(rows))

    def _ranking(self) -> Iterator[str]:
        (row,) = self.board.table.to_dict("records")
        if pd.notna(row["pixel_ap"]):
            yield f"Pixels: average precision {_cell(row, 'pixel_ap')}."
        if pd.notna(row["pair_ap"]):
            yield (
                f"Ranking of pairs: average precision {_cell(row, 'pair_ap')}, AUC "
                f"{_cell(row, 'pair_auc')}, and recall {_cell(row, 'recall_at_rate')} at "
                f"{100 * self.board.rate:g}% false alarms."
            )

    def _figure(self) -> Figure:
        curves, table = self.board.curves, self.board.table
        panels = [panel for panel in _PANELS if (curves["level"] == panel.level).any()]
        with style.drawing(3.0) as figure:
            lines: dict[str, Line2D] = {}
            for number, panel in enumerate(panels, start=1):
                lines |= panel.draw(figure.add_subplot(1, len(panels), number), self.board)
            if len(table) > 1:
                figure.legend(lines.values(), lines, loc="outside lower center", ncols=3)
        caption = "A line runs through every threshold, and a dot is a model as it was scored."
        caption += " Pixels are pooled over all pairs." * (panels[0].level == "pixels")
        return Figure.of(CURVES, figure, caption)


@dataclass(frozen=True)
class _Panel:
    title: str
    level: str
    x: str
    y: str
    point: tuple[str, str] | None = None
    """The columns of the models' table that put a model's own threshold on it."""

    def draw(self, axes: Axes, board: Leaderboard) -> dict[str, Line2D]:
        """Returns what stands for each model: its line, or else its dot."""
        curves, drawn = board.curves[board.curves["level"] == self.level], {}
        for number, row in enumerate(board.table.to_dict("records")):
            name, colour, dashes = row["model"], f"C{number}", _LINES[number // 6 % len(_LINES)]
            if self.point:
                (drawn[name],) = axes.plot(*(row[column] for column in self.point), "o", c=colour)
            if len(own := curves[curves["model"] == name]):
                # Steps enclose the area that is the average precision.
                steps = self.y == "precision"
                x, y = [0, *own[self.x]], [own[self.y].iloc[0] if steps else 0, *own[self.y]]
                join = "steps-pre" if steps else "default"
                (drawn[name],) = axes.plot(x, y, c=colour, linestyle=dashes, drawstyle=join)
        if self.x == "false_alarm_rate":
            axes.axvline(board.rate, color=style.GREY, linewidth=0.8, linestyle=":")
        axes.set(title=self.title, xlabel=_AXES[self.x], ylabel=_AXES[self.y])
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        return drawn


_PANELS = (
    _Panel("Pixels", "pixels", "recall", "precision", ("recall_pooled", "precision_pooled")),
    _Panel("Pairs", "pairs", "recall", "precision"),
    _Panel(
        "Pairs, by false alarms",
        "pairs",
        "false_alarm_rate",
        "recall",
        ("false_alarm_rate", "pair_recall"),
    ),
)
_AXES = {
    "recall": "Recall",
    "precision": "Precision",
    "false_alarm_rate": "Unchanged pairs flagged",
}
_LEADING = {
    "f1": "F1",
    "pair_ap": "Average precision over pairs",
    "pair_recall": "The share of changed pairs found",
    "false_alarm_rate": "The false-alarm rate",
}
"""The first that the labels allow opens the report."""
_PIXEL_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "iou": "IoU",
    "macro_f1": "Macro F1",
    "mean_iou": "mIoU",
    "pixel_ap": "AP",
    "false_alarm_rate": "False alarms",
}
_PAIR_COLUMNS = {
    "pair_recall": "Found",
    "false_alarm_rate": "False alarms",
    "pair_ap": "AP",
    "pair_auc": "AUC",
}
_RATES = ("pair_recall", "false_alarm_rate", "recall_at_rate")
_COUNTS = {"cannot_tell": "Cannot tell", "missing": "Missing", "failed": "Not scored"}


def _cell(row: Mapping[Any, Any], name: str, *, interval: bool = True) -> str:
    if pd.isna(row[name]):
        return UNDEFINED

    value, low, high = (row[name + part] for part in ("", "_ci_low", "_ci_high"))
    if name.endswith("_diff"):
        text, ends = signed(value, 3), [signed(low, 3), signed(high, 3)]
    elif name in _RATES:
        text, ends = f"{value:.0%}", [f"{100 * end:.0f}" for end in (low, high)]
    else:
        text, ends = f"{value:.3f}", [f"{end:.2f}" for end in (low, high)]
    return f"{text} [{ends[0]},\u00a0{ends[1]}]" if interval and low < high else text


def _lacking(row: Mapping[Any, Any]) -> Iterator[str]:
    if row["missing"]:
        yield f"{count(row['missing'], 'prediction')} missing, counted as marking nothing"
    if row["failed"]:
        yield f"{count(row['failed'], 'pair')} that could not be scored"


def _reading(entry: Entry) -> str:
    cut = "the model's own threshold" if entry.threshold is None else f"{entry.threshold:g}"
    meanings = {
        "probabilities": f"probabilities, cut at {cut}",
        "masks": "masks",
        "detections": "masks with a confidence",
    }
    parts = [f"{meanings[kind]} ({count(n, 'pair')})" for kind, n in entry.readings.items()]
    return " and ".join(parts) + f", {entry.resized:,} resized" * bool(entry.resized)
