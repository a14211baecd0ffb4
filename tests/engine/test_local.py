import itertools
import time
from dataclasses import dataclass, field

import pytest

from streetdiff.engine.files import whole_file
from streetdiff.engine.running import run_locally
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError, RunStoppedError


@dataclass(frozen=True)
class Square:
    number: int
    blob: bytes


@dataclass
class Squaring(Stage):
    threads: int = 1
    stop_at: int | None = None
    calls: list = field(default_factory=list)
    title = "Squaring"
    value_type = Square

    def key(self, item):
        return content_key("square", item)

    def __call__(self, item):
        if item == self.stop_at:
            raise RunStoppedError("spent")
        time.sleep(0.005)
        self.calls.append(item)
        if item < 0:
            raise ItemError(f"{item} is negative")
        return Square(item**2, b"\xff\x00")


@pytest.fixture(params=[1, 4])
def threads(request):
    return request.param


def test_a_second_run_reads_every_value_from_the_file(tmp_path, threads):
    with Store(tmp_path / "s.sqlite") as store:
        list(run_locally(Squaring(threads), range(9), store))
    stage = Squaring(threads)
    with Store(tmp_path / "s.sqlite") as store:
        values = [done.value for done in run_locally(stage, range(9), store)]
    assert values == [Square(n * n, b"\xff\x00") for n in range(9)]
    assert stage.calls == []


def test_a_failed_item_spares_the_rest_and_is_tried_again(threads):
    store, again = Store(), Squaring(threads)
    kinds = {
        outcome.item: type(outcome) for outcome in run_locally(Squaring(threads), [1, -2, 3], store)
    }
    list(run_locally(again, [1, -2, 3], store))
    assert kinds == {1: Done, -2: Failed, 3: Done}
    assert again.calls == [-2]


def test_a_stopped_run_resumes_without_repeating_work(threads):
    store, first, second = Store(), Squaring(threads, stop_at=6), Squaring(threads)
    with pytest.raises(RunStoppedError):
        list(run_locally(first, range(20), store))
    list(run_locally(second, range(20), store))
    assert sorted(first.calls + second.calls) == list(range(20))


def test_identical_items_are_computed_once(threads):
    stage = Squaring(threads)
    assert len(list(run_locally(stage, [2, 2, 2, 3], Store()))) == 4
    assert sorted(stage.calls) == [2, 3]


def test_items_are_streamed(threads):
    stage = Squaring(threads)
    outcomes = run_locally(stage, itertools.count(), Store())
    assert len(list(itertools.islice(outcomes, 5))) == 5
    assert len(stage.calls) <= 5 + 2 * threads


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with whole_file(tmp_path / "a.txt") as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}
