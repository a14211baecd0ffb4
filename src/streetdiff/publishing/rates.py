"""The files that say how much changed, which `rates` and a run of pairs both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import h3
import matplotlib.figure
import numpy as np
import pandas as pd
import shapely

import streetdiff
from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.publishing import style
from streetdiff.publishing.maps import Feature, Look, Position, areas_layer, as_geojson
from streetdiff.publishing.page import FIGURES, Figure, macro_items, macro_text, write_page
from streetdiff.publishing.style import BLUE, GREEN, GREY, INK, PALE, RED
from streetdiff.publishing.typeset import write_methods
from streetdiff.runs.folder import SUMMARY, TABLES, OutputFolder
from streetdiff.runs.rates import Rated, RatesRecord, group_name
from streetdiff.runs.sample import Sample
from streetdiff.stats.change_rates import ALL, CLOSE, NO_GROUP, Rates, Standing

LAYER = "rates.geojson"
SAMPLE = f"{TABLES}/sample.csv"

_WORDS = "rates_words.html"
_ROWS_DRAWN = 40
_RESOLUTIONS = (9, 10, 11)
"""Of H3: hexagons about 400, 150 and 60 m across."""
_MOSTLY = 0.9
"""Groups are drawn as areas if this share of pairs lie in hexagons that their own group leads."""

_LOOKS = {
    Standing.MORE: Look("more change than overall", RED, "up", "rising"),
    Standing.LESS: Look("less change than overall", BLUE, "down", "falling"),
    Standing.ALIKE: Look(f"within {100 * CLOSE:g} points of overall", GREEN),
    Standing.UNRESOLVED: Look("the sample cannot tell", GREY),
    Standing.NOT_REVIEWED: Look("no pair reviewed at random", GREY, fill="none", dashed=True),
}
_NO_PAIRS = Look("no pairs", GREY, fill="none")
_ANSWERS = {
    "unchanged": Look("reviewed: unchanged", BLUE, "circle", fill="none"),
    "cannot_tell": Look("reviewed: cannot tell", GREY, "square"),
    "changed": Look("reviewed: changed", RED, "diamond"),
}
_HEADINGS = {
    "raw_share": "called changed, %",
    "cannot_tell_share": "called cannot tell, %",
    "estimate": "really changed, %",
    "ci_low": "95% from",
    "ci_high": "to",
    "at_least": "at least, %",
    "at_most": "at most, %",
    "per_year": "a year, %",
    "per_year_ci_low": "a year from",
    "per_year_ci_high": "a year to",
}


@dataclass(frozen=True)
class DrawnRates:
    """What rates_sections.html shows, as `rates`, and what opens a page, as plain text."""

    record: RatesRecord
    tables: Mapping[str, pd.DataFrame]
    """Each CSV file in tables/, by name."""
    figures: Mapping[str, Figure]
    features: Sequence[Feature]
    has_areas: bool
    """Whether the features are the groups. Otherwise they are the reviewed pairs."""
    finding: str
    findings: Sequence[str]
    cautions: Sequence[str]

    @property
    def corrected(self) -> bool:
        return self.record.rates.corrected

    @property
    def summary(self) -> dict[str, Any]:
        return summary_of(self.record)

    def shown(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A table in percentages, under its printed names, with only the columns that apply."""
        hidden = ["drawn", "city_ci_low", "city_ci_high"]
        if not (self.record.rates.unjudged or self.record.rates.left_out):
            hidden += ["at_least", "at_most"]
        hidden += [name for name in ("group", "period") if set(rows.get(name, [ALL])) == {ALL}]
        rows = rows.drop(columns=hidden, errors="ignore").dropna(axis=1, how="all")
        return rows.assign(**100 * rows.filter(list(_HEADINGS))).rename(columns=_HEADINGS)


def draw(folder: OutputFolder) -> DrawnRates:
    return draw_alone(folder.files, folder.record(Rated).rates)


def draw_alone(files: Writer, record: RatesRecord) -> DrawnRates:
    """Rates that have a folder to themselves, with their own page, summary and methods."""
    drawn = draw_rates(files, record)
    software = macro_text("study_words.html", "software", streetdiff.__version__)
    methods = f"{methods_of(record)} {software}"
    write_methods(files, methods)
    write_page(files, "rates.html", rates=drawn, methods=methods)
    files.write_json(files.root / SUMMARY, drawn.summary)
    files.prune(files.root / TABLES)
    files.prune(files.root / FIGURES)
    return drawn


def draw_rates(files: Writer, record: RatesRecord) -> DrawnRates:
    """Write its tables and its layer."""
    rates, root, tables = record.rates, files.root, tables_of(record)
    files.check([root / LAYER, *(root / TABLES / f"{name}.csv" for name in tables)])
    for name, rows in tables.items():
        write_table(files, root / TABLES / f"{name}.csv", rows)
    if (shapes := _shapes(record)) is None:
        files.remove(root / LAYER)
    else:
        mapped = rates.groups[rates.groups["group"].isin(shapes.index)]
        files.write(root / LAYER, as_json(areas_layer(mapped, shapes, "group")))
    return DrawnRates(
        record,
        tables,
        _figures(rates),
        features=_reviewed_points(record.pairs) if shapes is None else _areas(record, shapes),
        has_areas=shapes is not None,
        finding=macro_text(_WORDS, "finding", rates),
        findings=macro_items(_WORDS, "findings", rates),
        cautions=macro_items(_WORDS, "cautions", record),
    )


def draw_run(files: Writer, sample: Sample) -> DrawnRates | None:
    """The rates of a run of pairs that has groups or a random sample, and that sample."""
    if not (sample.is_drawn or sample.has_groups):
        return None
    record = sample.record()
    if sample.is_drawn:
        write_table(files, files.root / SAMPLE, record.pairs.dropna(axis=1, how="all"))
    return draw_rates(files, record)


def tables_of(record: RatesRecord) -> dict[str, pd.DataFrame]:
    """Each CSV file of tables/ by name."""
    rates = record.rates
    found = {"rates": rates.table, "rates_by_kind": rates.kinds, "detector_errors": rates.errors}
    return {name: rows for name, rows in found.items() if rows is not None}


def summary_of(record: RatesRecord) -> dict[str, Any]:
    rates = record.rates
    overall = rates.table.head(1).drop(columns=["group", "period", "standing"], errors="ignore")
    (figures,) = overall.astype(object).where(overall.notna(), None).to_dict("records")
    return {
        **figures,
        "known": rates.known,
        "unjudged": rates.unjudged,
        "finding": macro_text(_WORDS, "finding", rates),
        "notes": macro_items(_WORDS, "cautions", record),
    }


def methods_of(record: RatesRecord) -> str:
    return macro_text(_WORDS, "methods", record)


def _shapes(record: RatesRecord) -> pd.Series | None:
    """Each group's outline: the user's own, or else the hexagons in which it has the most pairs.

    None for groups that are mixed together, as kinds of street are.
    """
    if record.areas is not None:
        return record.areas.rename(group_name)
    if not record.by:
        return None
    spots = record.grouped.groupby(["group", "lat", "lon"]).size().reset_index(name="pairs")
    spots = spots[spots["group"] != NO_GROUP]
    for resolution in _RESOLUTIONS if len(spots) else ():
        positions = spots[["lat", "lon"]].to_numpy().tolist()
        spots = spots.assign(cell=[h3.latlng_to_cell(*at, resolution) for at in positions])
        counts = spots.groupby(["cell", "group"], as_index=False)["pairs"].sum()
        leading = counts.sort_values("pairs", kind="stable").drop_duplicates("cell", keep="last")
        if leading["pairs"].sum() >= _MOSTLY * counts["pairs"].sum():
            cells = leading.groupby("group")["cell"].agg(sorted)
            return cells.map(lambda own: shapely.geometry.shape(h3.cells_to_geo(own)))
    return None


def _areas(record: RatesRecord, shapes: pd.Series) -> list[Feature]:
    rows = dict(list(record.rates.table.groupby("group")))
    cities = record.grouped.groupby("group")["city"].first().fillna("")
    features = []
    for name, shape in shapes.items():
        outline = as_geojson(shape, decimals=6)
        if name not in rows:
            features.append(Feature(outline, _NO_PAIRS, name, weight=0))
            continue
        whole, *periods = rows[name].itertuples()
        facts = {
            "changed": macro_text(_WORDS, "share", whole),
            **{row.period: macro_text(_WORDS, "share", row) for row in periods},
            "the detector alone": f"{whole.raw_share:.1%}",
            "reviewed": f"{whole.reviewed:,} of {whole.pairs:,}",
        }
        look = _LOOKS[whole.standing]
        features.append(Feature(outline, look, name, facts, group=cities[name], weight=whole.pairs))
    order = [_NO_PAIRS, *reversed(_LOOKS.values())]
    return sorted(features, key=lambda feature: order.index(feature.look))


def _reviewed_points(pairs: pd.DataFrame) -> list[Feature]:
    placed = pairs.dropna(subset=["reviewed", "lat", "lon"]).fillna({"id": "A pair", "city": ""})
    return [
        Feature(Position(row.lat, row.lon), look, row.id, group=row.city)
        for answer, look in _ANSWERS.items()
        for row in placed[placed["reviewed"] == answer].itertuples()
    ]


def _figures(rates: Rates) -> dict[str, Figure]:
    if not rates.corrected:
        return {}
    largest = rates.groups.nlargest(_ROWS_DRAWN, "pairs")
    charts = {"group": largest.sort_values("estimate", ascending=False), "period": rates.periods}
    if rates.kinds is not None:
        charts["kind"] = rates.kinds.query("group == @ALL").nlargest(_ROWS_DRAWN, "estimate")
    figures = {}
    for key, rows in charts.items():
        if len(rows):
            with style.drawing(max(1.7, 1 + 0.24 * len(rows))) as figure:
                _draw(figure, rows, key, None if key == "kind" else rates.overall)
            figures[key] = Figure.of(f"rates_by_{key}", figure)
    return figures


def _draw(
    figure: matplotlib.figure.Figure, rows: pd.DataFrame, key: str, overall: pd.Series | None
) -> None:
    """Each row's corrected share with its interval, beside the detector's own."""
    axes, at = figure.subplots(), np.arange(len(rows))
    colours = [_LOOKS[one].colour for one in rows["standing"]] if key == "group" else INK
    if overall is not None:
        axes.axvspan(overall["ci_low"], overall["ci_high"], color=PALE, lw=0, label="All pairs")
    axes.hlines(at, rows["ci_low"], rows["ci_high"], colours, lw=1.6)
    axes.scatter(rows["estimate"], at, 22, colours, zorder=3, clip_on=False)
    axes.plot([], [], "o-", color=INK, ms=4, label="Really changed, with its 95% interval")
    axes.plot(rows["raw_share"], at, "x", c=INK, ms=4.5, clip_on=False, label="The detector alone")
    axes.set_yticks(at, [style.short(name) for name in rows[key]])
    axes.set(xlim=(0, None), ylim=(len(rows) - 0.4, -0.6), xlabel="Share of pairs")
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.tick_params(left=False)
    figure.legend(loc="outside upper center", ncols=3)
