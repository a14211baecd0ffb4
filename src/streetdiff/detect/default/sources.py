"""Where a photograph's suspects come from.

They are OWL-ViT's boxes; for what has no box, such as a rebuilt front, regions of patches that
differ; and the regions of temporary things.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from streetdiff.detect.default.evidence import GROUPS, peak_evidence, suspect_evidence
from streetdiff.detect.default.occlusion import places_of
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.suspects import Source, Suspect
from streetdiff.detect.default.temporary import peaks
from streetdiff.detect.default.things import EVERYWHERE, Things, coverage, distinct, ious
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.detect.masks import box_of, pieces
from streetdiff.imagery.pixels import Floats, Mask, size_of

MOST_BOXES, MOST_REGIONS = 60, 5
"""Of a photograph; and of each map that gives regions."""
MIN_SIDE = 0.03
"""A box's longer side, as a share of the frame's."""
MIN_IN_VIEW, MAX_HIDDEN = 0.4, 0.75
"""With less of it in the other frame, or more of it behind traffic there, a suspect is never a
change. A vehicle's box holds more than the vehicle, so the second is the more lenient."""
MIN_TINT = 12
"""The difference in a* and b* from which a wall is suspected of a new coat of paint."""


class Suspects(NamedTuple):
    each: list[Suspect]
    evidence: pd.DataFrame
    """A row for each."""


@dataclass(frozen=True)
class Sources:
    """Of one photograph."""

    own: Prediction
    other: Prediction
    changed: Tensor
    """Each patch's probability."""

    def boxes_and_regions(self) -> Suspects:
        things, shape = self.own.own.things, self.own.own.patches.shape
        numbers = _likeliest(things, size_of(self.own.own.canvas))
        regions = [*_regions(self.own, self.changed)]
        outlines, likest = self._outlines(regions)
        boxes = np.vstack([things.boxes[numbers], outlines])
        covers = np.stack([*coverage(things.boxes[numbers], shape), *regions])
        sources: list[Source] = ["box"] * len(numbers)
        sources += ["region"] * len(regions)
        numbers += likest
        return _shown(self._suspects(sources, boxes, covers, numbers, things.logits[numbers]))

    def temporary_things(self, maps: Floats) -> Suspects | None:
        """From the photograph's `temporary_maps`, if they have a peak."""
        if not (found := [*peaks(maps, self.own.compared.numpy())]):
            return None
        regions = [peak.region for peak in found]
        boxes, numbers = self._outlines(regions)
        ruled_out = np.array([~np.isin(LABELS, GROUPS[peak.group]) for peak in found])
        logits = self.own.own.things.logits[numbers] - np.float32(100) * ruled_out
        each, evidence = self._suspects(["temporary"] * len(found), boxes, regions, numbers, logits)
        return _shown(Suspects(each, evidence.assign(**peak_evidence(self.own, found))))

    def _outlines(self, regions: Sequence[Mask]) -> tuple[Floats, list[int]]:
        """Each region's box, and the number of the likest thing, from which it takes its kind."""
        things = self.own.own.things
        boxes = np.array([box_of(one) for one in regions], np.float32).reshape(-1, 4)
        boxes /= np.tile(self.changed.shape[::-1], 2)
        fits = 2 * np.log(ious(boxes, things.boxes) + 0.01) + _lasting(things) / 2
        return boxes, fits.argmax(axis=1).tolist()

    def _suspects(
        self,
        sources: Sequence[Source],
        boxes: Floats,
        shares: ArrayLike,
        numbers: list[int],
        logits: Floats,
    ) -> Suspects:
        own, other, covers = self.own, self.other, np.asarray(shares, np.float32)
        places = places_of(own, boxes, covers)
        evidence = suspect_evidence(own, other, self.changed, boxes, covers, places, numbers)
        evidence["region"] = np.array([source == "region" for source in sources], np.float32)
        carried = other.flow.pull(Tensor(covers)).numpy() * other.compared.numpy()
        each = [
            Suspect(
                own.side,
                boxes[n],
                places[n],
                {own.side: covers[n], other.side: carried[n]},
                self.changed.numpy(),
                source,
                logits[n],
            )
            for n, source in enumerate(sources)
        ]
        return Suspects(each, evidence)


def together(parts: Sequence[Suspects]) -> Suspects:
    evidence = pd.concat([part.evidence for part in parts], ignore_index=True)
    return Suspects([one for part in parts for one in part.each], evidence)


def _shown(suspects: Suspects) -> Suspects:
    """Those whose place the other photograph shows."""
    each, evidence = suspects
    kept = np.flatnonzero((evidence["in_view"] > MIN_IN_VIEW) & (evidence["hidden"] < MAX_HIDDEN))
    return Suspects([each[number] for number in kept], evidence.iloc[kept])


def _lasting(things: Things) -> Floats:
    """Each box's best logit as a lasting thing. Windows would crowd out all else."""
    logits = things.logits[:, : len(LASTING_KINDS)].copy()
    logits[:, EVERYWHERE] -= 1
    return np.asarray(logits.max(axis=1))


def _likeliest(things: Things, size: tuple[int, int]) -> list[int]:
    sides = (things.boxes[:, 2:] - things.boxes[:, :2]) * size / np.sqrt(np.prod(size))
    unfit = (sides.max(axis=1) < MIN_SIDE) | (sides.min(axis=1) < 1e-3) | (sides.prod(axis=1) > 0.6)
    return distinct(things.boxes, np.where(unfit, -99, _lasting(things)))[:MOST_BOXES]


def _regions(own: Prediction, changed: Tensor) -> Iterator[Mask]:
    """All of a change, its core, what the head alone marks, and walls of another colour."""
    lasting = changed * (1 - own.of(MaskClass.TRANSIENT)) * own.compared
    marked = (own.of(MaskClass.OBJECT) > 0.4) & own.compared
    tinted = own.colour_gap.norm(dim=0) * own.walls > MIN_TINT
    for mask in (lasting > 0.3, lasting > 0.65, marked, tinted):
        found = sorted(pieces(mask.numpy()), key=np.count_nonzero, reverse=True)
        yield from (piece for piece in found[:MOST_REGIONS] if piece.sum() >= 3)
