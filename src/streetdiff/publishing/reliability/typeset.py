"""The main tables of an analysis as LaTeX and Markdown, to paste into a paper."""

import re
from dataclasses import replace

from streetdiff.publishing.page import Table
from streetdiff.publishing.reliability import effects
from streetdiff.publishing.reliability.parts import table
from streetdiff.stats.analysis import Analysis
from streetdiff.wording import spaced

NAMES = ("effect", "event_study", "contrast", "drift", "noise")

_ESTIMATE = ["estimate", "se", "ci_low", "ci_high", "p_holm"]
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "[": "{[}",  # After \\, it would start an argument. So would a star.
        "*": "{*}",
        "−": "$-$",
        "–": "--",
        "†": r"\dag{}",
    }
)


def main_tables(analysis: Analysis) -> dict[str, Table]:
    """Those of NAMES that apply."""
    noise = ["frame_pairs", "same_place", "between_place", "share"]
    found = {
        "drift": (
            analysis.drift[["dimension", *_ESTIMATE, "transitions"]],
            "Drift of control standpoints between visits."
            if analysis.panel.labelled
            else "Mean change between visits.",
        ),
        "noise": (
            analysis.noise[noise].reset_index(),
            "Mean absolute difference at one place, and between two places in a city.",
        ),
    }
    if analysis.contrast is not None:
        rows = analysis.contrast[["dimension", "method", *_ESTIMATE]]
        found["contrast"] = (
            rows.assign(method=rows["method"].map(spaced)),
            "Transitions across a change, less those of controls. Only the dated contrast takes "
            "out what the whole city did over the same dates.",
        )
    if analysis.effects:
        found["effect"] = (
            effects.results(analysis.effects).drop(columns="reason"),
            f"Effect of the intervention, with errors clustered by {analysis.effects.cluster}.",
        )
        found["event_study"] = (
            analysis.effects.event_study[["dimension", "event_year", *_ESTIMATE[:-1]]],
            "Event study, against each standpoint's mean before treatment.",
        )
    return {
        name: replace(table(analysis, rows, caption, folded=False, decimals=3), limit=len(rows))
        for name, (rows, caption) in found.items()
        if len(rows)
    }


def _lines(rows: Table) -> list[list[str]]:
    header = [spaced(name) for name in rows.rows.columns]
    return [[" ".join(cell.split()) for cell in line] for line in (header, *rows.cells)]


def latex(rows: Table) -> str:
    """A table environment, which needs the package booktabs."""
    header, *body = (
        " & ".join(c.translate(_LATEX) for c in line) + r" \\" for line in _lines(rows)
    )
    columns = "".join("r" if numeric else "l" for numeric in rows.numeric)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{rows.caption.translate(_LATEX)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )


def markdown(rows: Table) -> str:
    header, *body = ([as_markdown(cell) for cell in line] for line in _lines(rows))
    rule = ["--:" if numeric else ":--" for numeric in rows.numeric]
    lines = (f"| {' | '.join(line)} |" for line in (header, rule, *body))
    return "\n".join([as_markdown(rows.caption), "", *lines, ""])


def as_markdown(text: str) -> str:
    """Text that no renderer takes for markup."""
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)
