"""Drawing the folder of a study: its tables, summary and report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

import streetdiff
from streetdiff.engine.paths import model_name
from streetdiff.panel.tables import write_table
from streetdiff.panel.transitions import Role
from streetdiff.places.persistence import Status, Track
from streetdiff.publishing import analysis as analysis_files
from streetdiff.publishing import rates as rates_files
from streetdiff.publishing import style
from streetdiff.publishing.analysis import DrawnAnalysis, draw_analysis
from streetdiff.publishing.listings import write_tables
from streetdiff.publishing.maps import Tiles, choose_tiles
from streetdiff.publishing.page import Figure, macro_text, write_page
from streetdiff.publishing.pairs import (
    Drawn,
    DrawnPairs,
    Example,
    calibration_findings,
    draw_pairs,
    examples_of,
    tally,
)
from streetdiff.publishing.typeset import write_methods
from streetdiff.runs.analysis import Analysed, AnalysisRecord
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.folder import (
    RECORD,
    REPORT,
    SUMMARY,
    TABLES,
    OutputFolder,
    existing_folder,
    output_folder,
    read_manifest,
)
from streetdiff.runs.pairs import REVIEWED, PairResults, name_of
from streetdiff.runs.rates import RatesRecord
from streetdiff.runs.sample import Sample
from streetdiff.runs.study import (
    GROUPS,
    JUDGES,
    REVIEWED_SCORES,
    VIEWS_FILE,
    StudyRecord,
    with_change_points,
)
from streetdiff.runs.timelines import RANK, Followed, Line, follow_study
from streetdiff.stats.accuracy import ChangedRate
from streetdiff.wording import spaced

_FROM_SCORES = ("same_place", "between_place", "same_place_share")
_DISAGREEMENTS_SHOWN = 3
"""Of each of the two kinds."""
_COLOURS = {
    Status.LASTING: style.RED,
    Status.UNCONFIRMED: style.AMBER,
    Status.ENDED: style.BLUE,
    Status.TEMPORARY: style.GREY,
}
_MOST_TICKS = 8
_ROW_IN = 0.22

_words = partial(macro_text, "study_words.html")


@dataclass(frozen=True)
class Caution:
    text: str
    tone: str = "warning"
    href: str | None = None


@dataclass(frozen=True)
class DrawnStudy(Drawn):
    told: Sequence[str]
    """The cautions that the terminal shows too."""
    summary: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    """Each CSV file in tables/, by its name."""
    reviewed: DrawnAnalysis | None
    """The analysis under the review's change points, if it gave any."""


def draw(folder: OutputFolder) -> DrawnStudy:
    files, root, record = folder.files, folder.path, folder.record(StudyRecord)
    folder.write_copies(record.copies)
    write_tables(files, record.pairing)
    files.write_json(root / VIEWS_FILE, record.views)
    results = PairResults(root, record.pairs) if record.pairs else None
    parts = _Parts.drawn(folder, record, results)
    for name, rows in parts.own_tables.items():
        write_table(files, root / TABLES / f"{name}.csv", rows)
    if record.evidence is not None:
        write_table(files, root / TABLES / "evidence.parquet", record.evidence)
    rates, analysis, reviewed = parts.rates, parts.analysis, draw_reviewed(folder, record)
    shares = rates.record if rates else None
    if shares is None and results and len(results.rows):
        shares = Sample(results).record()
    write_methods(files, methods := methods_of(record, folder.manifest, shares, record.analysis))

    staged = [Caution(_words("staged"), "neutral")] if folder.kind == "demo" else []
    of_scores = [*map(Caution, analysis.cautions)] if analysis else []
    of_scores += [Caution(text, "neutral") for text in analysis.notes] if analysis else []
    of_review = [Caution(parts.pairs.set_aside)] if parts.pairs and parts.pairs.set_aside else []
    if reviewed:
        of_review.append(Caution(_words("reanalysed"), "neutral", f"{REVIEWED}/{REPORT}"))
    findings, minor = parts.findings, parts.scores_are_minor
    notes = [*staged, *_cautions(record), *(() if minor else of_scores), *of_review]
    write_page(
        files,
        "study.html",
        **vars(parts),
        kind=folder.kind,
        findings=findings,
        notes=notes,
        methods=methods,
        score_notes=of_scores if minor else [],
    )
    cautions = list(dict.fromkeys(note.text for note in (*notes, *of_scores)))
    summary = parts.summary | {"finding": findings[0], "notes": cautions}
    files.write_json(root / SUMMARY, summary)
    folder.prune()
    told = [note.text for note in (*staged, *of_review)]
    tables = {**parts.own_tables, **(analysis.tables if analysis else {})}
    tables |= rates.tables if rates else {}
    return DrawnStudy(findings, parts.pairs, record.course, told, summary, tables, reviewed)


@dataclass(frozen=True)
class _Parts:
    """The parts of a study's page. None marks one that it does not have."""

    record: StudyRecord
    pairs: DrawnPairs | None
    rates: rates_files.DrawnRates | None
    verdicts: "_Verdicts | None"
    disagreement: "_Disagreement | None"
    timelines: "_Timelines | None"
    analysis: DrawnAnalysis | None

    @classmethod
    def drawn(cls, folder: OutputFolder, record: StudyRecord, results: PairResults | None) -> Self:
        pairs = draw_pairs(folder, results) if results else None
        judged, by_role = pairs.changes if pairs else record.opinions, record.verdict_rates
        disagreement = None
        if results and pairs and len(pairs.changes) and record.opinions is not None:
            disagreement = _Disagreement.of(pairs.changes, results, folder.blur)
        followed = follow_study(results) if results else None
        return cls(
            record,
            pairs,
            pairs.rates if pairs else None,
            None if judged is None or by_role is None else _Verdicts(judged, by_role),
            disagreement,
            _Timelines(followed) if followed else None,
            draw_analysis(folder.files, record.analysis) if record.analysis else None,
        )

    @property
    def own_tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "verdict_rates": self.verdicts.rates if self.verdicts else None,
            "vlm_change": self.record.opinions,
            "timelines": self.timelines.followed.table if self.timelines else None,
        }
        return {name: rows for name, rows in tables.items() if rows is not None}

    @property
    def scores_are_minor(self) -> bool:
        """With too few pairs for the scores to show anything, the masks have more to say."""
        scored = self.record.analysis
        return bool(scored and not scored.analysis.has_findings and self._of_pairs())

    @property
    def findings(self) -> list[str]:
        """The first opens the report."""
        record, analysis, findings = self.record, self.analysis, self._of_pairs()
        if analysis and self.scores_are_minor:
            findings.append(" ".join([analysis.finding, *analysis.findings]))
        elif analysis:
            findings.insert(int(bool(self.pairs and self.pairs.is_reviewed)), analysis.finding)
            findings += analysis.findings
        elif record.asked_for_scores:
            findings.append(_words("unscored"))
        corrected = self.rates.finding if self.rates and self.rates.corrected else None
        return [*filter(None, [record.why_no_pair, corrected]), *findings]

    @property
    def summary(self) -> dict[str, Any]:
        record, analysis, course = self.record, self.analysis, self.record.course
        summary: dict[str, Any] = dict.fromkeys(_FROM_SCORES)
        summary |= tally(self.pairs.changes) if self.pairs else {}
        summary |= {"disagreements": len(self.disagreement.rows)} if self.disagreement else {}
        if self.verdicts:
            summary["verdict_rates"] = self.verdicts.rates.to_dict("records")
        summary |= {"rates": self.rates.summary} if self.rates else {}
        summary |= self.timelines.followed.summary if self.timelines else {}
        if analysis:
            summary |= analysis.summary
            summary["frames_scored"] = summary["frames"]
        return summary | {**record.counts, **course.summary, "stopped": course.stopped}

    def _of_pairs(self) -> list[str]:
        pairs, verdicts = self.pairs, self.verdicts
        findings = [pairs.finding] if pairs and len(pairs.changes) else []
        findings += [verdicts.opinions_finding] if verdicts and not pairs else []
        findings += calibration_findings(self.record.course)
        findings += verdicts.findings(bool(self.rates and self.rates.corrected)) if verdicts else ()
        return findings + [part.finding for part in (self.disagreement, self.timelines) if part]


def methods_of(
    study: StudyRecord | None,
    manifest: Mapping[str, Any],
    rates: RatesRecord | None,
    analysis: AnalysisRecord | None,
) -> str:
    """One paragraph on each of these parts that a run has."""
    detector, vlm = (
        model_name((manifest.get(part) or {}).get("model", "")) for part in ("detector", "vlm")
    )
    parts = [
        _words("methods", study, detector, vlm) if study else "",
        rates_files.methods_of(rates) if rates else "",
        analysis_files.methods_of(analysis)
        if analysis
        else _words("software", streetdiff.__version__),
    ]
    return " ".join(filter(None, parts))


def draw_reviewed(folder: OutputFolder, record: StudyRecord) -> DrawnAnalysis | None:
    """Draw the analysis under the review's change points in reviewed/, if it gave any.

    The study's own report keeps its own labels. A few reviewed steps make a panel labelled and
    leave it almost no controls, which would empty that report's measure of the noise.
    """
    out, overwrite, rows = folder.path / REVIEWED, folder.files.overwrite, None
    if record.analysis and record.pairs:
        results = PairResults(folder.path, record.pairs)
        rows = with_change_points(record.analysis.rows, results.states())
    if record.analysis is None or rows is None:
        if read_manifest(out):
            with existing_folder(out, overwrite=overwrite) as earlier:
                (out / RECORD).unlink(missing_ok=True)  # It follows from the study and its review.
                earlier.prune()
        return None
    write_table(folder.files, folder.path / TABLES / REVIEWED_SCORES, rows)
    with output_folder(out, "analyze", overwrite=overwrite) as nested:
        tiles = Tiles.of_folder(folder.path)
        choose_tiles(out, tiles.address if tiles else "none")
        relabelled = record.analysis.with_rows(rows)
        nested.describe(instrument=relabelled.scores.instrument, options=relabelled.options)
        nested.keep(Analysed(relabelled))
        drawn = analysis_files.draw(nested)
    folder.files.count_changes_of(nested.files)
    return drawn


def _cautions(record: StudyRecord) -> Iterator[Caution]:
    course = record.course
    if course.stopped:
        yield Caution(_words("unfinished", course.stopped), "alert")
    if course.failures:
        yield Caution(_words("failed", len(course.failures)))
    if record.asked_for_scores and not record.dated:
        yield Caution(_words("undated"))
    if record.kept_masks:
        yield Caution(_words("earlier_masks"), "neutral")
    yield from map(Caution, course.warnings)
    yield from (Caution(text, "neutral") for text in record.label_notes)
    if course.calibration:
        yield Caution(_words("set_by_controls"), "neutral")


@dataclass(frozen=True)
class _Verdicts:
    """The detector's and the VLM's verdicts on the pairs, set against the labels."""

    pairs: pd.DataFrame
    rates: pd.DataFrame

    def findings(self, sampled: bool) -> Iterator[str]:
        """`sampled` says that a random review has measured the detector's false alarms."""
        for judge, rows in self.rates.groupby("judge", sort=False):
            by_group = {
                row.group: ChangedRate(row.pairs, row.cannot_tell, row.changed)
                for row in rows.itertuples()
            }
            control, change = (by_group.get(GROUPS[role]) for role in (Role.CONTROL, Role.CHANGE))
            if control is not None or not (sampled and judge == JUDGES["verdict"]):
                yield _words("rate", judge, control, change)

    @property
    def by_role(self) -> pd.DataFrame | None:
        """The rates in percent. None for a panel without labels."""
        if set(self.rates["group"]) <= {"all"}:
            return None
        shares = {
            "rate": "changed, %",
            "ci_low": "95% interval from",
            "ci_high": "to",
            "cannot_tell_share": "cannot tell, %",
        }
        percents = {name: 100 * self.rates[name] for name in shares}
        return self.rates.assign(**percents).rename(columns=shares)

    @property
    def opinions_finding(self) -> str:
        said = self.pairs["vlm_verdict"]
        return _words(
            "opinions", int((said == "changed").sum()), int((said != "cannot_tell").sum())
        )

    @property
    def opinions(self) -> pd.DataFrame:
        rows = self.pairs[["id", "vlm_verdict", "vlm_kinds", "vlm_evidence"]]
        return rows.sort_values("vlm_verdict", key=lambda said: said != "changed", kind="stable")


@dataclass(frozen=True)
class _Disagreement:
    """The pairs that one judge calls changed and the other unchanged."""

    finding: str
    rows: pd.DataFrame
    crossed: pd.DataFrame
    examples: Sequence[tuple[Example, Mapping[str, Any]]]
    """Each with its row."""

    @classmethod
    def of(cls, pairs: pd.DataFrame, results: PairResults, blur: Blurrer) -> "_Disagreement":
        decided = pairs[(pairs[list(JUDGES)] != "cannot_tell").all(axis=1)]
        rows = decided[decided["verdict"] != decided["vlm_verdict"]]
        shown = rows.groupby("verdict").head(_DISAGREEMENTS_SHOWN).set_index("id").to_dict("index")
        crossed = pd.crosstab(pairs["verdict"].map(spaced), "VLM: " + pairs["vlm_verdict"])
        return cls(
            _words("disagreement", len(rows), len(decided)),
            rows[["id", "verdict", "changes", "vlm_verdict", "vlm_kinds", "vlm_evidence"]],
            crossed.reset_index(names="detector"),
            [(one, shown[one.pair_id]) for one in examples_of(results, shown, blur)],
        )


@dataclass(frozen=True)
class _Timelines:
    followed: Followed

    most_lines = 12
    most_tracks = 5
    """For each line."""

    @property
    def finding(self) -> str:
        return _words("lasted", self.followed)

    @property
    def lines(self) -> int:
        return len(self.followed.lines)

    @property
    def rows(self) -> pd.DataFrame:
        hidden = ["view", "last_seen_absent", "first_seen", "last_seen", "gone_by", "confidence"]
        return self.followed.table.drop(columns=hidden)

    @property
    def figure(self) -> Figure:
        def urgency(line: Line) -> list[int]:
            return [-sum(track.status == status for track in line.tracks) for status in Status]

        drawn = sorted(self.followed.lines, key=urgency)[: self.most_lines]
        rows = [row for line in drawn for row in self._rows_of(line)]
        dates = pd.DatetimeIndex([date for line in drawn for date in line.dates]).to_period("M")
        months = pd.period_range(dates.min(), dates.max()).to_timestamp()
        ticks = months[:: len(months) // _MOST_TICKS + 1]
        with style.drawing(height_in=0.9 + _ROW_IN * len(rows)) as figure:
            axes = figure.subplots()
            for height, (_, line, track) in enumerate(rows):
                _plot(axes, height, line, track)
            axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
            for label, (_, _, track) in zip(axes.get_yticklabels(), rows, strict=True):
                label.set_fontweight("normal" if track else "bold")
            axes.set_xticks(ticks, ticks.strftime("%Y-%m"))
            axes.set_ylim(len(rows) - 0.4, -0.6)
            axes.tick_params(axis="y", length=0)
            axes.spines["left"].set_visible(False)
            keys = [Line2D([], [], marker="o", color=c, label=s) for s, c in _COLOURS.items()]
            figure.legend(handles=keys, ncols=len(keys), loc="outside upper right")
        return Figure.of("timelines", figure)

    def _rows_of(self, line: Line) -> Iterator[tuple[str, Line, Track | None]]:
        plain = line.view in ("flat", "panorama")
        yield (
            style.short(line.standpoint if plain else f"{line.standpoint}, {line.view}"),
            line,
            None,
        )
        ranked = sorted(line.tracks, key=lambda one: (RANK[one.status], -one.found.confidence))
        for track in sorted(ranked[: self.most_tracks], key=lambda track: track.first):
            yield f"{style.short(name_of(track.found))} {track.found.direction}", line, track


def _plot(axes: Axes, height: int, line: Line, track: Track | None) -> None:
    def plot(visits: Sequence[int], **look: Any) -> None:
        dates: list[Any] = [line.dates[visit] for visit in visits]
        axes.plot(dates, [height] * len(dates), **look)

    if track is None:
        plot(range(len(line.dates)), color=style.PALE, marker="|", markeredgecolor=style.INK)
        return
    look = {"color": _COLOURS[track.status], "marker": "o", "markersize": 5}
    plot(list(track.known), **look, linestyle=":", linewidth=1, markerfacecolor="white")
    plot([visit for visit, holds in track.holds.items() if holds], **look, linewidth=2)
