"""Numbers and names as a reader would write them."""

from collections.abc import Iterable

import pandas as pd

UNDEFINED = "–"


def count(number: int, noun: str, plural: str = "") -> str:
    """1 city, 2 cities, 4,648 pairs."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], limit: int = 12) -> str:
    """a, b and c."""
    items = list(names)
    if len(items) > limit:
        items = [*items[: limit - 1], f"{len(items) - limit + 1:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def spaced(name: str) -> str:
    return name.replace("_", " ")


def signed(number: float, decimals: int = 2) -> str:
    return f"{number:+z.{decimals}f}".replace("-", "−")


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
