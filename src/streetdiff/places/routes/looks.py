"""The looks that another pass gives at the places of one pass's things."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from cachetools import LRUCache, cachedmethod
from numpy.typing import NDArray
from safetensors.numpy import load, save

from streetdiff.engine import running
from streetdiff.places.routes.alignment import Abreast, registered
from streetdiff.places.routes.evidence import evidence
from streetdiff.places.routes.mapping import LOOK_BACK, PART, PassMap, Step
from streetdiff.places.routes.things import Followed

APART_M, FURTHEST_M = 6.0, 30.0
"""A frame is compared with the other pass's nearest, and with one this far ahead and behind."""

Looks: TypeAlias = Mapping[str, NDArray[Any]]
"""The evidence, with a row for each look. `frame` is the other pass's, and `sighting` the number of
the thing's own."""


@dataclass(frozen=True, eq=False)
class Looking:
    own: PassMap
    other: PassMap
    abreast: Mapping[int, Abreast]
    _tables: LRUCache[int, Looks] = field(default_factory=lambda: LRUCache(PART + 2 * LOOK_BACK))

    def at_things(self) -> Iterator[tuple[Followed, Looks]]:
        """In the order of the route, less the things that the other pass never came near."""
        for _ in running.run(self._comparing, sorted(self.abreast), self.own.store):
            pass
        for part in self.own.parts:
            if any(frame in self.abreast for frame in range(part.start - LOOK_BACK, part.stop)):
                yield from (
                    (one, looks) for one in self.own.followed(part) if (looks := self._at(one))
                )

    def _at(self, one: Followed) -> Looks:
        rows = [
            {name: column[:, number] for name, column in table.items()}
            | {"sighting": np.full(len(table["frame"]), n)}
            for n, (sighting, number) in enumerate(
                zip(one.thing.sightings, one.numbers, strict=True)
            )
            if sighting.frame in self.abreast and (table := self._table(sighting.frame))
        ]
        return (
            {name: np.concatenate([row[name] for row in rows]) for name in rows[0]} if rows else {}
        )

    @cachedmethod(lambda self: self._tables)
    def _table(self, frame: int) -> Looks:
        """The other pass's frames × this one's boxes."""
        return load(running.run_one(self._comparing, frame, self.own.store))

    def support(self, frame: int) -> float:
        """The weight of the matches that agree with the other pass's best frame."""
        return float(np.max(self._table(frame).get("support", ()), initial=0))

    def partners(self, frame: int) -> list[int]:
        at, along_m = self.abreast[frame], self.other.along_m
        run = self.other.run_of(at.frame)
        behind, ahead = np.searchsorted(
            along_m, along_m[at.frame] + np.array([-1, 1]) * APART_M * 0.75
        )
        chosen = {at.frame, int(behind) - 1, int(ahead)}
        return sorted(n for n in chosen if n in run and abs(along_m[n] - at.along_m) < FURTHEST_M)

    @cached_property
    def _comparing(self) -> Step[int, bytes]:
        own, other = self.own, self.other

        def basis(frame: int) -> object:
            theirs = [(n, other.basis(n), other.along_m[n]) for n in self.partners(frame)]
            return own.basis(frame), theirs, self.abreast[frame]

        def work(frame: int) -> bytes:
            tables = []
            for theirs in self.partners(frame):
                cosines = own.view(frame).features.flat @ other.view(theirs).features.flat.T
                motion = registered(own, frame, other, theirs, self.abreast[frame], cosines)
                table = evidence(own.posed(frame), other.posed(theirs), motion, cosines)
                tables.append(table | {"frame": np.full(len(table["box"]), theirs)})
            names = tables[0] if tables else ()
            return save(
                {name: np.array([one[name] for one in tables], np.float32) for name in names}
            )

        return Step("Comparing frames", bytes, basis, work)
