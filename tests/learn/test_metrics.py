import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import f1_score, jaccard_score, precision_score, recall_score

from streetdiff.learn.metrics import class_scores, summarise, tally

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12)

CHANGE = (1, 2, 4)
MASKS = arrays(np.uint8, (4, 6), elements=st.integers(0, 4))
PAIRS = st.lists(st.tuples(MASKS, MASKS), min_size=1, max_size=4)
ORACLES = {
    "precision": precision_score,
    "recall": recall_score,
    "f1": f1_score,
    "iou": jaccard_score,
}


def strip(length):
    return np.uint8([np.arange(100) < length])


def summary_of(pairs):
    return summarise([tally(truth, predicted, CHANGE) for truth, predicted in pairs])


def test_the_interval_matches_the_normal_one_for_many_pairs():
    lengths = np.random.default_rng(1).integers(10, 100, 200)
    recall = summary_of([(strip(100), strip(n)) for n in lengths])["rules"]["per_image"]["recall"]
    margin = 1.96 * lengths.std() / 100 / np.sqrt(200)
    assert recall["ci_high"] - recall["estimate"] == pytest.approx(margin, rel=0.15)
    assert recall["estimate"] - recall["ci_low"] == pytest.approx(margin, rel=0.15)


def test_the_three_rules_differ_as_worked_by_hand():
    # Precision and recall are 1 and 0.2 in the first pair, and 0.2 and 1 in the second.
    summary = summary_of([(strip(50), strip(10)), (strip(4), strip(20))])
    assert summary["f1"] == pytest.approx(1 / 3)
    assert summary["f1_of_means"] == pytest.approx(0.6)
    assert summary["f1_pooled"] == pytest.approx(2 * 14 / (54 + 30))


def test_an_unchanged_pair_gives_false_alarms_and_no_f1_of_its_own():
    summary = summary_of([(strip(50), strip(50)), (strip(0), strip(0)), (strip(0), strip(10))])
    assert summary["f1"] == 1
    assert summary["f1_unchanged_as_zero"] == pytest.approx(1 / 3)
    assert summary["precision_pooled"] == pytest.approx(50 / 60)
    assert summary["false_alarms"]["pixel_share"] == pytest.approx(0.05)
    assert summary["false_alarms"]["pair_rate"] == 0.5


def test_cannot_tell_marks_nothing_and_is_counted():
    summary = summarise([tally(strip(50), strip(50), CHANGE, "cannot_tell")])
    assert (summary["f1"], summary["cannot_tell_rate"]) == (0, 1)


def test_objects_count_when_half_covered_and_specks_do_not():
    truth, predicted = np.zeros((2, 100, 100), np.uint8)
    truth[:10, :10] = truth[:10, 30:40] = truth[:10, 60:70] = 1
    predicted[:6, :10] = predicted[:4, 30:40] = predicted[50:60, :10] = predicted[90, 90] = 1
    objects = summary_of([(truth, predicted)])["objects"]
    assert objects == {"labelled": 3, "marked": 3, "precision": 2 / 3, "recall": 1 / 3}


@seeded
@given(pairs=PAIRS)
def test_pooled_and_per_image_scores_agree_with_scikit_learn(pairs):
    flat = [(np.isin(a, CHANGE).ravel(), np.isin(b, CHANGE).ravel()) for a, b in pairs]
    changed = [pair for pair in flat if pair[0].any()]
    assume(changed)
    summary = summary_of(pairs)
    for measure, oracle in ORACLES.items():
        each = [oracle(*pair, zero_division=0) for pair in changed]
        assert summary[measure] == pytest.approx(np.mean(each))
        assert summary[f"{measure}_pooled"] == pytest.approx(
            oracle(*np.hstack(flat), zero_division=0)
        )


@seeded
@given(MASKS, MASKS)
def test_class_scores_agree_with_scikit_learn(truth, predicted):
    assume(truth.max() > 1)
    expected = f1_score(truth.ravel(), predicted.ravel(), average=None)
    assert class_scores([tally(truth, predicted, CHANGE)])["f1"].tolist() == pytest.approx(expected)


@seeded
@given(MASKS, MASKS)
def test_swapping_truth_and_prediction_swaps_precision_and_recall(truth, predicted):
    one, other = tally(truth, predicted, CHANGE), tally(predicted, truth, CHANGE)
    assume(one.has_change and other.has_change)
    assert one.scores["precision"] == other.scores["recall"]
    assert one.scores["iou"] <= one.scores["f1"] == other.scores["f1"]
    assert one.objects_found == other.objects_right


@seeded
@given(pairs=PAIRS)
def test_order_mirroring_and_enlarging_change_no_score(pairs):
    block = np.ones((2, 3), np.uint8)
    moved = [tuple(np.kron(mask[:, ::-1], block) for mask in pair) for pair in reversed(pairs)]
    first, second = summary_of(pairs), summary_of(moved)
    for key in ("f1", "iou", "f1_of_means", "f1_pooled"):
        assert first[key] == pytest.approx(second[key], nan_ok=True)
