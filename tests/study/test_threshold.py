"""The stand-in scores a pair by the fourth root of the share that is magenta in one photograph."""

import numpy as np
import pandas as pd
import pytest
from support.labelled import write_image
from support.panels import street, write_panel
from support.pixel_detector import with_object

import streetdiff
from streetdiff import DetectorSettings, InputError
from streetdiff.runs.folder import read_manifest
from streetdiff.runs.study import verdict_rates
from streetdiff.stats.accuracy import alarm_rates, conformal_threshold

pytestmark = pytest.mark.usefixtures("detector")


def specks(folder, sides, changed):
    """A pair for each side, in which a square of that side appears."""
    rows = []
    for number, side in enumerate(sides):
        name, old = f"{changed}-{number}", street(number)
        new = with_object(old, (0, 0, side, side))
        paths = (str(write_image(folder / f"{name}{n}.png", p)) for n, p in enumerate((old, new)))
        rows.append((name, *paths, changed))
    return pd.DataFrame(rows, columns=["id", "before", "after", "changed"])


def test_the_threshold_keeps_its_rate_on_new_scores():
    draws = np.random.default_rng(0).random((20_000, 20))
    alarms = [last > conformal_threshold(others, 0.1) for *others, last in draws]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.007)


def test_specks_stop_raising_alarms_and_the_rate_is_from_other_pairs(cli, tmp_path, out):
    noise, real = specks(tmp_path, [4, 5] * 6, changed=0), specks(tmp_path, [30], changed=1)
    pd.concat([noise, real]).to_csv(table := tmp_path / "pairs.csv", index=False)
    command = ("compare", "--pairs", table, "--out", out, "--vlm", "none", "--json")
    assert cli(*command).json["changed"] == 13
    found = cli(*command, "--false-alarm-rate", 0.2).json
    assert found["changed"] == 1
    calibration = found["calibration"]
    assert calibration["threshold"] == pytest.approx((25 / (96 * 64)) ** 0.25, abs=1e-4)
    assert (calibration["setting_pairs"], calibration["held_out"]["pairs"]) == (6, 6)
    assert calibration["held_out"]["ci_high"] == pytest.approx(0.39, abs=0.01)
    assert cli(*command, "--alarm-threshold", calibration["threshold"]).json["changed"] == 1


def test_a_study_sets_it_from_its_controls_or_says_how_many_it_needs(tmp_path, out, server):
    panel = write_panel(tmp_path / "panel", 4)
    strict, lenient = (DetectorSettings(false_alarm_rate=rate) for rate in (0.05, 0.25))
    with pytest.raises(InputError, match=r"needs 38 .* There are 6\."):
        streetdiff.study(panel, out=out, detector=strict, vlm=server.settings())
    assert server.calls == []
    result = streetdiff.study(panel, out=out, detector=lenient, vlm="none")
    assert "called changed 0 of 3 pairs" in result.headline


@pytest.mark.parametrize(
    ("flags", "trees"), [((), True), (("--trees",), True), (("--no-trees",), False)]
)
def test_trees_count_unless_they_are_turned_off(cli, tmp_path, out, flags, trees):
    row = specks(tmp_path, [4], changed=0).iloc[0]
    assert cli("compare", row.before, row.after, "--out", out, "--vlm", "none", *flags).status == 0
    assert read_manifest(out)["detector"].get("trees", True) is trees


def test_a_false_alarm_rate_counts_the_pairs_that_cannot_tell():
    said = ["changed"] * 2 + ["unchanged"] * 3 + ["cannot_tell"] * 5
    pairs = pd.DataFrame({"verdict": said, "role": "control"})
    for table in (verdict_rates(pairs), alarm_rates(pairs, ["role"])):
        assert table[["rate", "cannot_tell_share"]].to_numpy().tolist() == [[0.2, 0.5]]
