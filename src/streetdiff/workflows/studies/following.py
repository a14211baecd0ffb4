"""A study's second looks at its changes, most of them taken ahead on a cluster if it has one."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from streetdiff.detect.comparison import DetectPairs, FramedPair
from streetdiff.detect.framing import FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.stage import Done
from streetdiff.panel.pairs import Pair
from streetdiff.workflows.folder import OutputFolder
from streetdiff.workflows.masks import timelines
from streetdiff.workflows.masks.reviewed import reviewed_pairs


def second_looks(
    pairs: list[Pair], settings: DetectorSettings, folder: OutputFolder
) -> timelines.SecondLook:
    if running.on_cluster():
        store = folder.results
        outcomes = running.run(FramePairs(), _first_wanted(pairs, folder), store)
        framed = [FramedPair(one.item, one.value) for one in outcomes if isinstance(one, Done)]
        deque(running.run(DetectPairs(settings), framed, store), maxlen=0)
    return timelines.taken(pairs, settings, folder.results)


def _first_wanted(pairs: Iterable[Pair], folder: OutputFolder) -> list[Pair]:
    """The first look from each visit. Whether a further one is needed depends on its answer."""
    by_id = {pair.id: pair for pair in pairs}
    wanted: dict[str, Pair] = {}

    def note(span: timelines.Span) -> None:
        first, last = (by_id[end.pair.id] for end in span)
        wanted.setdefault(first.id, replace(first, after=last.after))

    deque(timelines.timelines(reviewed_pairs(folder.path), note), maxlen=0)
    return list(wanted.values())
