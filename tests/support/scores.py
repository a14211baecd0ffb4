"""Small scores tables, written as text."""

import io
from unittest import mock

import pandas as pd

from streetdiff.panel.scores import read_scores
from streetdiff.panel.transitions import build_panel
from streetdiff.publishing.analysis import Findings
from streetdiff.publishing.page import macro_text


def _nothing(*_, **__):
    pass


unrendered = mock.patch("matplotlib.figure.Figure.savefig", _nothing)
"""For a test that looks at no figure. Laying them out is most of an analysis's time."""


def table(text):
    """Rows separated by spaces or new lines."""
    return pd.read_csv(io.StringIO("\n".join(text.split())), dtype="str")


def panel_of(scores, **options):
    return build_panel(read_scores(table(scores) if isinstance(scores, str) else scores, **options))


def said(record, what="finding"):
    """An analysis's `finding`, `findings`, `cautions` or `methods`, with no file drawn."""
    return macro_text("analysis_words.html", what, Findings(record))
