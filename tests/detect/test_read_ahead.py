import threading
from dataclasses import dataclass, field

import numpy as np
import pytest

from streetdiff.detect.rectify import FramedPair, Framing, ReadAhead
from streetdiff.errors import ItemError
from streetdiff.panel.pairs import Pair, Photograph


@dataclass(eq=False)
class Watched:
    name: str
    threads: list = field(default_factory=list)

    def load(self):
        self.threads.append(threading.current_thread())
        if self.name == "broken":
            raise ItemError("broken")
        return np.zeros((1, 1, 3), np.uint8)


def test_the_next_pair_is_decoded_once_elsewhere_and_a_broken_one_fails_in_its_own_turn():
    pictures = [Watched(name) for name in ("first", "broken", "third")]
    first, broken, third = order = [
        FramedPair(Pair(one.name, Photograph(Watched("")), Photograph(one)), Framing(None, None))
        for one in pictures
    ]
    reader = ReadAhead(order)
    assert [after.name for _, after in reader.shown(first)] == ["first"]
    with pytest.raises(ItemError):
        reader.shown(broken)
    ((_, after),) = reader.shown(third)
    after.load()
    (thread,) = pictures[2].threads
    assert thread is not threading.current_thread()
