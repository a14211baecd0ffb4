"""One evaluation: which models, on which pairs, under which rules."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from streetdiff.detect import functions
from streetdiff.detect.langscd.config import read_config
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.learn.datasets import LabelledPair, in_split, in_split_if_any, read_datasets, spread
from streetdiff.learn.leaderboard import Entry
from streetdiff.learn.metrics import PLAIN, Predictor
from streetdiff.learn.options import LabelSettings, described, model_names
from streetdiff.learn.predictions import from_detector, score
from streetdiff.learn.protocols import Protocol
from streetdiff.learn.saved import SavedPredictions
from streetdiff.panel.pairs import Pair
from streetdiff.panel.tables import TableSource
from streetdiff.results import RunLog
from streetdiff.runs.threshold import calibrated
from streetdiff.vlm.client import Vlm

_T = TypeVar("_T")
Several: TypeAlias = _T | Sequence[_T] | Mapping[str, _T]
"""One, a list, or a dict that names them."""
Model: TypeAlias = SavedPredictions | DetectorSettings


@dataclass(frozen=True)
class Bench:
    pairs: Sequence[LabelledPair]
    split: str
    controls: Sequence[Pair]
    """The unchanged pairs that may set a detector's threshold."""
    labels: LabelSettings
    protocol: Protocol | None
    threshold: float
    encoding: str | None = None
    """Of the user's tables."""

    @classmethod
    def of(
        cls,
        datasets: TableSource | Sequence[TableSource],
        labels: LabelSettings,
        protocol: Protocol | None,
        *,
        split: str | None,
        limit: int | None,
        threshold: float,
        encoding: str | None = None,
    ) -> Self:
        """A protocol governs the first data set. Further ones then count only by their verdicts."""
        if not (sources := [source for _, source in _listed(datasets)]):
            raise InputError("Give at least one data set.")
        if protocol and protocol.has_classes:
            labels = replace(labels, count_not_in_view=True)
        every = read_datasets(sources, labels, pair_labels=True, encoding=encoding)
        first, *further = ([p for p in every if p.dataset == n] for n in range(len(sources)))
        pairs, name = (protocol.in_split if protocol else in_split)(first, split, encoding)
        pairs = spread(pairs, limit)
        others = spread([pair for own in further for pair in in_split_if_any(own, split)], limit)
        if protocol:
            pairs = [part for pair in pairs for part in protocol.applied(pair)]
            others = [replace(pair, verdict_only=True) for pair in others]
        pairs += others
        return cls(pairs, name, _controls(every, pairs), labels, protocol, threshold, encoding)

    def models(
        self,
        predictions: Several[str | os.PathLike[str]] | None,
        detector: Several[DetectorLike],
        baseline: str | None,
        device: str | None,
    ) -> dict[str, Model]:
        """By name, with `baseline` first. A mistake in any is raised before the first one runs."""
        folders = [] if predictions is None else _listed(predictions)
        detectors = [
            (name, detector_settings(one, None, device)) for name, one in _listed(detector)
        ]
        if folders and not _is_several(detector) and detectors[0][1].source == "default":
            _refuse_options(detectors.pop()[1])
        typed = [(name, os.fspath(folder)) for name, folder in folders]
        names = model_names([*typed, *((name, settings.name) for name, settings in detectors)])
        classed = self.protocol is not None and self.protocol.has_classes
        models: list[Model] = [
            *(
                SavedPredictions(Path(f), self.pairs, self.threshold, classed=classed)
                for _, f in folders
            ),
            *(self._checked(settings) for _, settings in detectors),
        ]
        if not models:
            raise InputError("Give at least one detector, or a folder of predictions.")
        cuts = (isinstance(one, SavedPredictions) or one.source == "function" for one in models)
        if self.threshold != functions.CUT and not any(cuts):
            raise InputError(
                "--threshold cuts the probabilities of --predictions or of a function. For this "
                "detector, give --alarm-threshold."
            )
        if baseline not in (None, *names):
            raise InputError(f"baseline {baseline} is not one of: {', '.join(names)}.")
        return dict(sorted(zip(names, models, strict=True), key=lambda one: one[0] != baseline))

    def run(
        self, models: Mapping[str, Model], vlm: Vlm | None, store: Store, log: RunLog
    ) -> Iterator[Entry]:
        """The models that come through. A stop ends the run, and keeps those that are finished."""
        for number, (name, model) in enumerate(models.items()):
            own = RunLog()
            entry = self._entry(name, model, vlm, store, own)
            if not (number and own.stopped):
                own.require(entry.board.scored)
            for item, cause in own.causes.items():
                log.fail(f"{name}, {item}" if len(models) > 1 else item, cause)
            log.stopped = own.stopped
            if entry.board.scored:
                yield entry
            if log.stopped:
                return

    def _entry(self, name: str, model: Model, vlm: Vlm | None, store: Store, log: RunLog) -> Entry:
        predictor: Predictor
        source: dict[str, Any]
        if isinstance(model, SavedPredictions):
            predictor, source, calibration, cut = (
                model,
                {"predictions": model.root.resolve().name},
                None,
                True,
            )
        else:
            settings, calibration = calibrated(model, vlm, store, log, self.controls, self.encoding)
            predictor = from_detector(settings, vlm, store, self.threshold)
            source, cut = {"detector": described(settings)}, settings.source == "function"
        averaging = self.protocol.averaging if self.protocol else PLAIN
        classes = self.labels.change_classes
        board = score(self.pairs, predictor, classes, log, averaging, f"Scoring {name}")
        failed = len(self.pairs) - len(board.scored)
        threshold = self.threshold if cut else None
        return Entry(name, board, failed, threshold, predictor, source, calibration)

    def _checked(self, settings: DetectorSettings) -> DetectorSettings:
        if settings.source == "function":
            functions.FunctionMarker.of(settings)
            if settings.false_alarm_rate and self.threshold != functions.CUT:
                raise InputError("Give --threshold or --false-alarm-rate, not both.")
        elif settings.source == "folder":
            read_config(Path(settings.name))
        if self.protocol is None:
            return settings
        if self.protocol.has_own_classes and settings.source != "function":
            raise InputError(
                f"--detector {settings.name} does not give the classes of {self.protocol.name}. "
                f"Use --protocol {self.protocol.name}-binary."
            )
        return replace(settings, gate=False)


def _is_several(given: object) -> bool:
    return isinstance(given, Sequence | Mapping) and not isinstance(given, str)


def _listed(given: Any) -> list[tuple[str | None, Any]]:
    """With the names that the caller gave."""
    if isinstance(given, Mapping):
        return [(str(name), one) for name, one in given.items()]
    return [(None, one) for one in (given if _is_several(given) else [given])]


def _refuse_options(settings: DetectorSettings) -> None:
    if settings != DetectorSettings(device=settings.device, gate=settings.gate):
        advice = " For recall at a false-alarm rate, give --recall-at." * bool(
            settings.false_alarm_rate
        )
        raise InputError(
            f"--predictions are scored as they are, so leave out the detector's options.{advice}"
        )


def _controls(every: Sequence[LabelledPair], scored: Sequence[LabelledPair]) -> list[Pair]:
    """Those of other splits, if there are any."""
    unchanged, splits = [one for one in every if not one.changed], {one.split for one in scored}
    return [one.pair for one in [one for one in unchanged if one.split not in splits] or unchanged]
