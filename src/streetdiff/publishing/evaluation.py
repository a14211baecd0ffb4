"""The files of `evaluate`: models side by side, for the terminal, a page and a paper."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from PIL import Image, ImageColor

from streetdiff.detect.detection import SIDES, Labels, decode_map
from streetdiff.detect.masks import enlarged
from streetdiff.imagery.pictures import as_picture
from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.learn.bench import PROTOCOLS, Protocol
from streetdiff.learn.leaderboard import Case, Evaluation, Label, Level, Mark, ModelScores
from streetdiff.learn.metrics import FEWEST_PLACES, MEASURES, PLAIN, SMALLEST_OBJECT
from streetdiff.panel.pairs import unique_ids
from streetdiff.panel.tables import write_table
from streetdiff.publishing import style, typeset
from streetdiff.publishing.overlays import palette_png
from streetdiff.publishing.page import FIGURES, Figure, Photo, block_text, macro_text, write_page
from streetdiff.publishing.viewer import SIDE_FILES, Change, Region, View, write_views
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.runs.folder import SUMMARY, TABLES, OutputFolder
from streetdiff.stats.accuracy import RESAMPLES
from streetdiff.wording import UNDEFINED, signed, spaced

MASKS = "masks"

_LINES = ("-", "--", ":")
_TINT = 0.6
_LOOKS = {
    Mark.RIGHT: ("rightly marked", style.SKY),
    Mark.FALSE: ("false alarm", style.RED),
    Mark.MISSED: ("missed", style.AMBER),
    Mark.MARKED: ("marked", style.PURPLE),
}
_LEADING = ("f1", "pair_ap", "pair_recall", "false_alarm_rate")
"""The first of these measures that the labels allow opens the report."""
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


@dataclass(frozen=True, kw_only=True)
class EvaluationRecord:
    evaluation: Evaluation
    failures: dict[str, str]
    stopped: str | None
    vlm_calls: int
    masks: dict[str, bytes] = field(default_factory=dict)
    """PNGs of classes, by their paths in masks/."""

    @property
    def text(self) -> str:
        return block_text("evaluation.html", "terminal", scores=Scores(self.evaluation))

    @property
    def summary(self) -> dict[str, Any]:
        run = self.evaluation
        first, rows = run.models[0], run.table.to_dict("records")
        ranking = ("reading", "pixel_ap", "pair_ap", "pair_auc", "recall_at_rate")
        return first.summary | {
            **(first.calibration.summary if first.calibration else {}),
            **{name: rows[0][name] for name in ranking},
            "recall_at": run.rate,
            "threshold": first.threshold,
            "protocol": run.protocol,
            "split": run.split,
            "change_classes": run.change_classes,
            "failed": len(self.failures),
            "models": rows,
            "vlm_calls": self.vlm_calls,
        }


def draw(folder: OutputFolder) -> None:
    record, files, root = folder.record(EvaluationRecord), folder.files, folder.path
    run, scores = record.evaluation, Scores(record.evaluation)
    by_pair = pd.concat({model.name: model.by_pair for model in run.models}, names=["model"])
    tables = {
        "pairs": run.models[0].by_pair,
        "sets": run.models[0].by_set,
        "models": run.table,
        "model_pairs": by_pair.reset_index("model"),
        "curves": run.curves,
    }
    for name, rows in tables.items():
        write_table(files, root / TABLES / f"{name}.csv", rows)
    captioned = [
        (rows, macro_text("scores.html", "caption", scores, level))
        for level, rows in scores.comparisons.items()
    ]
    latex = "\n".join(typeset.latex(*table, decimals=3) for table in captioned)
    markdown = "\n".join(typeset.markdown(*table, decimals=3) for table in captioned)
    # The tables need both columns of a page that has two.
    files.write(root / TABLES / "models.tex", latex.replace("{table}", "{table*}"))
    files.write(root / TABLES / "models.md", markdown)
    for name, png in record.masks.items():
        files.write(root / MASKS / name, palette_png(decode_map(png)))
    files.write_json(root / SUMMARY, record.summary)
    write_page(files, "evaluation.html", record=record, scores=scores, cases=pictured(folder, run))
    files.prune(root / MASKS)
    files.prune(root / FIGURES, keep=(root / SIDE_FILES).glob("*"))


@dataclass(frozen=True)
class Contest:
    """The first model, against the best of the others."""

    measure: str
    rival: str
    first_value: float
    rival_value: float
    difference: float
    low: float
    high: float

    @property
    def rival_leads(self) -> bool:
        return self.difference < 0 if self.measure == "false_alarm_rate" else self.difference > 0


@dataclass(frozen=True)
class Scores:
    """An Evaluation as the tables and figures that templates/scores.html shows."""

    run: Evaluation

    resamples = RESAMPLES
    fewest_places = FEWEST_PLACES
    smallest_object = SMALLEST_OBJECT

    @property
    def are_several(self) -> bool:
        return len(self.run.models) > 1

    @property
    def chosen(self) -> ModelScores:
        return self.run.models[self.run.chosen]

    @property
    def protocol(self) -> Protocol | None:
        return PROTOCOLS[self.run.protocol] if self.run.protocol else None

    @property
    def counts_every_pair(self) -> bool:
        return self.run.averaging != PLAIN

    @property
    def rate(self) -> str:
        return f"{100 * self.run.rate:g}%"

    @cached_property
    def rows(self) -> list[dict[Any, Any]]:
        """One for each model."""
        return list(self.run.table.to_dict("records"))

    def of_split(self, noun: str) -> str:
        return noun if self.run.split == "all" else f"{self.run.split} {noun}"

    @property
    def contest(self) -> Contest | None:
        table = self.run.table
        if (measure := next((n for n in _LEADING if table[n].notna().any()), None)) is None:
            return None
        merits = table[measure][1:] * (-1 if measure == "false_alarm_rate" else 1)
        rival = self.rows[1 + int(merits.fillna(-2).argmax())]
        difference = (rival[f"{measure}_diff{end}"] for end in ("", "_ci_low", "_ci_high"))
        return Contest(measure, rival["model"], self.rows[0][measure], rival[measure], *difference)

    @cached_property
    def comparisons(self) -> dict[Level, pd.DataFrame]:
        """A table of all the models for pixels and one for pairs, where the labels allow each."""
        tables: dict[Level, pd.DataFrame] = {}
        summary = self.run.models[0].summary
        if summary["changed_pairs"]:
            lead = "mean_iou" if self.protocol and self.protocol.has_classes else "f1"
            tables["pixels"] = self._comparison(_PIXEL_COLUMNS, lead)
        changed, unchanged = summary["detections"], summary["false_alarms"]
        columns = _PAIR_COLUMNS | {"recall_at_rate": f"Found at {self.rate}"}
        if unchanged:
            tables["pairs"] = self._comparison(
                columns, "pair_ap" if changed else "false_alarm_rate"
            )
        elif changed and changed["without_mask"]:
            tables["pairs"] = self._comparison(columns, "pair_recall")
        return tables

    def _comparison(self, columns: Mapping[str, str], lead: str) -> pd.DataFrame:
        table, rows = self.run.table, self.rows
        shown = {"Model": list(table["model"])}
        for name, heading in columns.items():
            if name not in table or table[name].isna().all():
                continue
            whole = name == lead or name in _RATES
            shown[heading] = [self.cell(row, name, interval=whole) for row in rows]
            if name == lead and len(rows) > 1:
                shown[f"{heading} difference"] = [self.cell(row, f"{name}_diff") for row in rows]
        for name, heading in _COUNTS.items():
            if table[name].any():
                shown[heading] = list(table[name])
        return pd.DataFrame(shown)

    @staticmethod
    def cell(row: Mapping[Any, Any], name: str, *, interval: bool = True) -> str:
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

    def rules(self, *, intervals: bool) -> pd.DataFrame:
        """The chosen model's scores under each rule, as are the next three tables."""

        def shown(score: Mapping[str, float]) -> str:
            known = intervals and pd.notna(score["ci_low"])
            interval = f" [{score['ci_low']:.2f},\u00a0{score['ci_high']:.2f}]" if known else ""
            return f"{score['estimate']:.3f}{interval}"

        return pd.DataFrame(
            {"rule": rule["meaning"]} | {measure: shown(rule[measure]) for measure in MEASURES}
            for rule in self.chosen.summary["rules"].values()
        )

    @property
    def by_class(self) -> pd.DataFrame:
        rows = pd.DataFrame(self.chosen.summary["classes"])
        return rows.assign(**{"class": rows["class"].map(spaced)})

    @property
    def by_set(self) -> pd.DataFrame:
        return self.chosen.by_set.dropna(axis="columns", how="all")

    @property
    def by_pair(self) -> pd.DataFrame:
        return self.chosen.by_pair.dropna(axis="columns", how="all")

    @property
    def curves(self) -> Figure:
        panels = [panel for panel in _PANELS if (self.run.curves["level"] == panel.level).any()]
        with style.drawing(3.0) as figure:
            lines: dict[str, Line2D] = {}
            for number, panel in enumerate(panels, start=1):
                lines |= panel.draw(figure.add_subplot(1, len(panels), number), self.run)
            if self.are_several:
                figure.legend(lines.values(), lines, loc="outside lower center", ncols=3)
        return Figure.of("curves", figure)


@dataclass(frozen=True)
class _Panel:
    title: str
    level: str
    x: str
    y: str
    point: tuple[str, str] | None = None
    """The columns of the models' table that put a model's own threshold on it."""

    def draw(self, axes: Axes, run: Evaluation) -> dict[str, Line2D]:
        """Returns what stands for each model: its line, or else its dot."""
        curves, drawn = run.curves[run.curves["level"] == self.level], {}
        for number, row in enumerate(run.table.to_dict("records")):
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
            axes.axvline(run.rate, color=style.GREY, linewidth=0.8, linestyle=":")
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


@dataclass(frozen=True)
class PicturedCase:
    id: str
    label: Label
    photos: list[Photo]
    """Before, after, and each model's errors."""
    change: Change
    """The same in the viewer, with a view for each model."""


def pictured(folder: OutputFolder, run: Evaluation) -> list[PicturedCase]:
    """It writes the viewer's pictures beside the report."""
    keys = unique_ids(case.id for case in run.cases)
    return [_pictured(folder, case, key) for case, key in zip(run.cases, keys, strict=True)]


def _pictured(folder: OutputFolder, case: Case, key: str) -> PicturedCase:
    blur = Blurrer(Blur(enabled=False)) if case.blurred else folder.blur
    pictures = {side: as_picture(Image.open(io.BytesIO(case.photographs[side]))) for side in SIDES}
    photos, views = [Photo.of(pictures[side], side, blur=blur) for side in SIDES], []
    for answer in case.answers:
        title, regions = macro_text("scores.html", "answer", answer, case.label), []
        for side, png in answer.marks.items():
            marks = decode_map(png)
            label = f"{title} ({side})" if len(answer.marks) > 1 else title
            photos.append(Photo.of(pictures[side], label, blur=blur, draw=partial(_tinted, marks)))
            regions += [Region(*look, side, marks == mark) for mark, look in _LOOKS.items()]
        views.append(View(pictures["before"], pictures["after"], title=title, regions=regions))
    caption = views[0].title if len(views) == 1 else ""
    change = Change(key, caption, write_views(folder.files, views, blur))
    return PicturedCase(case.id, case.label, photos, change)


def _tinted(marks: Labels, pixels: Rgb) -> Rgb:
    marks = enlarged(marks, size_of(pixels))
    drawn = np.repeat(pixels.mean(axis=2, keepdims=True), 3, axis=2)
    for mark, (_, colour) in _LOOKS.items():
        drawn[marks == mark] += _TINT * (ImageColor.getrgb(colour) - drawn[marks == mark])
    return np.asarray(drawn, np.uint8)
