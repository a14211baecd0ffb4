"""Numbers and names as a reader would write them."""

import math
from collections import Counter
from collections.abc import Iterable

import pandas as pd

UNDEFINED = "–"

_MOST_DECIMALS = 8


def count(number: int, noun: str, plural: str = "") -> str:
    """1 city, 2 cities, 4,648 pairs."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], limit: int = 12) -> str:
    """a, b and c."""
    items = list(names)
    if len(items) > limit:
        items = [*items[: limit - 1], f"{len(items) - limit + 1:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def tallied(names: Iterable[str]) -> list[str]:
    """Each name once, in order: bin appeared (×3)."""
    return [name if n == 1 else f"{name} (×{n})" for name, n in Counter(names).items()]


def spaced(name: str) -> str:
    return name.replace("_", " ")


def signed(number: float, decimals: int = 2) -> str:
    return f"{number:+z.{decimals}f}".replace("-", "−")


def decimals_to_show(size: float, at_least: int = 2) -> int:
    """Enough for the first digit of `size`, such as half an interval's width."""
    first = math.ceil(-math.log10(size)) if 0 < size < math.inf else 0
    return max(at_least, min(first, _MOST_DECIMALS))


def with_interval(
    estimate: float, low: float, high: float, decimals: int = 2, label: str = ""
) -> str:
    """+0.012 (+0.011 to +0.014), with more than `decimals` if the ends would look alike."""
    shown = decimals_to_show((high - low) / 2, decimals)
    return f"{signed(estimate, shown)} ({label}{signed(low, shown)} to {signed(high, shown)})"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def cell(value: object, column: str, decimals: int) -> str:
    """A value as a table shows it."""
    match value:
        case _ if pd.isna(value) is True:
            return UNDEFINED
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if column == "p" or column.startswith(("p_", "p (")):
            return p_value(value)
        case float():
            return f"{value:z,.{decimals}f}".replace("-", "−")
        case pd.Timestamp():
            return f"{value:%Y-%m-%d}"
        case _:
            return str(value)
