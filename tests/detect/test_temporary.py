"""The maps of temporary things, and the suspects that they give."""

from dataclasses import replace

import numpy as np

from streetdiff.detect.default.suspects import Suspect, each_once
from streetdiff.detect.default.temporary import TEMPORARY, peaks

CRANE = [*TEMPORARY].index("crane")


def ridge(*heights):
    """Maps of one row, with those log-odds of a crane and no sign of anything else."""
    maps = np.full((len(TEMPORARY), 1, len(heights)), -20, np.float32)
    maps[CRANE] = heights
    return maps


def test_a_peak_takes_its_slopes_and_its_shoulder_is_no_second_thing():
    maps = ridge(-9, 3, 5, 4, 1, 1.5, -9, -9, 0, -9, -5)
    found = [*peaks(maps, np.ones(maps.shape[1:], bool))]
    assert [(one.group, one.log_odds) for one in found] == [("crane", 5), ("crane", 0)]
    assert [np.flatnonzero(one.region).tolist() for one in found] == [[1, 2, 3], [8]]


def test_what_the_other_photograph_does_not_show_is_no_peak():
    assert not [*peaks(ridge(-9, 5, -9), np.array([[True, False, True]]))]


def suspect(source, start, stop):
    cover = np.zeros((1, 10), np.float32)
    cover[:, start:stop] = 1
    return Suspect("after", np.zeros(4), np.zeros(4), {"after": cover}, cover, source, np.zeros(1))


def test_two_cones_in_one_region_are_two_things_and_a_sign_on_a_scaffold_is_none():
    region, cones = suspect("temporary", 0, 10), [suspect("box", 0, 4), suspect("box", 6, 10)]
    assert each_once([region, *cones]) == cones
    assert each_once([suspect("box", 2, 4), region]) == [region]


def test_a_post_is_part_of_its_sign_but_a_barrier_is_no_part_of_the_works_behind_it():
    sign, post, works, barrier = (
        replace(suspect("box", 0, 1), box=np.array(box))
        for box in (
            (0.1, 0.3, 0.2, 0.4),
            (0.14, 0.38, 0.16, 0.8),
            (0.5, 0.1, 0.9, 0.6),
            (0.6, 0.55, 0.7, 0.7),
        )
    )
    assert each_once([post, sign, works, barrier]) == [sign, works, barrier]


def test_several_parts_or_a_likelier_one_take_the_place_of_a_peak_that_they_make_up():
    peak, parts = suspect("temporary", 0, 10), [suspect("region", 0, 4), suspect("region", 6, 10)]
    assert each_once([*parts, peak]) == each_once([peak, *parts]) == parts
    most = suspect("region", 0, 8)
    assert each_once([most, peak]) == [most]
    assert each_once([peak, most]) == [peak]


def test_a_thing_is_reported_once_whether_its_part_or_its_surroundings_were_found_too():
    base, lamp, around = suspect("box", 0, 1), suspect("box", 0, 4), suspect("region", 0, 10)
    assert each_once([base, lamp]) == each_once([lamp, around]) == [lamp]
    assert each_once([base, lamp, around]) == [lamp]


def test_a_rebuilt_front_does_not_give_way_to_a_door_in_it():
    door, front = suspect("box", 0, 2), suspect("region", 0, 10)
    assert each_once([door, front]) == [door, front]
