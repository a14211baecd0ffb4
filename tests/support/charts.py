"""Charts take a third of a small study's time, and few tests look at them."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

from matplotlib.figure import Figure

from streetdiff.publishing import analysis_charts, pairs

_real_figures, _real_savefig = analysis_charts.figures, Figure.savefig


def _blank_figures(analysis):
    return {name: Figure() for name, *_ in analysis_charts._applicable(analysis)}


def _nothing(*_, **__):
    pass


@contextmanager
def _drawn_by(figures, savefig):
    with (
        mock.patch.object(analysis_charts, "figures", figures),
        mock.patch.object(Figure, "savefig", savefig),
        # It is drawn once for a process, and must not outlast the way in which it was drawn.
        mock.patch.object(pairs, "_legend", cache(pairs._legend.__wrapped__)),
    ):
        yield


def left_blank():
    """Each chart's file is there, and empty."""
    return _drawn_by(_blank_figures, _nothing)


def put_back():
    return _drawn_by(_real_figures, _real_savefig)
