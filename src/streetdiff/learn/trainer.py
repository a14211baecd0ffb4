"""From examples to a model folder, repeating nothing that an earlier run finished."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from pydantic import TypeAdapter, ValidationError

from streetdiff.detect.langscd import config as model_folder
from streetdiff.detect.langscd.config import Design, keyed
from streetdiff.detect.langscd.network import Network
from streetdiff.detect.pipeline import detector_fingerprint
from streetdiff.detect.settings import HEAD_WEIGHTS, SCORE_WEIGHTS, DetectorSettings
from streetdiff.engine.progress import notice, on_standard_error, track
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.engine.writer import Writer
from streetdiff.learn.examples import Example, balanced
from streetdiff.learn.fitting import Fitting, Objective, Processes, TensorCache
from streetdiff.learn.recipes import Check, Recipe, best_of
from streetdiff.learn.segmentation import Features, Segmentation
from streetdiff.models.precision import Precision, at_precision
from streetdiff.models.runtime import Runtime
from streetdiff.runs.folder import RECORD

TRAINING = "training.json"

_TRAINED = model_folder.WEIGHTS, model_folder.CONFIG
_TUNED = SCORE_WEIGHTS.name, HEAD_WEIGHTS.name
"""The files of each kind of model, the weights first."""


@dataclass(frozen=True)
class _Training:
    key: str
    weights_sha256: str
    recipe: Recipe
    checks: list[Check]


@dataclass(frozen=True)
class Trainer:
    design: Design | None
    """None to fine-tune the default detector."""
    recipe: Recipe
    training: Sequence[Example]
    validation: Sequence[Example]
    change_classes: Sequence[int]
    start_from: Path | None

    @cached_property
    def key(self) -> str:
        parts, recipe = (self.training, self.validation), keyed(self.recipe)
        data = [[one.digest for one in part] for part in parts]
        if self.design is None:
            labels = [one.tuning_key for part in parts for one in part]
            return content_key(detector_fingerprint(self.detector()), recipe, data, labels)
        start = self.start_from and model_folder.fingerprint(self.start_from)
        return content_key(keyed(self.design), recipe, data, self.change_classes, start)

    @property
    def model_files(self) -> tuple[str, ...]:
        return (*(_TRAINED if self.design else _TUNED), TRAINING)

    def detector(self, device: str = "auto") -> DetectorSettings:
        """The one that is fine-tuned."""
        return DetectorSettings(str(self.start_from), device=device)

    def train(
        self, files: Writer, scratch: Path, cache: Path | None, device: str, processes: Processes
    ) -> list[Check]:
        """Write the model's weights and configuration. `scratch` is emptied once they are safe."""
        model, earlier = files.root, _read_training(files.root)
        own, others = (_TRAINED, _TUNED) if self.design else (_TUNED, _TRAINED)
        if earlier and earlier.key == self.key and _is_whole(model, own, earlier):
            checks = earlier.checks
            processes.broadcast(None)
            notice(f"{model} was trained already, on these pairs and with these options.")
        else:
            if earlier and earlier.key != self.key:
                files.permit(f"{model} holds a model trained on other pairs or with other options.")
            files.check(model / name for name in (*own, *others, TRAINING))
            job = _Job(self, scratch, cache or scratch, Runtime.choose(device).precision)
            objective, checks = processes.broadcast(job).run(device, processes)
            objective.save(scratch, best_of(checks))
            (model / RECORD).unlink(missing_ok=True)  # Or `report` would bring the old model back.
            for name in own:
                files.write(model / name, (scratch / name).read_bytes())
            files.remove(*(model / name for name in others))
            digest = file_digest(model / own[0])
            files.write_json(model / TRAINING, _Training(self.key, digest, self.recipe, checks))
        processes.leave()
        _checkpoint(scratch, self.key).unlink(missing_ok=True)
        if not any(scratch.glob(_checkpoint(scratch, "*").name)):  # Another run may yet resume.
            shutil.rmtree(scratch, ignore_errors=True)
        return checks


def _checkpoint(scratch: Path, key: str) -> Path:
    return scratch / f"checkpoint-{key}.safetensors"


def _read_training(model: Path) -> _Training | None:
    try:
        return TypeAdapter(_Training).validate_json((model / TRAINING).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _is_whole(model: Path, names: Sequence[str], earlier: _Training) -> bool:
    present = all((model / name).is_file() for name in names)
    return present and file_digest(model / names[0]) == earlier.weights_sha256


def assist(device: str, processes: Processes) -> None:
    """What each process but the first does in place of the command."""
    if job := processes.broadcast():
        with on_standard_error(quiet=True):
            job.run(at_precision(device, job.precision), processes)
    processes.leave()


@dataclass(frozen=True)
class _Job:
    """What every process runs."""

    trainer: Trainer
    scratch: Path
    cache: Path
    precision: Precision

    def run(self, device: str, processes: Processes) -> tuple[Objective, list[Check]]:
        trainer, cache = self.trainer, TensorCache(self.cache, processes.count)
        with torch.random.fork_rng(devices=[]):
            objective = self._objective(cache, device)
            own = trainer.training[processes.rank :: processes.count]
            for example in track(own, "Encoding pairs", len(own)):
                if not cache.full:
                    objective.prepare(example)
            if cache.full:
                notice(f"Not all features fit in {self.cache}. The rest are encoded at each use.")
            processes.add_up([torch.zeros(1)])  # Each waits for the others' features.
            checkpoint = _checkpoint(self.scratch, trainer.key)
            fitting = Fitting(objective, trainer.recipe, checkpoint, processes)
            training = balanced(trainer.training, trainer.recipe.labelled_share)
            return objective, fitting.run(training, trainer.validation)

    def _objective(self, cache: TensorCache, device: str) -> Objective:
        design, recipe = self.trainer.design, self.trainer.recipe
        if design is None:
            from streetdiff.learn.tuning import Tuning

            return Tuning(self.trainer.detector(device), recipe, cache)
        network = Network(design, device, recipe.seed)
        if self.trainer.start_from:
            network.load(self.trainer.start_from)
        features = Features(design, self.trainer.change_classes, cache, device)
        return Segmentation(network, features, recipe, self.trainer.training)
