import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import httpx
import pandas as pd
import pytest
from support.pages import words_of
from support.panels import write_panel
from support.pixel_detector import installed
from support.review_page import answer_sample, decide, press, visit
from support.scores import unrendered

import streetdiff
from streetdiff import InputError
from streetdiff.detect.corrections import Judge
from streetdiff.reviewer.server import serving
from streetdiff.runs.pairs import PairResults
from streetdiff.runs.sample import Sample

YEARS = (2020, 2022)


def truth(pair):
    """The detector calls s0, s4 and s8 changed. It is wrong about s4, and misses s1."""
    return "changed" if pair.split("_")[0] in ("s0", "s1", "s8") else "unchanged"


def review(run, sample, most=None):
    with mock.patch("webbrowser.open", lambda url: answer_sample(url, truth, most)):
        return streetdiff.review(run, sample=sample)


def table_of(run):
    return Sample(PairResults(run)).table().set_index("id")


@pytest.fixture(scope="module")
def _unscored(tmp_path_factory):
    home = tmp_path_factory.mktemp("unscored")
    frames = write_panel(home / "photos", standpoints=12, years=YEARS)
    with installed():
        streetdiff.study(frames, out=home / "run", vlm="none", by="district", blur=False)
    return home


@pytest.fixture
def run(_unscored, tmp_path):
    return shutil.copytree(_unscored, tmp_path / "home") / "run"


def test_a_study_with_no_scores_has_raw_shares_by_group_and_its_methods(run):
    rates = pd.read_csv(run / "tables/rates.csv").set_index("group")
    assert rates["raw_share"].to_dict() == {"all": 0.25, "east": 0.5, "west": 0}
    assert rates["estimate"].isna().all()
    assert "review DIR --sample" in words_of(run)
    methods = (run / "methods.md").read_text()
    assert "From 24 photographs we made 12 pairs" in methods
    assert "not corrected for its errors" in methods


@unrendered
def test_a_review_can_stop_and_go_on_and_ends_at_the_truth(run, tmp_path):
    first = review(run, 8, most=4).pairs
    sample = pd.read_csv(run / "tables/sample.csv")
    assert len(first) == 4
    assert sample["inclusion_prob"].sum() == pytest.approx(4)
    chances = sample.groupby("verdict")["inclusion_prob"].min()
    assert chances["changed"] > chances["unchanged"] > 0

    whole = review(run, 100)
    assert set(first["id"]) < set(whole.pairs["id"])
    assert "25.0% really changed" in words_of(run)
    found = streetdiff.rates(run, out=tmp_path / "rates")
    assert found.rates["estimate"].tolist() == pytest.approx([3 / 12, 2 / 6, 1 / 6], abs=1e-6)
    errors = found.tables["detector_errors"]["estimate"].tolist()
    assert errors == pytest.approx([2 / 3, 2 / 3, 1 / 9], abs=1e-6)
    with pytest.raises(InputError, match=r"no such column, only: .*district"):
        streetdiff.rates(run, out=tmp_path / "other", by="ward")


def test_the_page_is_blind_takes_one_key_a_pair_and_shows_the_margin_narrowing(run, page):
    with serving(run, sample=12) as (url, _):
        sent = [
            httpx.get(f"{url}{path}").text for path in ("queue", *(f"pairs/{n}" for n in range(12)))
        ]
        assert not re.search("verdict|confidence|changed|paths|alignment", " ".join(sent))
        skipping = httpx.post(f"{url}pairs/1/decide", json={"said": "changed"})
        assert "earlier pairs first" in skipping.json()["error"]
        visit(page, url)
        margins = []
        for keys in ("y", "n3nnnnn"):
            for key in keys:
                press(page, key)
            margins.append(float(page.inner_text("#precision output").split()[1]))
        press(page, "c")
        press(page, "y")
        press(page, "z")
    assert margins[0] > 2 * margins[1] > 0
    table = table_of(run)
    assert table["reviewed"].value_counts().to_dict() == {
        "unchanged": 6,
        "changed": 2,
        "cannot_tell": 1,
    }
    assert table["reviewed_kind"].dropna().tolist() == ["works"]


@unrendered
def test_an_accepted_pair_is_known_and_pairs_added_later_wait_for_their_own_draw(run, detector):
    decide(run, "s0_2020-06_2022-06", Judge("accepted"))
    review(run, 6)
    before = table_of(run)
    assert before.loc["s0_2020-06_2022-06", ["reviewed", "inclusion_prob"]].tolist() == [
        "changed",
        1,
    ]
    assert before["reviewed"].count() == 7

    frames = write_panel(run.parent / "photos", standpoints=18, years=YEARS)
    grown = streetdiff.study(frames, out=run, vlm="none", by="district", blur=False)
    after = table_of(run)
    columns = ["reviewed", "inclusion_prob"]
    assert after.loc[before.index, columns].equals(before[columns])
    assert grown.summary["rates"]["estimate"] is None
    assert "6 pairs had no chance" in words_of(run)
    assert review(run, 9).summary["estimate"] is not None


@unrendered
def test_accepting_what_the_sample_showed_leaves_its_share_until_a_verdict_is_all_known(run):
    review(run, 4)
    before = table_of(run)
    quiet = before.query("verdict == 'unchanged'")
    for pair in quiet.dropna(subset="reviewed").index:
        decide(run, pair, Judge("accepted"))
    assert table_of(run).equals(before)
    for pair in quiet.index:
        decide(run, pair, Judge("accepted"))
    known = table_of(run).loc[quiet.index]
    assert known["reviewed"].notna().all()
    assert (known["inclusion_prob"] == 1).all()


@unrendered
def test_a_release_gives_every_table_again_by_its_own_commands(study, tmp_path, cli, monkeypatch):
    review(study, 6)
    release = streetdiff.export(study, format="release", out=tmp_path / "release").path
    monkeypatch.chdir(release.parent)
    for command in re.findall("^streetdiff (.*)", release.read_text(), re.M):
        assert cli(*shlex.split(command)).status == 0
    made = {path.name: path.read_bytes() for path in (tmp_path / "regenerated").rglob("*.csv")}
    assert made == {path.name: path.read_bytes() for path in Path("tables").glob("*.csv")}
    assert made == {name: (study / "tables" / name).read_bytes() for name in made}
    assert {"rates.csv", "drift.csv"} <= made.keys()
    assert Path("methods.md").read_bytes() == (study / "methods.md").read_bytes()
    assert json.loads(Path("manifest.json").read_text())["libraries"]["pandas"] == pd.__version__


@unrendered
def test_the_changes_that_were_detected_or_reviewed_can_be_the_events(study, tmp_path):
    with pytest.raises(InputError, match="no standpoint"):
        streetdiff.analyze(study, out=tmp_path / "out", events="reviewed")
    decide(study, "s4_2020-06_2022-06", Judge("accepted"))
    confirmed = Sample(PairResults(study)).change_points(detected=False).set_index("id")
    assert confirmed["change_point"]["s4_2020-06_2022-06"]
    assert pd.isna(confirmed["change_point"]["s0_2020-06_2022-06"])
    streetdiff.analyze(study, out=tmp_path / "out", events="detected", dimensions=["safe"])
    rows = pd.read_parquet(tmp_path / "out/tables/scores.parquet").dropna(subset="treated_since")
    treated = set(zip(rows["standpoint"], rows["treated_since"].dt.year, strict=True))
    assert treated == {("s0", 2022), ("s4", 2022)}
