"""What a study's report says about changes over time."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from streetdiff.places.persistence import Status, Track
from streetdiff.publishing import style
from streetdiff.publishing.page import ChangeList, Figure, Paragraph, Part, Section
from streetdiff.runs.timelines import RANK, Followed, Line
from streetdiff.wording import count

FIGURE = "timelines"

_COLOURS = {
    Status.LASTING: style.RED,
    Status.UNCONFIRMED: style.AMBER,
    Status.ENDED: style.BLUE,
    Status.TEMPORARY: style.GREY,
}
_STANDPOINTS_DRAWN = 12
_TRACKS_DRAWN = 5
"""For each standpoint."""
_MOST_TICKS = 8
_ROW_IN = 0.22
_LONGEST_NAME = 30


def finding(followed: Followed) -> str:
    table, judged = followed.table, followed.pairs - followed.unjudged
    if table.empty and followed.unjudged:
        unknown = f"nothing is known of {followed.unjudged:,} of {count(followed.pairs, 'pair')}"
        return f"Over the visits, {unknown}." + " No object changed in the rest." * bool(judged)
    if table.empty:
        return "No object changed over the visits."
    lasting, unconfirmed, ended, temporary = (int((table["status"] == s).sum()) for s in Status)
    rest = {"awaiting a later visit": unconfirmed, "undone": ended, "seen only once": temporary}
    others = ", ".join(f"{number:,} {words}" for words, number in rest.items() if number)
    sentence = f"Over the visits, {lasting:,} of {count(len(table), 'change')} lasted"
    return f"{sentence} ({others})." if others else f"{sentence}."


def section(followed: Followed) -> Section:
    lines, table = followed.lines, followed.table
    text = (
        f"{finding(followed)} A change is lasting once a later visit shows it too, and for as long "
        "as none undoes it. What was seen only once was there briefly, or was a false alarm."
    )
    parts: list[Part] = [Paragraph(text), _figure(lines)]
    if len(table):
        hidden = ["view", "last_seen_absent", "first_seen", "last_seen", "gone_by", "confidence"]
        shown = table.drop(columns=hidden)
        caption = (
            "Those that still stand come first, as in tables/timelines.csv. Each happened between "
            "its two dates. “Still there” is of the thing, so it is no for one that stays removed."
        )
        parts.append(ChangeList(shown, caption, key="pair", filters=["status", "direction"]))
    return Section("What lasted", parts)


def _figure(lines: Sequence[Line]) -> Figure:
    def urgency(line: Line) -> list[int]:
        return [-sum(track.status == status for track in line.tracks) for status in Status]

    drawn = sorted(lines, key=urgency)[:_STANDPOINTS_DRAWN]
    rows = [row for line in drawn for row in _rows(line)]
    dates = pd.DatetimeIndex([date for line in drawn for date in line.dates]).to_period("M")
    months = pd.period_range(dates.min(), dates.max()).to_timestamp()
    ticks = months[:: len(months) // _MOST_TICKS + 1]
    with style.drawing(height_in=0.9 + _ROW_IN * len(rows)) as figure:
        axes = figure.subplots()
        for height, (_, line, track) in enumerate(rows):
            _draw(axes, height, line, track)
        axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
        for label, (_, _, track) in zip(axes.get_yticklabels(), rows, strict=True):
            label.set_fontweight("normal" if track else "bold")
        axes.set_xticks(ticks, ticks.strftime("%Y-%m"))
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        keys = [Line2D([], [], marker="o", color=c, label=s) for s, c in _COLOURS.items()]
        figure.legend(handles=keys, ncols=len(keys), loc="outside upper right")
    caption = (
        "A tick is a visit. A filled dot shows the change, and an open one does not. "
        f"Up to {_TRACKS_DRAWN} changes of each standpoint are drawn"
    )
    if len(lines) > len(drawn):
        caption += f", for the {len(drawn)} of {len(lines):,} with the most that lasted"
    return Figure.of(FIGURE, figure, caption + ".")


def _rows(line: Line) -> Iterator[tuple[str, Line, Track | None]]:
    plain = line.view in ("flat", "panorama")
    yield _short(line.standpoint if plain else f"{line.standpoint}, {line.view}"), line, None
    ranked = sorted(line.tracks, key=lambda track: (RANK[track.status], -track.found.confidence))
    for track in sorted(ranked[:_TRACKS_DRAWN], key=lambda track: track.first):
        yield f"{_short(track.found.label)} {track.found.direction}", line, track


def _draw(axes: Axes, height: int, line: Line, track: Track | None) -> None:
    def plot(visits: Sequence[int], **look: Any) -> None:
        dates: list[Any] = [line.dates[visit] for visit in visits]
        axes.plot(dates, [height] * len(dates), **look)

    if track is None:
        plot(range(len(line.dates)), color=style.PALE, marker="|", markeredgecolor=style.INK)
        return
    look = {"color": _COLOURS[track.status], "marker": "o", "markersize": 5}
    plot(list(track.known), **look, linestyle=":", linewidth=1, markerfacecolor="white")
    plot([visit for visit, holds in track.holds.items() if holds], **look, linewidth=2)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
