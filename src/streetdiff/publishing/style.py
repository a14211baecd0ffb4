"""The look that every figure shares."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE = "#0072b2"
RED = "#d55e00"
GREEN = "#009e73"
AMBER = "#e69f00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
INK = "#1f2933"
GREY = "#8793a0"
PALE = "#e1e6eb"

WIDTH_IN = 7.2
"""Two columns of a journal page."""

_LABEL_LENGTH = 24

_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # A user's "$5 to $10 district" is not a formula.
    "axes.prop_cycle": f"cycler(color={[BLUE, RED, GREEN, AMBER, PURPLE, SKY]})",
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "grid.color": PALE,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 200,
    "svg.fonttype": "none",  # Text stays editable, and the browser supplies any script.
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "svg.hashsalt": "streetdiff",
}


@contextmanager
def applied() -> Iterator[None]:
    """Use the shared settings for a while, leaving the caller's own Matplotlib as it was."""
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def drawing(height_in: float = 3.2, width_in: float = WIDTH_IN) -> Iterator[Figure]:
    """An empty figure to draw on inside the block. It needs no display and no closing."""
    with applied():
        yield Figure(figsize=(width_in, height_in), layout="constrained")


def height_for(rows: int) -> float:
    """Inches for a chart with a line for each of `rows`."""
    return max(2.6, 1.2 + 0.22 * rows)


def short(name: str) -> str:
    return name if len(name) <= _LABEL_LENGTH else name[: _LABEL_LENGTH - 1] + "…"


def as_pdf(figure: Figure) -> bytes:
    """A figure that has been laid out for the page already."""
    figure.set_layout_engine("none")
    with applied():
        figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()
