"""The score's arithmetic, against probabilities that are worked out by hand."""

import math

import pytest
import torch

from streetdiff.detect.default.score import CONDITIONS, WAYS_TO_DIFFER, Regression, Score, surprise
from streetdiff.detect.settings import SCORE_WEIGHTS
from streetdiff.errors import InputError


def first_look(**odds):
    """The probability of a suspect for which each part gives those odds."""
    odds = dict.fromkeys(WAYS_TO_DIFFER, 1e-9) | dict.fromkeys(CONDITIONS, 1e9) | odds
    flags = {"region": torch.zeros(1), "temporary": torch.tensor([float("temporary" in odds)])}
    odds.setdefault("temporary", 1e9)
    score = Score({part: {"one": math.log(odds[part]), "bias": 0} for part in odds}, 0.5, 0.3)
    return float(score.first_look({"one": torch.ones(1), **flags}).sigmoid())


def test_any_way_to_differ_will_do_and_their_odds_add_up():
    assert first_look(felled=3) == pytest.approx(3 / 4)
    assert first_look(replaced=1, repainted=3) == pytest.approx(4 / 5)


def test_no_difference_outweighs_being_unseen_or_a_vehicle():
    assert first_look(replaced=1e9, shown=1 / 99) == pytest.approx(0.01, rel=1e-3)
    assert first_look(replaced=1e9, shown=1, lasting=1 / 9) == pytest.approx(0.05, rel=1e-3)


def test_a_temporary_thing_is_judged_by_its_own_regression_alone():
    assert first_look(temporary=1 / 3, replaced=1e9) == pytest.approx(1 / 4)


def test_finding_little_clears_a_pair_only_if_its_photographs_are_alike():
    score = Score(
        {"overlooked": {"best_likeness": -10 * math.log(9), "bias": 7 * math.log(9)}}, 1, 1
    )
    place = {"best_likeness": torch.tensor([0.7, 0.8, 2])}
    assert score.doubt(torch.tensor(0.2), place).tolist() == pytest.approx([0.6, 0.28, 0.2], 1e-3)


def test_scaling_the_weights_for_fitting_changes_no_answer():
    weights = {"width": 0.5, "constant": -2.0, "bias": 1.0}
    evidence = {"width": torch.tensor([10.0, 30, 80]), "constant": torch.ones(3)}
    regression = Regression(weights).requires_grad_(False)
    regression.standardise(evidence)
    assert regression(evidence).tolist() == pytest.approx([4, 14, 39], abs=1e-3)
    assert regression.plain() == pytest.approx(weights, abs=1e-3)


def test_one_likely_suspect_of_a_thing_is_enough_and_an_innocent_one_costs():
    def loss(*log_odds):
        innocent, fits = torch.tensor([False, False, True]), torch.tensor([[1.0, 1, 0]])
        return float(surprise(torch.tensor(log_odds), innocent, fits))

    assert loss(9.0, -9, -9) == pytest.approx(loss(9.0, 9, -9), abs=1e-3)
    assert loss(9.0, -9, 0) - loss(9.0, -9, -9) == pytest.approx(math.log(2), abs=1e-3)
    assert loss(-9.0, -9, -9) > 3


def test_a_score_is_stored_whole_and_a_cut_off_file_is_refused(tmp_path):
    shipped, file = Score.load(SCORE_WEIGHTS), tmp_path / "score.json"
    file.write_bytes(shipped.as_file())
    assert Score.load(file).as_file() == shipped.as_file()
    assert 0 < shipped.unchanged_below < shipped.changed_from < 1
    file.write_bytes(shipped.as_file()[:50])
    with pytest.raises(InputError, match="is damaged"):
        Score.load(file)
