"""The parts of a report, and the HTML page that they make.

The page opens offline and by itself. Only its viewer, and a very long list or map, load files from
beside it. Every string is shown as text, so users' names and a model's replies need no escaping.
"""

import base64
import hashlib
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

import jinja2
import matplotlib.figure
import pandas as pd

import streetdiff
from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import Side
from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb, encode, shrink_to
from streetdiff.report import style
from streetdiff.report.maps import Map
from streetdiff.report.viewer import CLASSES, SIDE_FILES, Change, write_script
from streetdiff.runs.blurring import blur_in_force, publishable
from streetdiff.runs.folder import REPORT
from streetdiff.runs.overlays import marked
from streetdiff.wording import cell, spaced

Tone: TypeAlias = Literal["neutral", "good", "warning", "alert"]

FIGURES = "figures"
TEMPLATES = Path(__file__).with_name("templates")

_JPEG_QUALITY = 80
_MOST_PHOTO_BYTES = 150_000
"""A study's page holds up to 50 photographs, which this keeps to 10 MB however grainy they are."""
_MOST_DATA_BYTES = 1_000_000
"""A list or a map with more has its data in a file of its own, which keeps the page small."""
_LONGEST_WORD = 16
_MODULES = ("dom.js", "viewer.js", "report.js", "list.js")


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    href: str


@dataclass(frozen=True)
class Note:
    """A caution or a limit, set apart from the text."""

    text: str
    tone: Tone = "warning"
    link: Link | None = None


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
    def widths(self) -> list[int]:
        """The letters that each column needs for its words to stay whole in print."""
        heads = [spaced(str(name)) for name in self.rows.columns]
        columns = zip(heads, *replace(self, limit=min(self.limit, 200)).cells, strict=False)
        longest = (max(map(len, " ".join(texts).split()), default=0) for texts in columns)
        return [min(letters, _LONGEST_WORD) for letters in longest]

    @property
    def cells(self) -> list[list[str]]:
        return [
            [cell(value, str(name), self.decimals) for name, value in record.items()]
            for record in self.rows.head(self.limit).to_dict("records")
        ]


@dataclass(frozen=True)
class Photo:
    """Make one with `of` or `marked`, which blur its people and number plates."""

    jpeg: bytes
    label: str
    blurred: bool

    @classmethod
    def of(
        cls,
        picture: Picture,
        label: str = "",
        *,
        longest_side: int = 640,
        draw: Callable[[Rgb], Rgb] = lambda pixels: pixels,
    ) -> "Photo":
        """`draw` gets the pixels once they are blurred and shrunk. May raise ItemError."""
        return cls._fitted(draw(shrink_to(publishable(picture).load(), longest_side)), label)

    @classmethod
    def marked(cls, sight: Sight, side: Side, label: str, *, longest_side: int) -> "Photo":
        return cls._fitted(marked(sight, side, longest_side), label)

    @classmethod
    def _fitted(cls, pixels: Rgb, label: str) -> "Photo":
        side = max(pixels.shape[:2])
        while True:
            jpeg = encode(shrink_to(pixels, side), "JPEG", quality=_JPEG_QUALITY)
            if len(jpeg) <= _MOST_PHOTO_BYTES:
                return cls(jpeg, label, blur_in_force().enabled)
            side = int(0.85 * side)


@dataclass(frozen=True)
class Card:
    title: str
    photos: Sequence[Photo]
    """Side by side where there is room, as before, after and the mask."""
    badge: str = ""
    tone: Tone = "neutral"
    caption: str = ""
    change: str | None = None
    """The id of a Change on the same page, which a click opens."""


@dataclass(frozen=True)
class Gallery:
    """Cards with one photograph share a row; the others take a row each."""

    cards: Sequence[Card]


@dataclass(frozen=True)
class ChangeList:
    """A table of any length, which the reader sorts, filters and searches."""

    rows: pd.DataFrame
    caption: str
    changes: Sequence[Change] = ()
    key: str = "id"
    """A row opens the Change, of any list on the page, whose id is in this column."""
    filters: Sequence[str] = ()
    """The columns that get a menu of their values."""
    chosen: Mapping[str, str] = field(default_factory=dict)
    """What some of those menus are set to at first."""

    @property
    def data(self) -> dict[str, Any]:
        table = Table(self.rows, limit=len(self.rows))
        return {
            "columns": list(zip(map(str, self.rows.columns), table.numeric, strict=True)),
            "rows": table.cells,
            "widths": table.widths,
            "key": self.key,
            "filters": list(self.filters),
            "chosen": self.chosen,
            "changes": [change.data for change in self.changes],
        }


@dataclass(frozen=True)
class Written:
    """Parts as an earlier report of the same folder holds them."""

    html: str


Part: TypeAlias = Paragraph | Note | Bullets | Figure | Table | Gallery | ChangeList | Map | Written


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

    @property
    def parts(self) -> Iterator[Part]:
        yield from self.lead
        for section in self.sections:
            yield from section.parts


def write_page(files: Writer, page: Page) -> None:
    """Write report.html, and its figures to the folder figures/ beside it."""
    root, used = files.root, set()
    for part in page.parts:
        if isinstance(part, Figure):
            files.write(root / FIGURES / f"{part.name}.svg", part.svg)
        elif isinstance(part, ChangeList):
            used |= {name for change in part.changes for name in change.originals or ()}
            for pictures in filter(None, (change.pictures for change in part.changes)):
                used |= {pictures.script, *pictures.photographs}
    html = render(page, files)
    files.write(root / REPORT, html)
    used |= set(re.findall(r'data-script="(.+?)"', html))
    files.prune(root / SIDE_FILES, keep=(root / name for name in used))
    # Those of a release that listed no files are sharp, and would be sent on with the rest.
    copies = (root / SIDE_FILES).glob(f"{'[0-9a-f]' * 24}.jpg")
    files.remove(*set(copies) - {root / name for name in used})


def render(page: Page, files: Writer | None = None) -> str:
    """With no `files` to write beside the page, all its data is in it."""

    def stored(part: ChangeList | Map) -> dict[str, str]:
        json = as_json(part.data)
        if files and len(json.encode()) > _MOST_DATA_BYTES:
            return {"script": write_script(files, json)}
        return {"json": json.replace("<", r"\u003c")}

    templates = _templates()
    body = templates.get_template("parts.html").render(page=page, stored=stored)
    styles, scripts = _assets(body)
    return templates.get_template("page.html").render(
        title=page.title,
        body=body,
        styles=styles,
        scripts=scripts,
        hashes=[hashlib.sha256(script.encode()).digest() for script in scripts],
        classes=CLASSES,
        version=streetdiff.__version__,
    )


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.filters["kind"] = lambda part: type(part).__name__
    return templates


def _assets(body: str) -> tuple[str, list[str]]:
    """The style sheet and the scripts that `body` needs. Most pages need no script."""

    def read(*names: str) -> str:
        return "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names)

    def bundled(*modules: str) -> str:
        """One module, since a page that is opened as a file cannot import any."""
        return re.sub(r"^import .*\n", "", read(*modules), flags=re.MULTILINE)

    if 'data-part="Map"' in body:
        styles = read("leaflet/leaflet.css", "page.css", "viewer.css")
        licence = f"/* {read('leaflet/LICENSE.txt')} */\n"
        return styles, [licence + read("leaflet/leaflet.js"), bundled(*_MODULES, "map.js")]
    if 'data-part="ChangeList"' in body:
        return read("page.css", "viewer.css"), [bundled(*_MODULES)]
    return read("page.css"), []
