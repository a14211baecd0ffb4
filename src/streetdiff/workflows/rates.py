"""`rates`: the share of pairs that really changed, corrected by a random review."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.options import WEIGH, command
from streetdiff.panel.layers import LayerSource, read_areas
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.rates import draw_alone
from streetdiff.results import Result
from streetdiff.runs.folder import REPORT, SUMMARY, output_folder
from streetdiff.runs.rates import Rated, RatesRecord
from streetdiff.runs.sample import read_rates
from streetdiff.wording import count


@dataclass(frozen=True, kw_only=True)
class RatesResult(Result):
    rates: pd.DataFrame
    """The rows of tables/rates.csv. The first is for all groups and periods."""
    tables: Mapping[str, pd.DataFrame]
    """Each CSV file in tables/, by its name without the suffix."""
    report: Path


@command(WEIGH)
def rates(
    source: TableSource,
    *,
    out: str | os.PathLike[str],
    by: str | None = None,
    areas: LayerSource | None = None,
    periods: str | Sequence[int] = (),
    day_first: bool | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> RatesResult:
    """Estimate the share of pairs that really changed, however often the detector is wrong.

    A small random review corrects the detector's share. Without one, only the raw share is given.

    Args:
        source: The folder of a run, after `review --sample`, or of a release. Or any detector's
            table, with `id`, `standpoint`, `before_date`, `after_date`, `verdict`, `reviewed` (1,
            0, `cannot_tell` or blank) and `inclusion_prob`. A folder's own groups and periods apply
            where none are given here.
        out (DIR): The folder to write.
        by (COLUMN): Also give the share in each of these groups, such as districts.
        areas (LAYER): Polygons, such as neighbourhoods, to take as the groups.
        periods (YEARS): Also give it by period: a length in years, or the years at which periods
            begin and end, such as `2015,2020,2025`. A pair counts where the middle of its gap lies.
        overwrite: Replace the rates of other pairs or groups, or files that streetdiff did not
            write. Adding pairs, reviews, groups or periods does not need it.

    Returns:
        The finding, `rates` by group and period, the other `tables`, and the path of the report.

    Raises:
        InputError: The source or an option cannot be used, or `out` holds results that would be
            lost.

    Example:
        >>> streetdiff.rates("run", out="rates", areas="wards.gpkg", periods=[5]).rates
    """
    if by and areas is not None:
        raise InputError("--by and --areas each say what the groups are. Give one.")
    record = read_rates(source, by=by, day_first=day_first, encoding=encoding)
    if areas is not None:
        record = replace(record, by=None, areas=read_areas(areas))
    record = replace(record, periods=_years(periods) or record.periods)
    table = record.rates.table

    with output_folder(out, "rates", overwrite=overwrite, writes=[REPORT, SUMMARY]) as folder:
        if earlier := folder.earlier(Rated):
            for loss in _losses(earlier.rates, record):
                folder.files.permit(f"{folder.path} holds rates {loss}.")
        drawn = draw_alone(folder.files, record)
        named = None if record.areas is None else list(record.areas.index)
        folder.describe(options={"by": record.by, "areas": named, "periods": list(record.periods)})
        folder.keep(Rated(record))
    report = folder.path / REPORT
    notes = (f"Note: {text}" for text in drawn.cautions)
    return RatesResult(
        headline="\n".join([drawn.finding, *notes, f"Report: {report}"]),
        summary=drawn.summary,
        rates=table,
        tables=drawn.tables,
        report=report,
    )


def _years(periods: str | int | Sequence[int]) -> list[int]:
    written = periods if isinstance(periods, str | int) else ",".join(map(str, periods))
    try:
        return [int(year) for year in str(written).replace(",", " ").split()]
    except ValueError:
        raise InputError(
            f"--periods {written}: give a length in years, such as 2, or the years at which "
            "periods begin and end, such as 2015,2020,2025."
        ) from None


def _losses(earlier: RatesRecord, record: RatesRecord) -> Iterator[str]:
    """Each way in which the `earlier` rates are more than a first part of these."""
    old, new = (
        pd.util.hash_pandas_object(one.pairs[["id", "standpoint", "verdict"]], index=False)
        for one in (earlier, record)
    )
    if lost := int((~old.isin(new)).sum()):
        yield f"of other verdicts: {count(lost, 'pair')} of them would be changed or lost"
    for key in ("group", "period"):
        was, now = (
            set(one.grouped.get(key, pd.Series()).dropna().unique()) for one in (earlier, record)
        )
        if dropped := sorted(was - now):
            yield f"for the {key} {dropped[0]}, which these would not have"
