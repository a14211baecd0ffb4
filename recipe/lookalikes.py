"""The hardest cases, made from other scenes that look like a scene: another place, another front.

A pasted front differs from its street far more than a rebuilt one does. So a front is also replaced
among the features, where there is no seam, by the likest one that any other building offers.
"""

import random
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.nn.functional import avg_pool2d, normalize

from recipe.repeats import turn_deg
from recipe.scenes import GRID, Encoded, Stage, gaps_px
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.detect.masks import PATCH_PX

FRONT = 99
"""The number of a replaced front among a Truth's things."""
MIN_FRONT = 30
"""In patches. Smaller look-alikes would be lit windows and reflections."""
OLD_SHARES = (0, 0.3)
"""How much of the old front's features is left in the new one's, as when a house is refaced."""


class Library:
    """All the scenes, to be searched for look-alikes."""

    def __init__(self, stage: Stage, scenes: Sequence[Encoded]) -> None:
        self._scenes, self._streets = scenes, stage.streets
        ends = np.array([(each.first, each.second) for each in stage.repeats]).T
        links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(stage.streets),) * 2)
        self._places = connected_components(links, directed=False)[1]
        self._wholes = torch.stack([_last(scene["shots"][0]).mean((0, 1)) for scene in scenes])
        self._fronts = torch.stack([_front(scene["shots"][0]) for scene in scenes])

    def stranger(self, scene: Encoded) -> Encoded:
        """A like scene of another place or, as often as can be, of this one facing another way."""
        centre = self._wholes.mean(dim=0)
        similarity = normalize(self._wholes - centre) @ (
            _last(scene["shots"][0]).mean((0, 1)) - centre
        )
        ranked = [self._scenes[int(number)] for number in similarity.argsort(descending=True)]
        turned = [other for other in ranked if self._turned(scene, other)]
        if turned and random.random() < 0.6:
            return random.choice(turned[:4])
        return random.choice([other for other in ranked if self._apart(scene, other)][:20])

    def like_front(self, scene: Encoded, shot: Encoded) -> Encoded:
        """A shot of other buildings that are like `shot`'s."""
        ranked = (self._scenes[n] for n in (self._fronts @ _front(shot)).argsort(descending=True))
        others = [other for other in ranked if self._apart(scene, other)]
        donor: Encoded = random.choice(others[:20])["shots"][0]
        return donor

    def _apart(self, scene: Encoded, other: Encoded) -> bool:
        ours, theirs = scene["streets"][0], other["streets"][0]
        first, second = self._streets[ours], self._streets[theirs]
        # The panoramas were taken along a few streets, in runs that matching does not all join.
        return bool(
            self._places[ours] != self._places[theirs]
            and first.exposure != second.exposure
            and not first.collection == second.collection == "panoramas"
        )

    def _turned(self, scene: Encoded, other: Encoded) -> bool:
        """Another view from one spot, or the mirror image, which swaps the sides as a turn does."""
        first, second = (self._streets[int(each["streets"][0])] for each in (scene, other))
        if first.collection != second.collection or first.collection == "facades":
            return False
        if first is second:
            return _is_mirrored(scene) != _is_mirrored(other)
        if first.collection == "panoramas":
            return turn_deg(first.name, second.name) > 100
        return first.exposure == second.exposure


def refronted(scene: Encoded, first: int, second: int, library: Library) -> Encoded:
    """The scene with a front replaced in shot `second`, if it has one, and that pair's truth."""
    old, new = scene["shots"][first], scene["shots"][second]
    columns = (torch.arange(GRID[0]) / GRID[0] - random.uniform(0.2, 0.8)).abs()
    plot = _built(new) & (columns < random.uniform(0.12, 0.6))
    if random.random() < 0.2:
        plot &= torch.arange(GRID[1])[:, None] > random.uniform(0.4, 0.65) * GRID[1]
    donor = _aligned(library.like_front(scene, new), new, plot)
    front = avg_pool2d((plot & _built(donor))[None].float(), 3, 1, 1)[0] > 0.5
    if front.sum() < MIN_FRONT:
        return scene
    kept = 1 - front * (1 - random.uniform(*OLD_SHARES))
    on_pixels = kept.repeat_interleave(PATCH_PX, 0).repeat_interleave(PATCH_PX, 1)
    new = new | {
        "features": donor["features"].float().lerp(new["features"].float(), kept[..., None, None]),
        "pixels": donor["pixels"].float().lerp(new["pixels"].float(), on_pixels[..., None]).byte(),
    }
    on_old = front.flatten()[gaps_px(old, new).argmin(dim=1)].view_as(front)
    shots = {first: _changed(old, second, on_old), second: _changed(new, first, front)}
    return scene | {"shots": shots}


def _aligned(donor: Encoded, shot: Encoded, plot: torch.Tensor) -> Encoded:
    """`donor`, shifted to where it is likest `shot` within `plot`."""
    ours, theirs = (normalize(_last(each), dim=2) for each in (shot, donor))
    similarity = ours[plot] @ theirs.flatten(0, 1).T
    numbers = torch.arange(plot.numel()).view_as(plot)
    shifts = [(down, across) for down in range(-6, 7, 2) for across in range(-10, 11, 2)]
    best = max(
        shifts,
        key=lambda shift: float(
            similarity.gather(1, numbers.roll(shift, (0, 1))[plot, None]).sum()
        ),
    )
    moved = {name: donor[name].roll(best, (0, 1)) for name in ("features", "surfaces")}
    return moved | {"pixels": donor["pixels"].roll([step * PATCH_PX for step in best], (0, 1))}


def _changed(shot: Encoded, other: int, front: torch.Tensor) -> Encoded:
    truth = shot["truths"][other]
    lasting = torch.eye(len(MaskClass))[MaskClass.OBJECT]
    truth = {
        "classes": torch.where(front[..., None], lasting, truth["classes"]),
        "holds": truth["holds"].masked_fill(front, 1),
        "things": truth["things"].masked_fill(front, FRONT),
    }
    return shot | {"truths": {other: truth}}


def _last(shot: Encoded) -> torch.Tensor:
    features: torch.Tensor = shot["features"][:, :, -1].float()
    return features


def _built(shot: Encoded) -> torch.Tensor:
    built: torch.Tensor = shot["surfaces"][..., Surface.BUILT] > 0.5
    return built


def _front(shot: Encoded) -> torch.Tensor:
    """The mean feature of what is built. It is short where little is, which ranks it low."""
    built = _built(shot)
    return normalize(_last(shot)[built].sum(dim=0), dim=0) * (built.sum() / 200).clamp(max=1)


def _is_mirrored(scene: Encoded) -> bool:
    across = scene["shots"][0]["on_street"][0, :, 0]
    return bool(across[0] > across[-1])
