import numpy as np
import pandas as pd
import pytest
from support.redrawing import assert_report_restores
from support.scenes import photograph, save

import streetdiff
from streetdiff.imagery.pictures import load_rgb
from streetdiff.imagery.pixels import image_statistics


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The same six streets by day, and with a quarter of the light."""
    folder = tmp_path_factory.mktemp("corpus")
    for number in range(6):
        day = photograph(60 * number, size=(64, 48))
        dusk = 1.055 * (((day / 255 + 0.055) / 1.055) ** 2.4 / 4) ** (1 / 2.4) - 0.055
        save(folder / "Clear" / f"{number}.png", day)
        save(folder / "dusk" / f"{number}.png", (255 * dusk).clip(0).round().astype(np.uint8))
    return folder


def test_two_stops_of_planted_dusk_are_recovered(corpus, tmp_path):
    result = streetdiff.audit_conditions(corpus, out=tmp_path)
    (fit,) = result.summary["fits"]
    assert (fit["family"], fit["strength"]) == ("exposure", pytest.approx(-2, abs=0.1))
    assert fit["gap_after"] < 0.1 * fit["gap_before"]

    light = [image_statistics(load_rgb(file)).luminance for file in sorted(corpus.glob("*/*"))]
    expected = (np.mean(light[6:]) - np.mean(light[:6])) / np.std(light, ddof=1)
    assert result.tables["profiles"]["luminance"].tolist() == pytest.approx([0, expected])
    assert_report_restores(tmp_path)


def test_a_condition_that_looks_like_clear_weather_is_not_fitted(corpus, tmp_path):
    for number in range(6):
        save(tmp_path / f"{number}.png", photograph(60 * number, size=(64, 48))[:, ::-1])
    paths = [*corpus.glob("Clear/*"), *tmp_path.glob("*.png")]
    table = pd.DataFrame({"path": map(str, paths), "Reflection": ["no"] * 6 + ["yes"] * 6})
    result = streetdiff.audit_conditions(table, out=tmp_path / "out")
    assert result.tables["fits"]["outcome"].tolist() == ["no_signature"]
    assert "Reflection cannot be fitted" in result.headline


def test_photographs_with_no_labels_or_no_clear_ones_are_refused(cli, photographs, tmp_path):
    assert "no condition labels" in cli("audit", "conditions", photographs, "--out", tmp_path).err
    foggy = pd.DataFrame({"path": [str(photographs / "0.png")], "weather": "fog"})
    with pytest.raises(streetdiff.InputError, match="no weather label is a clean one"):
        streetdiff.audit_conditions(foggy, out=tmp_path)
