import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.chat_server import SIGHT_PROBES, ratings
from support.redrawing import assert_report_restores
from support.scenes import photograph, save

import streetdiff
from streetdiff.imagery.effects import Regions


def rates_light(call):
    """Both models take light for safety and ignore wealth. Only one finds it boring."""
    light = round(call.images[0].mean() / 25.5, 2)
    boring = light if call.body["model"] == "first" else 10 - light
    return ratings(call, {"safe": light, "boring": boring, "wealthy": 5}.get)


@pytest.fixture
def audit(photographs, three_questions, tmp_path):
    return [
        *("audit", "perturb", photographs, "--out", tmp_path / "out"),
        *("--instrument", three_questions, "--json"),
    ]


def test_a_planted_response_is_found_in_its_cells_and_no_others(serve, cli, audit, tmp_path):
    ran = cli(*audit, *serve(rates_light).options, "--families", "exposure,yaw,resolution")
    cells = pd.DataFrame(ran.json["response"]).set_index(["family", "dimension"])
    assert cells.loc["exposure", "counts"].to_dict() == {
        "safe": True,
        "boring": True,
        "wealthy": False,
    }
    assert not cells.loc["yaw", "counts"].any()
    assert cells.loc[("exposure", "safe"), "level"] == 1.5
    tables = tmp_path / "out" / "tables"
    doses = pd.read_csv(tables / "dose_response.csv").query("dimension == 'safe'")
    curve = doses.query("family == 'exposure'")["shift"]
    assert curve.is_monotonic_increasing
    assert np.sign(curve).tolist() == [-1, -1, 1, 1]
    assert len(pd.read_csv(tables / "skipped.csv")) == 6 * 6


def test_a_planted_sign_reversal_between_two_models_is_found(serve, cli, audit, tmp_path):
    server = serve(rates_light)
    models = ("--vlm", "first", "--vlm", "second", "--vlm-url", server.url)
    options = (*audit, "--families", "glare,reflection", "--strongest")
    planned = cli(*options, *models, "--dry-run").json["calls"]
    assert not server.calls
    result = cli(*options, *models).json
    assert planned == result["vlm_calls"] == 2 * (SIGHT_PROBES + 6 * (4 + 2))
    agreement = {row.pop("dimension"): row for row in result["agreement"]}
    assert agreement["safe"] == {"same_sign": True, "reversal": False}
    assert agreement["boring"] == {"same_sign": False, "reversal": True}
    assert agreement["wealthy"] == {"same_sign": False, "reversal": False}
    assert "lowers: boring" in result["finding"]

    assert cli(*options, *models[2:]).status == 2
    assert cli(*options, *models[2:], "--overwrite").json["vlm_calls"] == 0
    assert not (tmp_path / "out" / "tables" / "agreement.csv").exists()
    assert_report_restores(tmp_path / "out")


def test_a_budget_spent_part_way_still_reports_what_was_scored(serve, cli, audit):
    ran = cli(
        *audit, *serve().options, "--families", "contrast", "--max-calls", SIGHT_PROBES + 6 * 4 + 5
    )
    assert ran.status == 1
    assert {row["counts"] for row in ran.json["response"]} == {None}


def test_the_detector_is_an_instrument_too(cli, tmp_path):
    shutil.copy(Path(streetdiff.__file__).parent / "workflows/demo_panel/lane.jpg", tmp_path)
    options = ("--out", tmp_path / "out", "--vlm", "none", "--families", "jpeg", "--strongest")
    assert cli("audit", "perturb", tmp_path, *options, "--dry-run").out.endswith("1 pair.\n")
    (row,) = cli("audit", "perturb", tmp_path, *options, "--json").json["false_alarms"]
    assert (row["family"], row["pairs"], row["cannot_tell"] + row["false_alarms"]) == ("jpeg", 1, 0)


def test_perturb_writes_every_level_that_applies_and_reports_the_others(cli, tmp_path):
    image, out = save(tmp_path / "street.jpg", photograph(0, size=(160, 120))), tmp_path / "out"
    result = cli("perturb", image, "--out", out, "--source-fov", 65, "--json").json
    skipped = {(row["family"], row["level"]): row["reason"] for row in result["skipped"]}
    assert skipped["field_of_view", 75] == "the source spans only 65°"
    assert {family for family, _ in skipped} - {"foliage"} == {"field_of_view", "resolution"}
    assert len(list(out.glob("*/*.png"))) == 57 - len(skipped)
    darker = streetdiff.perturb(image, families=["exposure"]).pictures["exposure", -1.5]
    assert np.array_equal(Image.open(out / "exposure" / "-1.5.png"), darker.load())

    assert cli("perturb", out / "jpeg" / "25.png", "--out", out, "--families", "jpeg").status == 2
    fewer = ("perturb", image, "--out", out, "--families", "Motion blur")
    assert (cli(*fewer).status, cli(*fewer, "--overwrite").status) == (2, 0)
    assert sorted(path.name for path in out.glob("*/*.png")) == ["11.png", "21.png", "5.png"]
    image.unlink()
    assert_report_restores(out)


def test_a_callers_own_masks_are_used():
    nowhere = np.zeros((2, 2), bool)
    regions = Regions.of(sky=nowhere, ground=~nowhere, plants=nowhere)
    result = streetdiff.perturb(photograph(0), families="foliage,rain", regions=regions)
    assert set(result.levels["reason"].dropna()) == {"the source shows no plants"}
    assert list(result.pictures) == [("rain", 0.3), ("rain", 0.6), ("rain", 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--families", "snow"], "snow is not one of scattering"),
        (["--families", "resolution"], "No level applies"),
        (["--sample", "0"], "--sample must be 1 or more"),
        (["--vlm", "scripted"], "names scripted twice"),
    ],
)
def test_unusable_options_are_refused_before_any_call(serve, cli, audit, options, message):
    server = serve()
    ran = cli(*audit, *server.options, *options)
    assert (ran.status, server.calls) == (2, [])
    assert message in ran.err
