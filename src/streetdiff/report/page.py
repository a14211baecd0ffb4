"""The parts of a report, and the one self-contained HTML page that they make.

Every string is shown as text, so users' names and a model's replies need no escaping first.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import jinja2
import matplotlib.figure
import pandas as pd

import streetdiff
from streetdiff.engine.files import write_bytes, write_text
from streetdiff.imagery.pixels import Rgb, encode, shrink_to
from streetdiff.report import style
from streetdiff.wording import cell

Tone: TypeAlias = Literal["neutral", "good", "warning", "alert"]

FIGURES = "figures"
_JPEG_QUALITY = 80


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Note:
    """A caution or a limit, set apart from the text."""

    text: str
    tone: Tone = "warning"


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Figure:
    name: str
    """It is also saved as figures/<name>.svg."""
    svg: bytes
    caption: str

    @classmethod
    def of(cls, name: str, figure: matplotlib.figure.Figure, caption: str) -> "Figure":
        """Render a figure that was drawn inside `style.drawing`."""
        buffer = io.BytesIO()
        with style.applied():
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return cls(name, buffer.getvalue(), caption)


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame
    """Shown without its index. Columns named p or p_* are shown as p-values."""
    caption: str = ""
    decimals: int = 2
    folded: bool = False
    """Show only the caption until it is clicked."""
    limit: int = 200
    """Rows beyond this many are counted, not shown."""

    @property
    def numeric(self) -> list[bool]:
        return [dtype.kind in "iuf" for dtype in self.rows.dtypes]

    @property
    def cells(self) -> list[list[str]]:
        return [
            [cell(value, str(name), self.decimals) for name, value in record.items()]
            for record in self.rows.head(self.limit).to_dict("records")
        ]


@dataclass(frozen=True)
class Photo:
    jpeg: bytes
    label: str = ""

    @classmethod
    def of(cls, pixels: Rgb, label: str = "", *, longest_side: int = 640) -> "Photo":
        return cls(encode(shrink_to(pixels, longest_side), "JPEG", quality=_JPEG_QUALITY), label)


@dataclass(frozen=True)
class Card:
    title: str
    photos: Sequence[Photo]
    """Side by side where there is room, as before, after and the mask."""
    badge: str = ""
    tone: Tone = "neutral"
    caption: str = ""


@dataclass(frozen=True)
class Gallery:
    """Cards with one photograph share a row; the others take a row each."""

    cards: Sequence[Card]


Part: TypeAlias = Paragraph | Note | Bullets | Figure | Table | Gallery


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Page:
    title: str
    finding: str
    """One plain sentence, which opens the page."""
    sections: Sequence[Section]
    lead: Sequence[Part] = ()
    """What stands between the finding and the first section: further findings, and cautions."""


def write_page(path: Path, page: Page) -> None:
    """Write the page to `path`, and its figures to the folder figures/ beside it."""
    parts = [*page.lead, *(part for section in page.sections for part in section.parts)]
    for part in parts:
        if isinstance(part, Figure):
            write_bytes(path.parent / FIGURES / f"{part.name}.svg", part.svg)
    write_text(path, render(page))


def render(page: Page) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streetdiff.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.filters["kind"] = lambda part: type(part).__name__
    return templates.get_template("page.html").render(page=page, version=streetdiff.__version__)
