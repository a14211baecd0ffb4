"""From examples to a model folder, repeating nothing that an earlier run finished."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from streetdiff.detect.langscd import config as model_folder
from streetdiff.detect.langscd.config import Design
from streetdiff.engine.files import write_json
from streetdiff.engine.progress import notice, track
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.learn.examples import Example
from streetdiff.learn.recipes import Check, Recipe, best_of

RECORD = "training.json"


@dataclass(frozen=True)
class _Record:
    key: str
    weights_sha256: str
    recipe: Recipe
    checks: list[Check]


@dataclass(frozen=True)
class Trainer:
    design: Design
    recipe: Recipe
    training: Sequence[Example]
    validation: Sequence[Example]
    change_classes: Sequence[int]
    start_from: Path | None

    @cached_property
    def key(self) -> str:
        data = [[one.digest for one in part] for part in (self.training, self.validation)]
        start = self.start_from and model_folder.fingerprint(self.start_from)
        return content_key(self.design, self.recipe, data, self.change_classes, start)

    def train(self, model: Path, scratch: Path, cache: Path | None, device: str) -> list[Check]:
        """Write the model's weights and configuration. `scratch` is emptied once they are safe."""
        checks = self._finished(model)
        if checks is None:
            checks = self._fit(model, scratch, cache or scratch, device)
            digest = file_digest(model / model_folder.WEIGHTS)
            write_json(model / RECORD, _Record(self.key, digest, self.recipe, checks))
        else:
            notice(f"{model} was trained already, on these pairs and with these options.")
        shutil.rmtree(scratch, ignore_errors=True)
        return checks

    def _finished(self, model: Path) -> list[Check] | None:
        try:
            record = TypeAdapter(_Record).validate_json((model / RECORD).read_bytes())
            whole = file_digest(model / model_folder.WEIGHTS) == record.weights_sha256
        except (FileNotFoundError, ValidationError):
            return None
        current = record.key == self.key and (model / model_folder.CONFIG).exists()
        return record.checks if whole and current else None

    def _fit(self, model: Path, scratch: Path, cache: Path, device: str) -> list[Check]:
        import torch

        from streetdiff.detect.langscd.network import Network
        from streetdiff.learn.batches import Features
        from streetdiff.learn.fitting import Fitting

        features = Features(self.design, self.change_classes, cache, device)
        for example in track(self.training, "Encoding pairs", len(self.training)):
            if not features.full:
                features.sample(example)
                features.sample(example, mirrored=True)
        if features.full:
            notice(f"Not all features fit in {cache}. The rest are encoded anew at each use.")
        with torch.random.fork_rng(devices=[]):
            network = Network(self.design, device, self.recipe.seed)
            if self.start_from:
                network.load(self.start_from)
            checkpoint = scratch / f"checkpoint-{self.key}.safetensors"
            fitting = Fitting(network, features, self.recipe, checkpoint)
            checks = fitting.run(self.training, self.validation)
        network.save(model, best_of(checks).threshold)
        return checks
