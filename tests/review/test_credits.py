import json

import pandas as pd
import pytest
from support.panels import street
from support.scenes import save

import streetdiff

OPEN = {"credit": ["=Ana, Mapillary", "Bo, Panoramax"], "licence": ["CC-BY-SA-4.0", "etalab-2.0"]}


@pytest.mark.usefixtures("detector")
def test_exports_carry_each_photographs_credit_and_licence(tmp_path, caplog):
    paths = [save(tmp_path / f"images/{n}.jpg", street(0), quality=90 + n) for n in range(2)]
    frames = pd.DataFrame({"path": paths, "date": ["2019-06", "2021-06"], "standpoint": "s"} | OPEN)
    frames.to_csv(tmp_path / "frames.csv")
    streetdiff.study(tmp_path / "frames.csv", out=tmp_path / "study", vlm="none")

    coco = json.loads(streetdiff.export(tmp_path / "study", format="coco").path.read_text())
    licences = {licence["id"]: licence for licence in coco["licenses"]}
    assert [image["credit"] for image in coco["images"]] == OPEN["credit"]
    assert [licences[image["license"]]["name"] for image in coco["images"]] == OPEN["licence"]
    assert licences[1]["url"] == "https://creativecommons.org/licenses/by-sa/4.0/"

    table = streetdiff.export(tmp_path / "study", format="dataset", unreviewed=True).path
    row = pd.read_csv(table).iloc[0]
    assert (row["before_credit"], row["after_licence"]) == ("'=Ana, Mapillary", "etalab-2.0")
    assert pd.read_csv(table.with_name("credits.csv"))["licence"].tolist() == OPEN["licence"]
    assert "lacks the credit" not in caplog.text
