import json
import shutil
from unittest import mock

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from support.panels import street, write_panel
from support.pixel_detector import with_object
from support.review_page import decide, finish

import streetdiff
from streetdiff.detect.corrections import Classify, Judge, Weigh
from streetdiff.detect.detection import MaskClass
from streetdiff.runs.pairs import Decisions
from streetdiff.workflows.annotate import _AnnotatePairs

REMOVE = Classify((0, 1), MaskClass.UNCHANGED)


def report_of(root):
    return BeautifulSoup((root / "report.html").read_bytes(), "html.parser")


def data_of(root, part):
    return json.loads(report_of(root).select_one(f"[data-part={part}] script").text)


def test_the_persons_account_leads_after_finishing_and_after_a_rerun(detector, tmp_path):
    for name, pixels in (("old", street(1)), ("new", with_object(street(1)))):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    after = ["new.png"] * 3 + ["old.png", "lost.png"]
    rows = pd.DataFrame({"id": list("abcde"), "before": "old.png", "after": after})
    rows.assign(lat=52, lon=range(5)).to_csv(tmp_path / "pairs.csv", index=False)
    out = tmp_path / "out"
    streetdiff.compare(pairs=tmp_path / "pairs.csv", out=out, vlm="none")
    untouched = report_of(out).header.text.split()
    decide(out, "a", REMOVE)
    decide(out, "b", Judge("discarded"))
    detector.pairs = 0

    result = finish(out)

    finding = (
        "After review, 1 of 5 pairs changed (1 discarded, 1 could not be compared, 4 not yet "
        "accepted). The detector found change in 3."
    )
    assert (finding in result.headline, detector.pairs) == (True, 0)
    assert report_of(out).select_one(".finding").text == finding
    assert "lost.png" in report_of(out).select("section")[-1].text
    changes = pd.read_csv(out / "changes.csv").set_index("id").loc[list("abcd")]
    assert changes["verdict"].tolist() == ["changed"] * 3 + ["unchanged"]
    assert changes["reviewed_verdict"].tolist() == [
        "unchanged",
        "discarded",
        "changed",
        "unchanged",
    ]
    points = [one for one in data_of(out, "Map")["features"] if one["title"] == "object appeared"]
    assert [one["geometry"]["coordinates"] for one in points] == [[2, 52]]
    assert streetdiff.export(out, format="geojson").summary["changes"] == 1

    finished = report_of(out).text.split(), (out / "changes.csv").read_text()
    streetdiff.compare(pairs=tmp_path / "pairs.csv", out=out, vlm="none")
    assert (report_of(out).text.split(), (out / "changes.csv").read_text()) == finished

    for entry in Decisions(out).log.undoable():
        Decisions(out).log.set_undone(entry, True)
    finish(out)
    assert report_of(out).header.text.split() == untouched


def test_study_keeps_its_analysis_and_links_to_the_reviewed_one(study):
    def others():
        sections = report_of(study).select("section")
        return [one.text.split() for one in sections if not one.h2.text.startswith("What ")]

    analysis, noise = others(), report_of(study).select_one(".finding").text
    decide(study, "s0_2020-06_2022-06", REMOVE, Judge("accepted"))
    decide(study, "s4_2020-06_2022-06", Weigh(True), Judge("accepted"))
    finish(study)

    header = report_of(study).header
    assert header.select_one(".finding").text.startswith("After review, 1 of 16 pairs changed")
    assert [one.text for one in header.select("li") if "Over the visits" in one.text] == [
        "Over the visits, 1 of 1 change lasted."
    ]
    assert "found change in 2 of 16" not in header.text
    assert noise in header.text or noise.startswith("The detector")
    assert others() == analysis
    assert (study / header.a["href"]).is_file()
    summary = json.loads((study / "summary.json").read_text())
    assert [summary[n] for n in ("changed", "reviewed_changed", "lasting_changes")] == [2, 1, 1]


@pytest.mark.usefixtures("detector")
@pytest.mark.parametrize("command", ["compare", "annotate", "study"])
def test_every_pair_may_be_discarded(tmp_path, command):
    frames, out = write_panel(tmp_path / "p", 1, (2020, 2022, 2024)), tmp_path / "out"
    pairs = pd.DataFrame({"id": ["a"], "before": ["s0_2020.png"], "after": ["s0_2022.png"]})
    pairs.to_csv(table := tmp_path / "p" / "pairs.csv", index=False)
    given = {"panel": frames} if command == "study" else {"pairs": table}

    def run():
        with mock.patch.object(_AnnotatePairs, "explained", lambda _, found, *rest: (found, True)):
            return getattr(streetdiff, command)(**given, out=out, vlm="none")

    run()
    for name in (ids := pd.read_csv(out / "changes.csv")["id"]):
        decide(out, name, Judge("discarded"))
    assert finish(out).summary["discarded"] == len(ids)
    assert run().complete
    assert set(pd.read_csv(out / "changes.csv")["reviewed_verdict"]) == {"discarded"}
    assert streetdiff.export(out, format="geojson").summary["changes"] == 0


def test_finishing_replaces_no_edited_file_and_deletes_none_of_the_users(study, cli):
    decide(study, "s0_2020-06_2022-06", Weigh(True))
    finish(study)
    (mine := study / "reviewed" / "notes.txt").write_text("mine")
    Decisions(study).log.set_undone(Decisions(study).log.undoable()[0], True)
    finish(study)
    assert mine.read_text() == "mine"
    (study / "review.csv").write_text("my remarks")
    ran = cli("review", study, "--no-browser")
    assert (ran.status, "--overwrite" in ran.err) == (2, True)
    assert (study / "review.csv").read_text() == "my remarks"


def test_deleted_report_is_written_anew(study):
    (study / "report.html").unlink()
    shutil.rmtree(study / "figures")
    decide(study, "s0_2020-06_2022-06", REMOVE)
    finish(study)
    assert report_of(study).select_one(".finding").text.startswith("After review, 1 of 16")


@pytest.mark.usefixtures("detector")
def test_every_change_has_its_pictures_and_files_however_many(tmp_path):
    out = tmp_path / "out"
    streetdiff.study(write_panel(tmp_path / "p", 56, (2020, 2022)), out=out, vlm="none")
    listed = data_of(out, "List")
    changed = {row[0] for row in listed["rows"] if row[1] == "changed"}
    assert (len(listed["rows"]), len(changed)) == (56, 14)
    for change in data_of(out, "Changes"):
        files = [href for _, href in change["links"]] + [change["script"]] * (
            change["id"] in changed
        )
        assert len(files) >= 6
        assert all((out / file).is_file() for file in files)


@pytest.mark.usefixtures("detector")
def test_one_pair_shows_its_photographs_in_a_notebook():
    result = streetdiff.compare(street(1), with_object(street(1)), vlm="none")
    assert result._repr_html_().count('<img src="data:image/jpeg') == 1
