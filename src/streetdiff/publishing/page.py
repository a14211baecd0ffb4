"""Draws a page from its template, which holds its sentences, and from typed values.

A template extends templates/base.html, and makes its parts with the macros of templates/show.html.
Every value is escaped, so users' names and a model's replies stay text. The page opens offline and
by itself. Only its viewer, and a very long list or map, load files from beside it.
"""

import base64
import hashlib
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2
import matplotlib.figure
import pandas as pd
from markupsafe import Markup, escape

import streetdiff
from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import Side
from streetdiff.engine.files import as_json
from streetdiff.engine.paths import without_folders
from streetdiff.engine.writer import Writer
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb, encode, shrink_to
from streetdiff.publishing import style
from streetdiff.publishing.maps import Feature, Tiles, map_data, tile_hosts
from streetdiff.publishing.overlays import marked
from streetdiff.publishing.viewer import CLASSES, SIDE_FILES, Change, write_script
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.folder import REPORT
from streetdiff.wording import (
    UNDEFINED,
    cell,
    count,
    listed,
    p_value,
    signed,
    spaced,
    tallied,
    with_interval,
)

FIGURES = "figures"
TEMPLATES = Path(__file__).with_name("templates")
STATIC = Path(__file__).with_name("static")

_JPEG_QUALITY = 80
_MOST_PHOTO_BYTES = 150_000
"""A study's page holds up to 50 photographs, which this keeps to 10 MB however grainy they are."""
_MOST_DATA_BYTES = 1_000_000
"""A list or a map with more has its data in a file of its own, which keeps the page small."""
_LONGEST_WORD = 16
_ROWS_MEASURED = 200
_MODULES = ("dom.js", "viewer.js", "list.js")


@dataclass(frozen=True)
class Figure:
    name: str
    """It is also saved as figures/<name>.svg."""
    svg: bytes

    @classmethod
    def of(cls, name: str, figure: matplotlib.figure.Figure) -> "Figure":
        """Render a figure that was drawn inside `style.drawing`."""
        buffer = io.BytesIO()
        with style.applied():
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return cls(name, buffer.getvalue())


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
        blur: Blurrer,
        longest_side: int = 640,
        draw: Callable[[Rgb], Rgb] = lambda pixels: pixels,
    ) -> "Photo":
        """`draw` gets the pixels once they are blurred and shrunk. May raise ItemError."""
        return cls._fitted(draw(shrink_to(blur(picture).load(), longest_side)), label, blur)

    @classmethod
    def marked(
        cls, sight: Sight, side: Side, label: str, *, blur: Blurrer, longest_side: int
    ) -> "Photo":
        return cls._fitted(marked(blur.sight(sight), side, longest_side), label, blur)

    @classmethod
    def _fitted(cls, pixels: Rgb, label: str, blur: Blurrer) -> "Photo":
        side = max(pixels.shape[:2])
        while True:
            jpeg = encode(shrink_to(pixels, side), "JPEG", quality=_JPEG_QUALITY)
            if len(jpeg) <= _MOST_PHOTO_BYTES:
                return cls(jpeg, label, blur.enabled)
            side = int(0.85 * side)


@dataclass(frozen=True)
class Cells:
    """A table as text."""

    columns: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    widths: list[int]
    """The letters that each column needs for its words to stay whole in print."""

    @classmethod
    def of(cls, table: pd.DataFrame, decimals: int = 2) -> "Cells":
        columns = list(map(str, table.columns))
        rows = [
            [cell(value, str(name), decimals) for name, value in record.items()]
            for record in table.to_dict("records")
        ]
        texts = zip(map(spaced, columns), *rows[:_ROWS_MEASURED], strict=False)
        longest = (max(map(len, " ".join(column).split()), default=0) for column in texts)
        widths = [min(letters, _LONGEST_WORD) for letters in longest]
        return cls(columns, [dtype.kind in "iuf" for dtype in table.dtypes], rows, widths)


def write_page(files: Writer, template: str | jinja2.Template, /, **values: object) -> None:
    """Write report.html from `template`, and its figures to the folder figures/ beside it."""
    root, draft = files.root, _Draft(files, Tiles.of_folder(files.root))
    html = draft.render(template, values)
    for figure in draft.figures:
        files.write(root / FIGURES / f"{figure.name}.svg", figure.svg)
    files.write(root / REPORT, html)
    used = {root / name for name in draft.side_files}
    files.prune(root / SIDE_FILES, keep=used)


def render(template: str | jinja2.Template, /, **values: object) -> str:
    """The page as HTML, with all its data in it."""
    return _Draft().render(template, values)


def block_text(template: str | jinja2.Template, block: str, /, **values: object) -> str:
    """One block of a page as plain text, such as its `finding` for the terminal.

    Each <p> and <li> is a line, and a <pre> stands as it is, between blank lines.
    """
    return _plain(_Draft(only_block=block).render(template, values))


def macro_text(template: str, macro: str, /, *arguments: object) -> str:
    """A sentence that is needed as plain text, from a template that holds only macros."""
    return _plain(getattr(environment().get_template(template).module, macro)(*arguments))


def macro_items(template: str, macro: str, /, *arguments: object) -> list[str]:
    """As `macro_text`, for each <li> that the macro gives."""
    return macro_text(template, macro, *arguments).splitlines()


@dataclass
class _Draft:
    """What one page has come to need while it is drawn. Templates know it as `page`."""

    files: Writer | None = None
    tiles: Tiles | None = None
    only_block: str | None = None
    sections: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    side_files: set[str] = field(default_factory=set)
    has_viewer: bool = False
    has_map: bool = False

    version = streetdiff.__version__
    classes = CLASSES
    cells = staticmethod(Cells.of)

    def render(self, template: str | jinja2.Template, values: Mapping[str, object]) -> str:
        templates = environment()
        show = templates.get_template("show.html").make_module({"page": self})
        return templates.get_template(template).render(**values, page=self, show=show).lstrip()

    def add_section(self, title: str) -> int:
        self.sections.append(title)
        return len(self.sections)

    def add_figure(self, figure: Figure) -> str:
        self.figures.append(figure)
        return f"data:image/svg+xml;base64,{_base64(figure.svg)}"

    def add_changes(self, changes: Sequence[Change]) -> dict[str, str | None]:
        self.has_viewer = True
        for change in changes:
            self.side_files.update(change.originals or ())
            if change.pictures:
                self.side_files.update([change.pictures.script, *change.pictures.photographs])
        return self._stored([change.data for change in changes])

    def add_list(
        self, rows: pd.DataFrame, key: str, filters: Sequence[str], chosen: Mapping[str, str]
    ) -> dict[str, str | None]:
        self.has_viewer = True
        cells = Cells.of(rows)
        return self._stored(
            {
                "columns": list(zip(cells.columns, cells.numeric, strict=True)),
                "rows": cells.rows,
                "widths": cells.widths,
                "key": key,
                "filters": list(filters),
                "chosen": chosen,
            }
        )

    def add_map(self, features: Sequence[Feature]) -> dict[str, str | None]:
        self.has_viewer = self.has_map = True
        return self._stored(map_data(features, self.tiles))

    @staticmethod
    def failure_rows(failures: Iterable[tuple[str, str]]) -> pd.DataFrame:
        return pd.DataFrame(list(failures), columns=["item", "cause"]).map(without_folders)

    @property
    def styles(self) -> str:
        names = ["leaflet/leaflet.css", "map.css"] if self.has_map else []
        return _read(*names, "page.css", *(["viewer.css"] if self.has_viewer else []))

    @property
    def scripts(self) -> list[str]:
        """The last is the page's own. Most pages need none."""
        if self.has_map:
            leaflet = f"/* {_read('leaflet/LICENSE.txt')} */\n{_read('leaflet/leaflet.js')}"
            return [leaflet, _bundled(*_MODULES, "map.js", "report.js")]
        return [_bundled(*_MODULES, "report.js")] if self.has_viewer else []

    @property
    def policy(self) -> Markup:
        """The Content-Security-Policy, under which only the page's own scripts run."""
        rules = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
        if self.has_viewer:
            digests = (hashlib.sha256(script.encode()).digest() for script in self.scripts)
            hashes = " ".join(f"'sha256-{_base64(digest)}'" for digest in digests)
            tiles = tile_hosts(self.tiles) if self.has_map else ""
            rules += f" 'self' file: {tiles}; script-src 'self' file: {hashes}"
        return Markup(rules)

    def _stored(self, data: object) -> dict[str, str | None]:
        json = as_json(data)
        if self.files and len(json.encode()) > _MOST_DATA_BYTES:
            script = write_script(self.files, json)
            self.side_files.add(script)
            return {"script": script}
        return {"script": None, "json": json.replace("<", r"\u003c")}


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "base64": _base64,
        "count": count,
        "listed": listed,
        "number": _number,
        "p_value": p_value,
        "percent": _percent,
        "printed": _printed,
        "signed": signed,
        "spaced": spaced,
        "squeezed": _squeezed,
        "tallied": tallied,
        "without_folders": without_folders,
    }
    templates.tests["known"] = pd.notna
    templates.globals["with_interval"] = with_interval
    return templates


def _number(value: float | None, decimals: int = 0) -> str:
    return UNDEFINED if value is None else cell(float(value), "", decimals)


def _percent(share: float | None, decimals: int = 0) -> str:
    return UNDEFINED if pd.isna(share) else f"{share:.{decimals}%}"


def _printed(table: pd.DataFrame) -> str:
    return str(table.to_string(index=False, float_format="%.3f", na_rep=UNDEFINED))


def _squeezed(html: str) -> Markup:
    """Without the line breaks and indents of its template."""
    return Markup(re.sub(r"[ \t\n]+", " ", escape(html)).strip())


def _plain(html: str) -> str:
    lines = []
    for number, piece in enumerate(re.split(r"</?pre>", html)):
        if number % 2:
            lines.append(f"\n{Markup(piece).unescape()}\n")
        else:
            lines += filter(
                None, (Markup(one).striptags() for one in re.split("</p>|</li>", piece))
            )
    return "\n".join(lines).replace("\n\n\n", "\n\n").strip("\n")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _read(*names: str) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


def _bundled(*modules: str) -> str:
    """One module, since a page that is opened as a file cannot import any."""
    return re.sub(r"^import .*\n", "", _read(*modules), flags=re.MULTILINE)
