"""What several audits' pages have in common."""

from collections.abc import Callable, Mapping
from pathlib import Path

import matplotlib.figure
import pandas as pd

from streetdiff.audits.false_alarms import Case
from streetdiff.audits.sample import Sample
from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import SIDES
from streetdiff.imagery.perturbations import ASSUMED_HFOV_DEG
from streetdiff.publishing import style
from streetdiff.publishing.page import (
    Card,
    Figure,
    Gallery,
    Note,
    Paragraph,
    Part,
    Photo,
    Section,
    Table,
)
from streetdiff.stats.response import FEWEST_PHOTOGRAPHS
from streetdiff.wording import count, spaced

AMPLE_PHOTOGRAPHS = 30
PHOTO_SIDE = 512
NOTHING_MEASURED = "Nothing was measured."

_WORDS = ("family", "dimension", "condition", "kind", "kinds", "outcome", "statistic")


def chart(
    name: str, height_in: float, draw: Callable[[matplotlib.figure.Figure], object], caption: str
) -> Figure:
    with style.drawing(height_in) as figure:
        draw(figure)
    return Figure.of(name, figure, caption)


def table(
    rows: pd.DataFrame, caption: str = "", *, folded: bool = False, decimals: int = 2
) -> Table:
    """With names such as motion_blur written as words, and levels as they are typed."""
    words = {name: rows[name].map(spaced, na_action="ignore") for name in _WORDS if name in rows}
    if "level" in rows:
        words["level"] = rows["level"].map("{:g}".format)
    return Table(rows.assign(**words), caption, decimals, folded, limit=700)


def few_photographs(photographs: int, noun: str = "photograph") -> list[Part]:
    """A caution about bootstrap intervals, if one is due."""
    if photographs >= AMPLE_PHOTOGRAPHS:
        return []
    consequence = (
        f"an interval needs {FEWEST_PHOTOGRAPHS}"
        if photographs < FEWEST_PHOTOGRAPHS
        else f"bootstrap intervals from fewer than {AMPLE_PHOTOGRAPHS} are too narrow"
    )
    return [Note(f"This rests on {count(photographs, noun)}, and {consequence}.")]


def alarm_gallery(worst: Mapping[Case, Sight]) -> list[Part]:
    cards = [
        Card(
            " ".join(spaced(part) if isinstance(part, str) else f"{part:g}" for part in group),
            [Photo.marked(sight, side, side, longest_side=PHOTO_SIDE) for side in SIDES],
            badge="false alarm",
            tone="alert",
            caption=f"{Path(photograph).name}. {sight.detection.reason}",
        )
        for (photograph, *group), sight in worst.items()
    ]
    return [Gallery(cards)] if cards else []


def sample_section(sample: Sample) -> Section:
    text = f"{len(sample.bases):,} of {count(len(sample.rows), 'photograph')} were drawn"
    text += f", evenly by {sample.strata}." if sample.strata else "."
    reasons = sample.rows["reason"].value_counts().reset_index(name="photographs")
    return Section(
        "The sample", [Paragraph(text), *[Table(reasons, "Set aside")] * bool(len(reasons))]
    )


def assumed_lens(photographs: str) -> str:
    return (
        f"The lens of {photographs} is unknown, so yaw and field of view take it to span "
        f"{ASSUMED_HFOV_DEG:g}° across the longer side."
    )
