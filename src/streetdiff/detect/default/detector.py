"""The default detector: its steps, in order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby, islice

import cv2
import numpy as np
import pandas as pd
import safetensors.torch
import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from scipy.special import expit, logit
from torch import Tensor

from streetdiff.detect import kinds, networks
from streetdiff.detect.default.comparability import Gate
from streetdiff.detect.default.crops import Finding, Name, closer_look
from streetdiff.detect.default.evidence import spot_evidence
from streetdiff.detect.default.features import Contents, ImageFeatures
from streetdiff.detect.default.head import CLASSES, Head
from streetdiff.detect.default.lettering import reworded_signs
from streetdiff.detect.default.marks import Marks, unmarked
from streetdiff.detect.default.matching import COARSE_PATCHES, Descriptors, Keypoints, Landmarks
from streetdiff.detect.default.predictions import (
    Predictions,
    before_to_after,
    opposite,
    patch_evidence,
    predict,
)
from streetdiff.detect.default.score import Evidence, Score, as_evidence
from streetdiff.detect.default.sources import Sources, Suspects, together
from streetdiff.detect.default.suspects import Suspect, each_once, shortlist
from streetdiff.detect.default.things import Things
from streetdiff.detect.detection import SIDES, Detection, Ignored, Labels, Side, encode_map
from streetdiff.detect.mask_models import PairContext
from streetdiff.detect.masks import canvas_size, enlarged, on_canvas, on_grid
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, Rgb, size_of
from streetdiff.models.runtime import Runtime, beside_networks, device_named
from streetdiff.models.sam2 import Sam2

REMEMBERED_PHOTOGRAPHS = 12
"""Enough for a visit's views all round a panorama to serve again as the next pair's before."""
READ_FROM, TILED_FROM = 0.15, 0.1
"""The pair's confidence from which SigLIP reads a photograph, were a temporary thing at its least
like spot; and, by that reading, from which it also reads its tiles. The first is well under what
London's `train` pairs allow, since a plain crane or scaffold needs little else."""
LOOKED_AT = 0.2
"""The confidence from which a suspect's crops are seen. They seldom make a change of a lower."""
LISTED = 0.5
"""The confidence from which a changed pair's other suspects are reported."""
GPU_BATCH = 8
"""Photographs: four pairs, or the views of two panoramas."""


def default_detector(settings: DetectorSettings) -> "Detector":
    return _loaded(settings, *(path.stat().st_mtime_ns for path in (settings.head, settings.score)))


@cache
def _loaded(settings: DetectorSettings, *_written: int) -> "Detector":
    """Keyed by the weights' dates too, so that a folder tuned again is loaded again."""
    return Detector(settings)


class Detector:
    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self.score = Score.load(settings.score)
        self._head = Head.load(settings.head)
        self._remembered: LRUCache[object, ImageFeatures] = LRUCache(REMEMBERED_PHOTOGRAPHS)

    @property
    def sam(self) -> Sam2:
        return networks.segmenter(self.settings.segmenter, self.settings.device)

    def detect(
        self,
        before: Picture,
        after: Picture,
        caption: str = "",
        ignored: Ignored | None = None,
        placed: bool = False,
    ) -> Detection:
        """A comparable pair is `changed` exactly if its score reaches the threshold."""
        if before.digest == after.digest and not ignored:
            return _identical(after.load())
        with beside_networks():
            return self._detected(before, after, ignored, placed)

    def _detected(
        self, before: Picture, after: Picture, ignored: Ignored | None, placed: bool
    ) -> Detection:
        predictions = self.predict(before, after, ignored)
        gate = Gate(predictions, self.score)
        if self.settings.gate and (why := gate.obstacle(placed=placed)):
            return replace(unmarked(predictions), obstacle=why)
        changed = self.changed_patches(predictions)
        findings = self._findings(*self.suspects(predictions, changed), before, after)
        score = max((one.pair_confidence for one in findings), default=0.0)
        sure = {one.suspect: one for one in self._changes(findings, score)}
        changes = [sure[suspect] for suspect in each_once([*sure])]
        marks = Marks(predictions, changed, self.score, lambda: self.sam)
        detection = replace(marks.drawn(changes, findings), score=score)
        if detection.lasting or not self.settings.gate:
            return detection
        # Positions can prove the place, but only the photographs can show that it is unchanged.
        unverified = gate.obstacle() if placed else None
        return replace(detection, obstacle=unverified or self._doubt(score, findings, gate))

    def predict(
        self, before: Picture, after: Picture, ignored: Ignored | None = None
    ) -> Predictions:
        """`ignored` masks what to leave out of either photograph, at that photograph's size."""
        features = dict(zip(SIDES, map(self.features, (before, after)), strict=True))
        features |= {side: features[side].without(mask) for side, mask in (ignored or {}).items()}
        return predict(self._head, *features.values())

    def changed_patches(self, predictions: Predictions) -> dict[Side, Tensor]:
        """The probability that each patch is part of a change, were the pair known to have one."""
        return {s: self.score["patch"](patch_evidence(predictions, s)).sigmoid() for s in SIDES}

    def suspects(self, predictions: Predictions, changed: Mapping[Side, Tensor]) -> Suspects:
        """Of both photographs."""
        found = []
        for side, own in predictions.items():
            sources = Sources(own, opposite(predictions, own), changed[side])
            found.append(sources.boxes_and_regions())
            if (temporary := self._temporary(sources)) is not None:
                found.append(temporary)
        return together(found)

    def look_closer(
        self, listed: Sequence[Suspect], evidence: pd.DataFrame, before: Rgb, after: Rgb
    ) -> tuple[list[Name], pd.DataFrame]:
        """The shortlist's names, and its evidence with that of the crops added.

        Only the likely are worth a look at their crops. The rest keep their boxes' names.
        """
        chances = self.score.second_look(as_evidence(evidence)).sigmoid()
        likely = np.flatnonzero(chances > LOOKED_AT).tolist()
        siglip = networks.image_embedder(kinds.MODEL, self.settings.device)
        photographs: dict[Side, Rgb] = {"before": before, "after": after}
        seen, rows = closer_look([listed[number] for number in likely], photographs, siglip)
        names = [Name(kinds.likeliest_kind(one.logits), in_both=False) for one in listed]
        for number, name in zip(likely, seen, strict=True):
            names[number] = name
        return names, evidence.reset_index(drop=True).join(rows.set_axis(likely)).fillna(0)

    def prepare(self, coming: Iterable[Picture]) -> None:
        """Encode the next few pairs' pictures at once, which pays only on a GPU."""
        if not _on_gpu(self.settings.device):
            return
        with suppress(ItemError):  # An unreadable picture fails its own pair, in its turn.
            pictures = list(islice(coming, GPU_BATCH))
            runtime = self._runtime
            new = {p.digest: p for p in pictures if (p.digest, runtime) not in self._remembered}
            if any(picture.digest in new for picture in pictures[:2]):
                self._remember(list(new.values()), runtime)

    def context(self, before: Picture, after: Picture, placed: bool = False) -> PairContext:
        """What this detector can say about the pixels that another model marks."""
        predictions = self.predict(before, after)
        old, new = predictions.values()
        probs = torch.stack([new.of(mask_class) for mask_class in CLASSES[1:]], dim=-1)
        likeliest = new.own.on_canvas(probs / probs.sum(-1, keepdim=True).clamp(min=1e-12))
        return PairContext(
            Gate(predictions, self.score).obstacle(placed=placed) if self.settings.gate else None,
            {side: prediction.warp for side, prediction in predictions.items()},
            before_to_after(predictions),
            np.take(np.array(CLASSES[1:], np.uint8), likeliest.argmax(axis=2)),
            *map(new.own.on_canvas, (probs.sum(-1), new.holds, new.pull(old.holds))),
        )

    def things(self, photograph: Rgb) -> Things:
        finder = networks.thing_finder(self.settings.movers, self._runtime)
        return Things.of(finder.boxes(photograph))

    def surfaces(self, picture: Picture) -> Labels:
        """A Surface for each pixel."""
        photograph = picture.load()
        (features,) = self._encoded([on_grid(photograph)], self._runtime)
        probs = self._head.surface_logits(features).softmax(dim=0).permute(1, 2, 0).cpu()
        return _likeliest(probs, size_of(photograph))

    def movers(self, picture: Picture) -> Mask:
        """The pixels of people and vehicles."""
        photograph = picture.load()
        canvas, things = on_canvas(photograph), self.things(photograph)
        boxes = things.boxes[things.movers(0.5)] * np.tile(size_of(canvas), 2)
        found = np.zeros(canvas.shape[:2], np.uint8)
        for readings in self.sam.look_at(canvas).in_boxes(boxes):
            found |= max(readings, key=lambda segment: segment.quality).mask
        return enlarged(found, size_of(photograph)) > 0

    def _temporary(self, sources: Sources) -> Suspects | None:
        """SigLIP reads a photograph only as closely as a temporary thing in it could matter."""

        def reaches(bar: float, rows: Evidence) -> bool:
            chances = self.score.of_pair(self.score["temporary"](rows), rows).sigmoid()
            return bool((chances >= bar).any())

        contents = sources.own.own.contents
        if not reaches(READ_FROM, spot_evidence(sources.own)):
            return None
        rough = sources.temporary_things(contents.rough_temporary)
        if rough is None or not reaches(TILED_FROM, as_evidence(rough.evidence)):
            return rough
        return sources.temporary_things(contents.temporary)

    def _findings(
        self, suspects: Sequence[Suspect], evidence: pd.DataFrame, before: Picture, after: Picture
    ) -> list[Finding]:
        if not suspects:
            return []
        chosen = shortlist(suspects, evidence, self.score)
        listed = [suspects[number] for number in chosen]
        old, new = before.load(), after.load()
        names, table = self.look_closer(listed, evidence.iloc[chosen], old, new)
        log_odds = self.score.last_look(rows := as_evidence(table))
        chances = torch.stack([log_odds, self.score.of_pair(log_odds, rows)]).sigmoid().tolist()
        found = map(Finding, listed, *chances, names)
        kept = [one for one in found if self.settings.trees or one.name.kind != "tree"]
        for sign, chance in reworded_signs(suspects, evidence, old, new):
            kept = self._with_rewording(kept, sign, chance)
        return kept

    def _changes(self, findings: Sequence[Finding], score: float) -> list[Finding]:
        """Changes come together, so once the pair is decided, others need less evidence."""
        if score < self._threshold:
            return []
        sure = (
            one
            for one in findings
            if one.pair_confidence >= self._threshold or one.confidence >= LISTED
        )
        return sorted(sure, key=lambda one: -one.confidence)

    def _with_rewording(self, found: list[Finding], sign: Suspect, chance: float) -> list[Finding]:
        """A sign that says something new is one change, and takes the place of those on it."""
        on = [one for one in found if one.suspect.share_in(sign.covers[one.suspect.side]) > 0.5]
        chance = max([chance, *(one.confidence for one in on)])
        of_pair = float(self.score.of_pair(torch.tensor(chance).logit()).sigmoid())
        name = Name(kinds.likeliest_kind(sign.logits), in_both=True)
        read = Finding(sign, chance, of_pair, name)
        return [read, *(one for one in found if one not in on)]

    def _doubt(self, score: float, findings: Sequence[Finding], gate: Gate) -> str | None:
        """Why a pair under the threshold is not called unchanged, and where to look.

        A raised threshold allows for noisier photographs, so it raises this bar too.
        """
        raised = max(logit(self._threshold) - logit(self.score.changed_from), 0)
        discounted = torch.tensor(expit(logit(score) - raised))
        doubt = self.score.doubt(discounted, gate.evidence)
        if not findings or doubt < self.score.unchanged_below:
            return None
        best = max(findings, key=lambda one: one.pair_confidence).suspect
        return (
            f"A change cannot be ruled out. The likeliest is in {best.whereabouts}, but light or "
            f"viewpoint could explain it: the confidence is {score:.2f}, and a change needs "
            f"{self._threshold:.2f}."
        )

    @property
    def _threshold(self) -> float:
        return self.settings.alarm_threshold or self.score.changed_from

    @property
    def _runtime(self) -> Runtime:
        """Asked each time, since each output folder keeps a precision of its own."""
        return Runtime.choose(self.settings.device)

    def features(self, picture: Picture) -> ImageFeatures:
        """Those of the last few photographs are remembered."""
        if (key := (picture.digest, self._runtime)) not in self._remembered:
            self._remember([picture], key[1])
        return self._remembered[key]

    def encoding(self, picture: Picture) -> bytes | None:
        if (features := self._remembered.get((picture.digest, self._runtime))) is None:
            return None
        parts = features.contents.encoding
        return safetensors.torch.save({name: one.contiguous() for name, one in parts.items()})

    def recall(self, picture: Picture, read: Callable[[], bytes]) -> None:
        if (picture.digest, runtime := self._runtime) not in self._remembered:
            with suppress(SafetensorError):  # What is damaged is computed again.
                parts, photograph = safetensors.torch.load(read()), picture.load()
                self._keep(picture, photograph, on_grid(photograph), parts, runtime)

    def _remember(self, pictures: Sequence[Picture], runtime: Runtime) -> None:
        photographs = [picture.load() for picture in pictures]
        grids = [on_grid(photograph) for photograph in photographs]
        fine = self._encoded(grids, runtime)
        coarse = self._encoded([on_grid(one, COARSE_PATCHES) for one in photographs], runtime)
        for n, picture in enumerate(pictures):
            # Rounded as they are stored, so that a recalled photograph gives the same result.
            parts = {"fine": fine[n].half(), "coarse": coarse[n].half()}
            self._keep(picture, photographs[n], grids[n], parts, runtime)

    def _keep(
        self,
        picture: Picture,
        photograph: Rgb,
        grid: Rgb,
        encoding: dict[str, Tensor],
        runtime: Runtime,
    ) -> None:
        """Remember the features that follow from an encoding."""
        fine, coarse = (encoding[name].to(runtime.device).float() for name in ("fine", "coarse"))
        canvas, patches = on_canvas(photograph), self._head.patches(grid, fine)
        finder = partial(networks.thing_finder, self.settings.movers, runtime)
        reader = partial(networks.image_embedder, kinds.MODEL, self.settings.device)
        self._remembered[picture.digest, runtime] = ImageFeatures(
            size_of(photograph),
            canvas,
            patches,
            Landmarks(Descriptors.of(fine), Descriptors.of(coarse), Keypoints.of(canvas)),
            Contents(picture, patches, finder, reader, encoding),
        )

    def _encoded(self, grids: Sequence[Rgb], runtime: Runtime) -> list[Tensor]:
        """DINOv2's features, batching neighbours of equal size."""
        network = networks.features(self.settings.features, runtime)
        return [*chain(*(network.on_device([*run]) for _, run in groupby(grids, key=size_of)))]


def _on_gpu(device: str) -> bool:
    return device_named(device).type != "cpu"


def _likeliest(probs: Tensor, size: tuple[int, int]) -> Labels:
    """From rows × columns × classes to each pixel's class."""
    smooth = cv2.resize(probs.contiguous().numpy(), canvas_size(size))
    return enlarged(smooth.argmax(axis=2).astype(np.uint8), size)


def _identical(photograph: Rgb) -> Detection:
    blank = encode_map(np.zeros(photograph.shape[:2], np.uint8))
    same = (1, 0, 0, 0, 1, 0)
    return Detection((), blank, blank, common_view=1.0, before_to_after=same, score=0.0)
