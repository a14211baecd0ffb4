"""Training the two-view network on worlds made of open photographs, with no change labels."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d, softplus
from torch.utils.data import DataLoader, Dataset

from recipe.shots import PAIRS, Scene, scene
from recipe.worlds import DAYS, Stock
from streetdiff.detect import networks
from streetdiff.detect.default.flow import Shape, margin_within, positions
from streetdiff.detect.default.head import Head
from streetdiff.detect.default.learned_flow import SHARPNESS, Flows, others
from streetdiff.detect.default.two_view import Outputs, TwoView
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.progress import track
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.runtime import Runtime

SHAPES = [(17, 24)] * 6 + [(15, 27)] * 3 + [(9, 44)]
"""The coarse grids of photographs in 4:3 and 16:9, and of a panorama's strip."""
FAR_OUT = 12
"""In patches. How much further outside the frame a place lies does not matter."""


@dataclass(frozen=True)
class Plan:
    steps: int = 3500
    worlds: int = 2
    """In a batch."""
    learning_rate: float = 1.2e-3
    seed: int = 0
    workers: int = 0
    """Processes that photograph the worlds, to keep a GPU busy."""


class Batch(NamedTuple):
    features: Tensor
    surfaces: Tensor
    order: Tensor
    shape: Shape
    truth: Tensor
    """Each field of Truth × the photographs in `order` × patches."""


def trained(stock: Stock, settings: DetectorSettings, plan: Plan) -> TwoView:
    """From scratch, on the features and the surfaces that those settings give."""
    torch.manual_seed(plan.seed)
    encoder = networks.features(settings.features, Runtime.choose(settings.device))
    train(network := TwoView(), stock, encoder, Head.load(settings.head), plan)
    return network


def train(network: TwoView, stock: Stock, encoder: Dinov2, head: Head, plan: Plan) -> None:
    """On two cores with bfloat16 instructions, a step takes about a second."""
    batches = _replayed(_batches(stock, encoder, head, plan), np.random.default_rng(plan.seed))
    weights = [*network.train().parameters()]
    matrices = [one for one in weights if one.ndim > 1 and len(one) >= 32]
    rest = [one for one in weights if all(one is not matrix for matrix in matrices)]
    optimisers = (
        _Muon(matrices, 1.5 * plan.learning_rate),
        torch.optim.Adam(rest, plan.learning_rate, (0.9, 0.98)),
    )

    def rate(step: int) -> float:
        return min((step + 1) / 30, 1, (1 - step / plan.steps) / 0.6 + 0.01)

    schedules = [torch.optim.lr_scheduler.LambdaLR(one, rate) for one in optimisers]
    for _ in track(range(plan.steps), "Training the two-view network", plan.steps):
        *inputs, truth = batch = next(batches)
        with torch.autocast(batch.features.device.type, torch.bfloat16):
            outputs = network.to(batch.features.device)(*inputs)
        network.zero_grad()
        loss(outputs, truth, batch.shape).backward()
        nn.utils.clip_grad_norm_(weights, 1.5)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
    network.cpu().eval()


def loss(outputs: Outputs, truth: Tensor, shape: Shape) -> Tensor:
    x, y, fixed, shown, holds, lacks = truth
    places, changed, flows = torch.stack([x, y], dim=-1), holds.maximum(lacks), outputs.flows
    inside = margin_within(shape, places) > 0
    same, identity = inside * fixed * shown * (1 - changed), outputs.identity
    # A thing alters the patches beside it, so only those further off must be quiet.
    clear = max_pool2d(changed.unflatten(1, shape), 3, 1, 1).flatten(1) < 0.05
    peaks = outputs.holds.masked_fill(~clear, -30).topk(3).values
    marks = [
        binary_cross_entropy_with_logits(guess, share, pos_weight=share.new_tensor(2))
        for guess, share in ((outputs.holds, holds), (outputs.lacks, lacks))
    ]
    shows = binary_cross_entropy_with_logits(flows.shown[..., 0], shown, reduction="none")
    return (
        _mean(_surprise(SHARPNESS * flows.cosines, places, shape), same + 0.2 * inside * fixed)
        + _mean(_surprise(15 * identity @ others(identity).mT, places, shape), same) / 2
        + _of_flows(flows, places, (0.15 + fixed.maximum(changed)) * (0.25 + inside), shape)
        + _mean(shows, 0.1 + fixed)
        + 14 * marks[0]
        + 8 * marks[1]
        + softplus(peaks).mean() / 2
    )


def _surprise(logits: Tensor, places: Tensor, shape: Shape) -> Tensor:
    """Of each patch's match, whose place is shared among the four patches round it."""
    columns, rows = (
        (1 - (along[..., None] - torch.arange(length).to(along)).abs()).relu()
        for along, length in zip(places.unbind(dim=-1), shape[::-1], strict=True)
    )
    surprises = -logits.log_softmax(dim=-1).unflatten(2, shape)
    return torch.sum((surprises * columns[:, :, None]).sum(dim=-1) * rows, dim=-1)


def _of_flows(flows: Flows, places: Tensor, weights: Tensor, shape: Shape) -> Tensor:
    lowest, *_, highest = positions(shape).to(places)
    limits = lowest - FAR_OUT, highest + FAR_OUT
    within = places.clamp(*limits)

    def error(guess: Tensor) -> Tensor:
        guess = guess.where(within == places, guess.clamp(*limits))
        return ((guess - within).square().sum(dim=-1) + 0.01).sqrt()

    last = error(flows.target)
    misjudged = (flows.log_error[..., 0] - last.detach().log()).abs().mean()
    return _mean(last.log1p() + error(flows.smooth).log1p(), weights) + misjudged / 10


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + 1)


def _batches(stock: Stock, encoder: Dinov2, head: Head, plan: Plan) -> Iterator[Batch]:
    forth = [pair for pair in PAIRS if pair[0] < pair[1]]
    ways = [
        (world, pair[::step]) for step in (1, -1) for world in range(plan.worlds) for pair in forth
    ]
    order = torch.tensor([DAYS * world + own for world, (own, _) in ways])
    numbers, made = cast(Dataset[int], range(plan.steps)), partial(_scenes, stock, plan)
    for scenes in DataLoader(numbers, None, collate_fn=made, num_workers=plan.workers):
        features = encoder.on_device([shot for one in scenes for shot in one.shots])
        head.surface.to(features.device)
        surfaces = torch.stack([head.surface_logits(one).softmax(dim=0) for one in features])
        truths = [scenes[world].truths[pair] for world, pair in ways]
        yield Batch(
            features.flatten(3).flatten(1, 2).bfloat16(),
            surfaces.flatten(2).mT,
            order,
            (features.shape[1], features.shape[2]),
            torch.tensor(np.array(truths, np.float32)).flatten(2).transpose(0, 1).to(features),
        )


def _scenes(stock: Stock, plan: Plan, number: Any) -> list[Scene]:
    rng, shape = np.random.default_rng([plan.seed, number]), SHAPES[number % len(SHAPES)]
    return [scene(stock, shape, rng) for _ in range(plan.worlds)]


def _replayed(batches: Iterable[Batch], rng: np.random.Generator) -> Iterator[Batch]:
    """Making a batch takes about as long as learning from it, so recent ones serve again."""
    recent: deque[Batch] = deque(maxlen=400)
    for batch in batches:
        recent.append(batch)
        yield batch
        if len(recent) > 30:
            yield recent[rng.integers(len(recent))]


class _Muon(torch.optim.Optimizer):
    """Momentum whose steps are made orthogonal (Jordan et al., 2024), which learns more from few
    steps than Adam. PyTorch's own takes no convolutions."""

    def __init__(self, matrices: list[nn.Parameter], learning_rate: float) -> None:
        super().__init__(matrices, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            step = _orthogonal(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.08), 0.92).flatten(1))
            scale = 0.2 * max(step.shape) ** 0.5
            matrix.sub_(0.05 * matrix + scale * step.view(matrix.shape), alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """Roughly, by four Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T.contiguous()
    matrix = (matrix / (matrix.norm() + 1e-7)).bfloat16()
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
