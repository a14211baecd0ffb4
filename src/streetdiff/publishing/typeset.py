"""Tables and text as LaTeX and Markdown, to paste into a paper."""

import re

import pandas as pd

from streetdiff.engine.writer import Writer
from streetdiff.publishing.page import Cells
from streetdiff.wording import spaced

METHODS = "methods.md"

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


def _lines(cells: Cells) -> list[list[str]]:
    header = [spaced(name) for name in cells.columns]
    return [[" ".join(cell.split()) for cell in line] for line in (header, *cells.rows)]


def latex(rows: pd.DataFrame, caption: str, decimals: int) -> str:
    """A table environment, which needs the package booktabs."""
    cells = Cells.of(rows, decimals)
    header, *body = (
        " & ".join(c.translate(_LATEX) for c in line) + r" \\" for line in _lines(cells)
    )
    columns = "".join("r" if numeric else "l" for numeric in cells.numeric)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{caption.translate(_LATEX)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )


def markdown(rows: pd.DataFrame, caption: str, decimals: int) -> str:
    cells = Cells.of(rows, decimals)
    header, *body = ([as_markdown(cell) for cell in line] for line in _lines(cells))
    rule = ["--:" if numeric else ":--" for numeric in cells.numeric]
    lines = (f"| {' | '.join(line)} |" for line in (header, rule, *body))
    return "\n".join([as_markdown(caption), "", *lines, ""])


def as_markdown(text: str) -> str:
    """Text that no renderer takes for markup."""
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)


def write_methods(files: Writer, paragraph: str) -> None:
    files.write(files.root / METHODS, as_markdown(paragraph) + "\n")
