"""Survey folder 1.

format_1/ is a reviewed survey of two rendered drives as commit 8941abb wrote it, less its report,
pairs and stored results. Never write it again. Of its two bins 7 m apart, one is named and accepted
and one discarded. A third is merged into an accepted kiosk, whose naming was undone.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff.engine import records
from streetdiff.migrations import survey as migration
from streetdiff.runs.folder import read_record
from streetdiff.runs.review_log import ReviewLog
from streetdiff.runs.survey import Survey
from streetdiff.runs.survey_review import SurveyReview, log_of

RELEASED = Path(__file__).with_name("format_1") / "survey"


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path / "survey"))


def assert_whole(root):
    """All that the release said is said still."""
    for name in ("changes.geojson", "coverage.geojson"):
        then, now = (json.loads((one / name).read_text())["features"] for one in (RELEASED, root))
        for old, new in zip(then, now, strict=True):
            assert new["geometry"] == old["geometry"]
            assert new["properties"].items() >= old["properties"].items()
    then, now = (json.loads((one / "summary.json").read_text()) for one in (RELEASED, root))
    assert now == then
    kept = {picture.read_bytes() for picture in root.glob("store/pictures/*")}
    assert kept == {picture.read_bytes() for picture in RELEASED.glob("changes/*/*.jpg")}
    for name in pd.read_csv(RELEASED / "changes.csv")["after"]:
        assert (root / name).read_bytes() == (RELEASED / name).read_bytes()
    assert (len(log_of(root).entries()), len(log_of(root).redoable())) == (5, 1)


def test_it_opens_whole_and_its_review_can_be_redone_and_undone(stored):
    exported = pd.read_csv(streetdiff.export(stored, format="csv").path)
    assert exported["name"].tolist() == ["object", "litter bin"]
    streetdiff.report(stored)
    assert_whole(stored)
    review = SurveyReview(stored, read_record(stored, Survey))
    review.redo()
    assert review.changed[0].label == "news stand"
    for _ in range(6):
        review.undo()
    assert [thing.review for thing in review.changed] == ["unreviewed"] * 4


def test_the_sharp_overlays_of_its_pairs_are_not_left_among_what_is_sent_on(stored):
    (overlay := stored / "pairs" / "0001" / "overlay.png").parent.mkdir(parents=True)
    overlay.write_bytes(b"sharp")
    streetdiff.report(stored)
    assert [path.parts[-4] for path in stored.rglob("overlay.png")] == ["replaced"]


def test_its_files_are_restored_once_it_has_been_opened(stored):
    streetdiff.report(stored)
    # The frames were never drawn files.
    assert_report_restores(stored, keep=["frames/"])


@pytest.mark.parametrize(
    ("owner", "step"), [(migration, "write_bytes"), (ReviewLog, "take_over"), (records, "save")]
)
@pytest.mark.parametrize("finished", [False, True])
def test_an_interrupted_migration_loses_nothing(stored, monkeypatch, owner, step, finished):
    original = getattr(owner, step)

    def interrupted(*arguments):
        if finished:
            original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, interrupted)
        with pytest.raises(KeyboardInterrupt):
            streetdiff.report(stored)
    streetdiff.report(stored)
    assert_whole(stored)


def test_a_damaged_review_is_named_and_not_passed_over(stored):
    (stored / "store" / "survey_decisions.json").write_text('{"made": [')
    with pytest.raises(streetdiff.InputError, match=r"survey_decisions\.json is damaged"):
        streetdiff.report(stored)
