import numpy as np
import pandas as pd
import pytest

from streetdiff.stats.accuracy import against_labels, wilson


def scored(counts):
    """From the true positives, false positives, true negatives and false negatives."""
    verdicts = np.repeat(["changed", "changed", "unchanged", "unchanged"], counts)
    labels = np.repeat([1, 0, 0, 1], counts)
    return against_labels(pd.DataFrame({"verdict": verdicts, "changed": labels}))


@pytest.mark.parametrize(("hits", "interval"), [(18, (0.3071, 0.6017)), (3, (0.0258, 0.1986))])
def test_wilson_intervals_of_the_papers_forty_panoramas(hits, interval):
    assert wilson(hits, 40) == pytest.approx(interval, abs=5e-5)


@pytest.mark.parametrize(
    ("counts", "printed"),
    [
        ((24, 144, 4, 0), (0.977, 0.143, 1.000, 0.027)),
        ((23, 125, 23, 1), (0.860, 0.155, 0.958, 0.155)),
        ((22, 110, 38, 2), (0.767, 0.167, 0.917, 0.257)),
    ],
)
def test_table_1_of_the_reliability_paper(counts, printed):
    row = scored(counts)
    found = [row[name] for name in ("report_rate", "precision", "recall", "specificity")]
    assert found == pytest.approx(printed, abs=5e-4)


def test_nothing_to_count_is_no_rate():
    assert scored((0, 0, 5, 0))["precision"] is None
    assert wilson(0, 0) == pytest.approx((0, 1))
