"""`--judge`, against a scripted server. Only the tests of its finds run real networks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import pixel_detector
from support.batch_server import BatchServer
from support.chat_server import ChatServer, Raw, by_brightness
from support.registers import Route, Street, Truth

import streetdiff
from streetdiff import DetectorSettings, InputError
from streetdiff.detect.boxes import box_mask
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.judge import NOT_COMPARABLE, NOT_VISIBLE
from streetdiff.detect.search import Find, LinedUp
from streetdiff.vlm import batches

JUDGE = DetectorSettings(judge=True)
PROBES = 2
GREYS = {"kiosk": 40, "shadow": 80, "hidden": 120, "same": 160, "elsewhere": 200}
"""Each pair's street is one grey, by which the script knows it. The first three gain an object."""
FINDINGS = {"kiosk": "changed", "shadow": "unchanged", "hidden": "not_visible"}


def pair_of(call):
    return next(name for name, grey in GREYS.items() if abs(np.median(call.images[0]) - grey) < 9)


def script(call):
    if "finding" in call.keys:
        return {"evidence": "", "finding": FINDINGS[pair_of(call)], "name": "News kiosk."}
    return {"evidence": "", "comparable": pair_of(call) != "elsewhere", "changes": []}


@pytest.fixture
def compare(tmp_path):
    for name, grey in GREYS.items():
        street = np.full((96, 128, 3), grey, np.uint8)
        after = pixel_detector.with_object(street) if name in FINDINGS else street + 1
        for side, pixels in (("before", street), ("after", after)):
            Image.fromarray(pixels).save(tmp_path / f"{name}_{side}.png")
    rows = [(name, f"{name}_before.png", f"{name}_after.png") for name in GREYS]
    pd.DataFrame(rows, columns=["id", "before", "after"]).to_csv(tmp_path / "pairs.csv")
    with pixel_detector.installed():
        yield lambda vlm, **options: streetdiff.compare(
            pairs=tmp_path / "pairs.csv", out=tmp_path / "out", vlm=vlm, detector=JUDGE, **options
        )


def verdicts(result):
    return dict(zip(result.changes["id"], result.changes["verdict"], strict=True))


EXPECTED = {
    "kiosk": "changed",
    "shadow": "unchanged",
    "hidden": "cannot_tell",
    "same": "unchanged",
    "elsewhere": "cannot_tell",
}


def test_the_judge_has_the_last_word_at_the_planned_cost_and_is_asked_once(compare):
    with ChatServer(script) as server:
        plan = compare(server.settings(dry_run=True))
        assert (plan.summary["calls"], len(server.calls)) == (PROBES + 5 + 3, 0)
        result = compare(server.settings())
        assert verdicts(result) == verdicts(compare(server.settings())) == EXPECTED
        assert len(server.calls) == plan.summary["calls"]
    assert "news kiosk" in result.report.read_text()
    for crop in next(call for call in server.calls if "finding" in call.keys).images:
        assert (crop == (255, 0, 0)).all(axis=2).any(), "the spot is marked on both sides"


@pytest.mark.parametrize(
    ("key", "pair", "fault"),
    [
        ("finding", "shadow", Raw({"error": "too large"}, 413)),
        ("changes", "same", "Nothing changed."),
    ],
)
def test_a_failed_call_is_never_unchanged_and_is_made_again(compare, key, pair, fault):
    def failing(call):
        return fault if key in call.keys and pair_of(call) == pair else script(call)

    with ChatServer(failing) as server:
        result = compare(server.settings())
        assert verdicts(result) == EXPECTED | {pair: "cannot_tell"}
        assert [failure.item for failure in result.failures] == [pair]
        server.script, asked = script, len(server.calls)
        assert verdicts(compare(server.settings())) == EXPECTED
        assert len(server.calls) == asked + 1


def test_a_new_object_does_not_take_the_name_of_what_it_replaced(compare):
    with ChatServer(lambda call: script(call) | {"name": "old hut", "image": 1}) as server:
        result = compare(server.settings())
    assert verdicts(result) == EXPECTED
    assert "old hut" not in result.report.read_text()


def test_a_spent_budget_leaves_the_unjudged_pairs_for_the_next_run(compare):
    with ChatServer(script) as server:
        cut = compare(server.settings(max_calls=PROBES + 5))
        assert "--max-calls" in cut.stopped
        assert verdicts(cut) == EXPECTED | dict.fromkeys(FINDINGS, "cannot_tell")
        assert verdicts(compare(server.settings())) == EXPECTED
        assert len(server.calls) == PROBES + 5 + 3


def test_the_questions_go_in_batches_and_name_what_is_looked_for(compare, monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL_S", 0.01)
    with BatchServer(script) as server:
        assert verdicts(compare(server.settings(batch=True), look_for="kiosks")) == EXPECTED
    assert [len(batch.lines) for batch in server.batches.values()] == [5, 3]
    assert all('["kiosks"]' in call.prompt for call in server.calls[PROBES:])


def test_a_study_is_judged_at_the_planned_cost(compare, tmp_path):
    frames = pd.DataFrame(
        {"path": tmp_path / f"{name}_{side}.png", "standpoint": name, "date": day}
        for name in GREYS
        for side, day in (("before", "2019-05-01"), ("after", "2023-05-01"))
    )
    study = partial(streetdiff.study, frames, out=tmp_path / "study", detector=JUDGE, scores=False)
    with ChatServer(script) as server:
        assert study(vlm=server.settings(dry_run=True)).summary["calls"] == PROBES + 5 + 3
        changes = study(vlm=server.settings()).changes
    assert len(server.calls) == PROBES + 5 + 3
    assert dict(zip(changes["standpoint"], changes["verdict"], strict=True)) == EXPECTED


def test_a_survey_is_judged_in_a_batch_and_keeps_a_change_whose_call_failed(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL_S", 0.01)
    things = [Truth("bin", 5, 20, "o-"), Truth("bench", 5, 40, "-o")]
    survey = partial(Street(things, [Route()] * 2, tmp_path).survey, tmp_path / "out")
    judge = replace(JUDGE, names=0)
    with BatchServer(lambda call: "No idea.") as server:
        plan = survey(detector=judge, vlm=server.settings(dry_run=True))
        assert plan.summary["calls"] == PROBES + 2
        for limit in ({"max_calls": PROBES}, {}):
            unjudged = survey(detector=judge, vlm=server.settings(**limit))
            assert (len(unjudged.changes), unjudged.complete) == (2, False)
        server.script = lambda call: {"evidence": "", "finding": "unchanged", "name": ""}
        for _ in range(2):
            assert survey(detector=judge, vlm=server.settings(batch=True)).changes.empty
    assert [len(batch.lines) for batch in server.batches.values()] == [2]


def test_the_swap_audit_shows_up_a_judge_that_sees_only_what_appears(compare, tmp_path, cli):
    def one_eyed(call):
        was_there = (call.images[0] == pixel_detector.MAGENTA).all(axis=2).any()
        return script(call) | ({"finding": "unchanged"} if was_there else {})

    with ChatServer(one_eyed) as server:
        audit = partial(streetdiff.audit_swap, tmp_path / "pairs.csv", out=tmp_path / "swap")
        plan = audit(detector=JUDGE, vlm=server.settings(dry_run=True))
        result = audit(detector=JUDGE, vlm=server.settings())
    assert plan.summary["calls"] == len(server.calls) == PROBES + 2 * (5 + 3)
    (counts,) = result.summary["swap"]
    assert (counts["pairs"], counts["different"], counts["reversed"]) == (5, 2, 1)
    assert "on 2 of 5 pairs" in result.headline
    assert "on 0 of 5" in cli("audit", "swap", tmp_path / "pairs.csv", "--out", tmp_path / "a").out


def test_the_false_alarms_of_an_audit_are_the_judges(compare, tmp_path):
    def doubtful(call):
        if "changes" in call.keys:
            return {"evidence": "", "comparable": False, "changes": []}
        return by_brightness(call)

    audit = partial(
        streetdiff.audit_perturb, tmp_path, families="exposure", strongest=True, sample=1
    )
    with ChatServer(doubtful) as server:
        audit = partial(audit, out=tmp_path / "audit", detector=JUDGE, blur=False)
        plan, result = audit(vlm=server.settings(dry_run=True)), audit(vlm=server.settings())
    assert plan.summary["calls"] == len(server.calls) + len(server.probes)
    assert set(result.tables["verdicts"]["evidence"]) == {NOT_COMPARABLE}


def test_what_a_judge_cannot_honour_is_refused(compare, tmp_path):
    with pytest.raises(InputError, match="--judge overrules"):
        DetectorSettings(judge=True, false_alarm_rate=0.1)
    labelled = pd.read_csv(tmp_path / "pairs.csv").assign(changed=1)
    labelled.to_csv(tmp_path / "labelled.csv")
    with ChatServer(script) as server, pytest.raises(InputError, match="a batch of its own"):
        streetdiff.evaluate(
            tmp_path / "labelled.csv", detector=JUDGE, vlm=server.settings(batch=True)
        )


@pytest.mark.parametrize("vlm", ["none", "local"])
def test_a_judge_must_be_served(compare, vlm):
    with pytest.raises(InputError, match="--judge needs a served model"):
        compare(vlm)


NO_ENTRY = np.s_[235:275, 50:90]


def listed(name, image, *box):
    edges = dict(zip(("left", "top", "right", "bottom"), box, strict=True))
    return {"name": name, "image": image, **edges, "confidence": 80}


def test_a_find_is_outlined_only_if_the_other_photograph_shows_its_place(photo):
    """The earlier photograph is cut short of where the bakery's sign went up."""
    before, after = photo("bridge").load()[:, :560], photo("bridge_signs").load()
    finds = [listed("no entry sign", 2, 55, 420, 135, 515), listed("bakery", 2, 840, 520, 995, 580)]

    def finding(call):
        if "finding" in call.keys:
            return {"evidence": "", "finding": "unchanged", "name": ""}
        return {"evidence": "", "comparable": True, "changes": finds}

    with ChatServer(finding) as server:
        result = streetdiff.compare(before, after, vlm=server.settings(), detector=JUDGE)
    (found,) = (one for one in result.objects if one.mask_class == MaskClass.OBJECT)
    assert (found.label, found.direction, found.found_by) == ("no entry sign", "appeared", "judge")
    assert (result.mask[NO_ENTRY] == MaskClass.OBJECT).mean() > 0.7
    del finds[0]
    with ChatServer(finding) as server:
        result = streetdiff.compare(before, after, vlm=server.settings(), detector=JUDGE)
    assert (result.verdict, result.reason) == ("cannot_tell", NOT_VISIBLE)


def test_a_find_is_left_out_if_it_is_marked_already_or_a_van_hid_its_place(signs):
    detection, before, after = signs
    find = Find("after", (0.055, 0.42, 0.135, 0.515), "sign", 0.8)
    pair = LinedUp(detection, before, after, JUDGE)
    assert pair.is_shown(find)
    assert pair.added(detection, [find], "judge") == detection
    vans = (
        replace(one, mask_class=MaskClass.TRANSIENT, direction="removed")
        for one in detection.objects
    )
    hidden = replace(pair, detection=replace(detection, objects=tuple(vans)))
    behind, wide = (replace(find, box=box) for box in ((0.075, 0.44, 0.115, 0.49), (0, 0, 1, 1)))
    assert not hidden.is_shown(behind)
    assert hidden.is_shown(wide)
    assert not hidden.is_shown(replace(wide, core=box_mask(behind.box, (200, 150)).astype("f4")))
