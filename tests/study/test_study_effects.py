import shutil
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import shapely
from support.panels import write_panel

import streetdiff


def test_a_study_estimates_an_effect_with_its_own_columns(cli, tmp_path, out, server):
    panel = write_panel(tmp_path / "panel", standpoints=8)
    frames = pd.read_csv(panel)
    frames.assign(cloud=frames.index**2 % 7).sample(frac=1).to_csv(panel, index=False)
    stops = shapely.points([(13, 52 + place / 1000) for place in range(4)])
    about = {"opened": ["2019-03", "2021-03"] * 2, "route": list("abcd")}
    geopandas.GeoDataFrame(about, geometry=stops, crs=4326).to_file(tmp_path / "stops.gpkg")
    study = ["study", panel, "--out", out, "--no-masks", "--json", *server.options]
    study += ["--treated", tmp_path / "stops.gpkg", "--since", "opened", "--buffer", 20]

    assert "--cluster ward" in cli(*study, "--cluster", "ward").err
    assert not server.calls
    ran = cli(*study, "--cluster", "route", "--covariate", "cloud")
    assert ran.json["effect"]["treated_frames"] == 2 * 2 + 2 * 1
    assert "too few clusters (4 treated)" in ran.json["finding"]
    scores = pd.read_parquet(out / "tables/scores.parquet")
    assert scores["cloud"].tolist() == (frames.index**2 % 7).tolist()
    assert streetdiff.analyze(out, out=tmp_path / "again").summary["effect"] == ran.json["effect"]


def test_shares_are_dimensions_that_need_no_vlm(tmp_path, out):
    demo = Path(streetdiff.__file__).parent / "workflows" / "demo_panel"
    frames = pd.read_csv(shutil.copytree(demo, tmp_path / "panel") / "frames.csv")
    frames.query("standpoint == 'staged-light'").to_csv(tmp_path / "panel/one.csv", index=False)
    result = streetdiff.study(
        tmp_path / "panel/one.csv", out=out, vlm="none", masks=False, shares=True
    )
    shares = result.scores[["green_share", "sky_share", "building_share"]]
    assert shares.sum(axis=1).between(50, 100).all()
    assert (shares.idxmax(axis=1) == "building_share").all()
    assert result.summary["same_place"] == pytest.approx(shares.diff().abs().mean(axis=None))
