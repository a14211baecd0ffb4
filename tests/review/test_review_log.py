from dataclasses import dataclass

from streetdiff.runs.review_log import ReviewLog


@dataclass(frozen=True)
class Answer:
    verdict: str


def test_each_topic_has_its_own_decisions_and_its_own_redo(tmp_path):
    answers, chances = ReviewLog(tmp_path, "blind", Answer), ReviewLog(tmp_path, "sample", dict)
    answers.add("a", "seen", Answer("changed"))
    answers.add("b", "seen", Answer("cannot_tell"))
    answers.set_undone(answers.undoable()[0], True)
    chances.add("first", "", {"a": 0.25})

    reopened = ReviewLog(tmp_path, "blind", Answer)
    assert [entry.decision for entry in reopened.entries()] == [Answer("changed")]
    assert [entry.subject for entry in reopened.redoable()] == ["b"]
    assert chances.about("first")[0].decision == {"a": 0.25}
    reopened.add("c", "seen", Answer("unchanged"))
    assert reopened.redoable() == []


def test_taking_over_twice_repeats_no_decision(tmp_path):
    log = ReviewLog(tmp_path, "blind", Answer)
    for _ in range(2):
        log.take_over([("a", "", Answer("changed"), 0, None), ("b", "", Answer("x"), 1, None)])
    assert (len(log.entries()), len(log.redoable())) == (1, 1)
