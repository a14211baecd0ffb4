"""An analysis's charts take a third of a small study's time, and few tests look at them."""

from unittest import mock

from matplotlib.figure import Figure

from streetdiff.publishing import analysis_charts

_real_figures = analysis_charts.figures


def _blank_figures(analysis):
    return {name: Figure() for name, *_ in analysis_charts._applicable(analysis)}


def left_blank():
    return mock.patch.object(analysis_charts, "figures", _blank_figures)


def put_back():
    return mock.patch.object(analysis_charts, "figures", _real_figures)
