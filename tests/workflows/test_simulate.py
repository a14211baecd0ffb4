import pandas as pd

import streetdiff


def test_the_default_is_the_papers_panel_and_is_labelled_synthetic(cli, tmp_path):
    assert cli("simulate", "--out", tmp_path / "s.csv").status == 0
    scores = pd.read_csv(tmp_path / "s.csv")
    changed = scores.groupby(["city", "standpoint"])["change_point"].any().groupby("city")
    assert changed.sum().tolist() == [19, 104, 24, 23, 23]
    assert changed.size().tolist() == [221, 158, 84, 83, 82]
    assert set(scores["instrument"]) == {"synthetic"}
    assert scores["safe"].equals(streetdiff.simulate().scores["safe"])
    assert not scores["safe"].equals(streetdiff.simulate(seed=1).scores["safe"])


def test_only_a_synthetic_table_is_replaced(cli, tmp_path):
    real = tmp_path / "real.csv"
    real.write_text("standpoint,date,safe\na,2010-01,4\n")
    assert cli("simulate", "--out", real).status == 2
    assert real.read_text().endswith("a,2010-01,4\n")
    for _ in range(2):
        assert cli("simulate", "--out", tmp_path / "s.parquet", "--controls", 5).status == 0
