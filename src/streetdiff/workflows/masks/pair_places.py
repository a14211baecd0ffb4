"""Where and when a pair was photographed: from its table, or else from its photographs' tags."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from streetdiff.errors import ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.panel.tables import LAT, LON, Column, TableSource, read_table

if TYPE_CHECKING:
    from streetdiff.workflows.masks.compared import ComparedPair

_ADVICE = "Write dates as 2019-03-04."
_COLUMNS = (
    Column("id", required=True),
    Column("standpoint"),
    Column("view"),
    Column("before_date", "date", advice=_ADVICE),
    Column("after_date", "date", advice=_ADVICE),
    LAT,
    LON,
)


def places_in(table: TableSource) -> pd.DataFrame:
    """The `id` of a table of pairs, and the columns of place and date that it has."""
    # `before` and `after` only help to find the header.
    rows = read_table(table, [*_COLUMNS, Column("before"), Column("after")]).rows
    return rows.filter([column.name for column in _COLUMNS])


def with_tags(pair: "ComparedPair") -> "ComparedPair":
    """With its photographs' own position and dates, where no table gave them."""
    found: dict[str, Any] = {}
    with suppress(ItemError):
        if pair.lat is None or pair.lon is None:
            tags = read_metadata(pair.after.path).columns
            found |= {"lat": tags.get("lat"), "lon": tags.get("lon")}
        for name, photograph in (("before_date", pair.before), ("after_date", pair.after)):
            if getattr(pair, name) is None:
                date = read_metadata(photograph.path).columns.get("date")
                found[name] = date and pd.Timestamp(date)
    return replace(pair, **found)
