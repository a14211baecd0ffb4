"""The audits: how far an instrument moves when the street does not."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from streetdiff.audits import accuracy, noise, optics, perturbation
from streetdiff.audits.perturbation import DETECTOR, Alarms, false_alarms
from streetdiff.audits.sample import (
    Sample,
    draw_sample,
    flat,
    list_photographs,
    perturbations,
    statistics_of,
    with_regions,
)
from streetdiff.detect.detection import SIDES
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.judge import require_judge
from streetdiff.detect.pipeline import Pipeline, detector_fingerprint
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine.paths import short_names, without_folders
from streetdiff.engine.running import EngineName
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.imagery.perturbations import Base, Level, levels_of, need_lens, need_regions
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.options import WEIGH, command
from streetdiff.panel.pairs import read_pairs
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.audits import AuditRecord, Example, Measured, Tables, draw
from streetdiff.publishing.page import Photo
from streetdiff.results import Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, SUMMARY, OutputFolder, output_folder
from streetdiff.vlm.change import CHANGE_PROMPTS, ChangePrompt
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.instrument import BUILT_IN, load_instrument
from streetdiff.vlm.perception import score_fingerprint, validity_of
from streetdiff.vlm.settings import VlmLike, VlmSettings, as_settings
from streetdiff.wording import count, spaced

Vlms: TypeAlias = VlmLike | Sequence[VlmLike]
"""One model, or several to compare."""

_PHOTO_SIDE = 512
_FALSE_POSITIVES_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class AuditResult(Result):
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """What is in the folder tables/, by name. Empty after a dry run."""
    report: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ValidityResult(Result):
    agreement: pd.DataFrame
    """A row per column of ratings: Spearman's correlation, its 95% interval and a verdict."""
    scores: pd.DataFrame
    """A row per photograph scored, indexed by its path."""
    report: Path | None
    """None after a dry run, whose tables are empty."""


@command(WEIGH)
def audit_noise(
    photographs: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: VlmLike = "local",
    sample: int = 150,
    seed: int = 0,
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    overwrite: bool = False,
) -> AuditResult:
    """Score photographs again, re-encoded, in another order and without the artefact block.

    Each takes eight calls, or seven where the questions have no order.

    Args:
        photographs: A folder, or a table with `path`.
        sample (N): How many photographs to draw.

    Returns:
        `tables` by name, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_noise("photos", out="noise", sample=20).tables["ladder"]
    """
    models = _one_model(vlm, "noise")
    drawn = draw_sample(list_photographs(photographs, encoding), sample, admit=flat, seed=seed)
    pictures = {base.picture.name: base.picture for base in drawn.bases}
    with _auditing("noise", out, models, device, engine, overwrite=overwrite) as audit:
        audit.covers(sample=drawn)
        (model,) = audit.vlms
        floor = noise.noise_floor(model, pictures, audit.log)
        block = noise.block_effect(model, pictures, floor, audit.log)
        if audit.is_dry_run:
            return audit.plan()
        scores = floor.baseline.reset_index(names="path")
        tables = {"ladder": floor.ladder(), "artefact_block": block, "scores": scores}
        return audit.publish(Measured(tables), options={"sample": sample, "seed": seed})


@command(WEIGH)
def audit_perturb(
    photographs: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: Vlms = "local",
    detector: DetectorLike | None = None,
    families: str | Iterable[str] | None = None,
    strongest: bool = False,
    sample: int = 150,
    only_clean: bool = True,
    artefact_block: bool = True,
    seed: int = 0,
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> AuditResult:
    """Measure what fog, blur and 14 other degradations do to scores, or to a detector.

    A photograph takes up to 61 calls. A detector is audited if one is named, or if there is no VLM.

    Args:
        photographs: A folder, or a table with `path`.
        vlm: One model, a list of models to compare, or `none` to audit the detector alone.
        detector (only model, gate, judge): Also count this detector's false alarms. It is given as
            for `compare`.
        families (NAMES): Such as `scattering,exposure`. By default, all sixteen.
        strongest: Use only the far ends of each family, which makes 20 levels of the 57.
        sample (N): How many photographs to draw.
        only_clean (--filter/--no-filter): Whether to leave out what the table's labels say is not
            clean daylight.
        artefact_block: Whether the prompt says to judge the place, and not the photograph.
        seed (N): For the sample, and for the dirt, drops and glare.

    Returns:
        `tables` by name, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_perturb("photos", out="fog", vlm="none").tables["false_alarms"]
    """
    models, levels = _models(vlm), levels_of(families, strongest=strongest)
    listed = list_photographs(photographs, encoding)
    drawn = draw_sample(listed, sample, admit=flat, only_clean=only_clean, seed=seed)
    with _auditing("perturb", out, models, device, engine, blur=blur, overwrite=overwrite) as audit:
        audit.covers(*map(str, levels), *[DETECTOR] * bool(detector), sample=drawn)
        masker = audit.detector(detector) if detector or not audit.vlms else None
        bases = audit.prepared(drawn.bases, levels)
        pictures, skipped = perturbations(bases, levels)
        if not pictures:
            raise InputError(f"No level applies to these photographs: {skipped['reason'][0]}.")
        sources = {one.base.picture.name: one.base.picture for one in pictures}
        shown = {perturbation.case_of(one): one for one in pictures}
        pairs = {case: (one.base.picture, one) for case, one in shown.items()}
        respond = partial(perturbation.respond, log=audit.log, artefact_block=artefact_block)
        if audit.is_dry_run:
            undrawn = {case: perturbation.Undrawn(one) for case, one in shown.items()}
            for model in audit.vlms:
                respond(model, sources, undrawn)
            audit.alarms(masker, pairs, perturbation.CASE)
            return audit.plan(detector_pairs=len(shown) if masker else 0)
        responses = {model.name: respond(model, sources, shown) for model in audit.vlms}
        tables = perturbation.response_tables(responses) | {"skipped": skipped}
        if alarms := audit.alarms(masker, pairs, perturbation.CASE):
            tables |= perturbation.alarm_tables(alarms.verdicts)
        assumed = sum(base.lens_is_assumed for base in bases) if need_lens(levels) else 0
        measured = Measured(tables, alarms=audit.pictured(alarms), assumed_lenses=assumed)
        options = {"sample": sample, "only_clean": only_clean, "seed": seed, "levels": levels}
        return audit.publish(measured, masker, options=options)


@command(WEIGH)
def audit_optics(
    panoramas: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: Vlms = "local",
    detector: DetectorLike | None = None,
    prompt: ChangePrompt = "threshold",
    sample: int = 40,
    seed: int = 0,
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> AuditResult:
    """Render each panorama through a narrow and a wide camera, and ask what changed.

    A panorama takes eight calls. A detector is audited if one is named, or if no VLM gives
    verdicts.

    Args:
        panoramas: A folder, or a table with `path`. Flat photographs are set aside.
        vlm: One model, a list of models, or `none`. A local model gives scores, but no verdict.
        detector (only model, gate, judge): As for `compare`.
        prompt: Which of the three change prompts a served model gets.
        sample (N): How many photographs to draw.

    Returns:
        `tables` by name, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_optics("panoramas", out="optics").tables["false_change"]
    """
    if prompt not in CHANGE_PROMPTS:
        raise InputError(f"--prompt {prompt}: choose one of {', '.join(CHANGE_PROMPTS)}.")
    models, listed = _models(vlm), list_photographs(panoramas, encoding)
    drawn = draw_sample(listed, sample, admit=optics.as_panorama, seed=seed)
    pairs = optics.pairs_of(drawn.bases)
    with _auditing("optics", out, models, device, engine, blur=blur, overwrite=overwrite) as audit:
        audit.covers(*[DETECTOR] * bool(detector), sample=drawn)
        store, log = audit.store, audit.log
        judges = [model for model in audit.vlms if model.compares_images]
        masker = audit.detector(detector) if detector or not judges else None
        verdicts = {one.name: optics.vlm_verdicts(one, pairs, prompt, log) for one in judges}
        moves = {one.name: optics.perception_differences(one, pairs, log) for one in audit.vlms}
        alarms = audit.alarms(masker, pairs, optics.CASE)
        if audit.is_dry_run:
            return audit.plan(detector_pairs=len(pairs) if masker else 0)
        for model in audit.vlms:
            if not model.compares_images:
                model.warn(f"{model.name} sees one image at a time, so it has no change rate.")
        verdicts |= {DETECTOR: alarms.verdicts} if alarms else {}
        tables = {"keypoints": optics.keypoint_inliers(pairs, store, log)}
        tables |= {"perception": noise.by_model(moves, "instrument")} if moves else {}
        tables |= optics.verdict_tables(verdicts)
        first = drawn.bases[0].picture.name
        cameras = tuple(
            audit.example(f"{Path(first).name}, {how}", pairs[first, how], ("narrow", "wide"))
            for how in ("raw", "normalised")
        )
        measured = Measured(tables, cameras, audit.pictured(alarms))
        return audit.publish(measured, masker, options={"sample": sample, "seed": seed})


@command(WEIGH)
def audit_prompts(
    pairs: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: VlmLike,
    day_first: bool | None = None,
    engine: EngineName = "local",
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> AuditResult:
    """Ask a served model whether each pair changed, under each of the three prompts.

    Pairs are shown through the views that `study --ask-change` uses.

    Args:
        pairs: A table of `id,before,after` with `changed` or `mask`, or a frames table with
            `change_point`.
        vlm: `PROVIDER:MODEL`, or VlmSettings.

    Returns:
        `tables` by name, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_prompts("pairs.csv", out="prompts", vlm="ollama:MODEL")
    """
    models = _one_model(vlm, "prompts")
    with _auditing("prompts", out, models, "auto", engine, blur=blur, overwrite=overwrite) as audit:
        (model,), store, log = audit.vlms, audit.store, audit.log
        known, labels = accuracy.known_pairs(
            pairs, store, log, day_first=day_first, encoding=encoding
        )
        audit.covers(*labels.index)
        verdicts = accuracy.ask_each_prompt(model, known, labels, store, log)
        if audit.is_dry_run:
            return audit.plan()
        scores, doubtful = accuracy.prompt_scores(verdicts), accuracy.false_positives(verdicts)
        examples = tuple(
            audit.example(name, (known[name].before.picture, known[name].after.picture), SIDES)
            for name in doubtful["id"].head(_FALSE_POSITIVES_SHOWN)
        )
        tables = {"prompts": scores, "verdicts": verdicts, "false_positives": doubtful}
        return audit.publish(Measured(tables, examples), options={})


@command(WEIGH)
def audit_swap(
    pairs: TableSource,
    *,
    out: str | os.PathLike[str],
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    overwrite: bool = False,
) -> AuditResult:
    """Compare each pair in both orders, and count the verdicts that depend on the order.

    Args:
        pairs: A table of `id,before,after`. It needs no labels.
        detector (only model, gate, judge): As for `compare`.
        vlm: The served model of --judge.

    Returns:
        `tables` by name, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> judge = DetectorSettings(judge=True)
        >>> streetdiff.audit_swap("pairs.csv", out="swap", detector=judge, vlm="ollama:MODEL")
    """
    given, model = read_pairs(pairs, encoding=encoding), as_settings(vlm)
    model = replace(model, model="none") if model.is_local else model
    if model.model != "none" and not detector_settings(detector).judge:
        raise InputError("In audit swap, --vlm serves only --judge. Give both, or neither.")
    with _auditing("swap", out, [model], device, engine, overwrite=overwrite) as audit:
        settings = audit.detector(detector)
        audit.covers(*(pair.id for pair in given))
        if audit.is_dry_run and not settings.judge:
            return audit.plan(detector_pairs=2 * len(given))
        verdicts = accuracy.in_both_orders(given, audit.pipeline(settings, rectify=True))
        if audit.is_dry_run:
            return audit.plan(detector_pairs=2 * len(given))
        tables = {"swap": accuracy.swap_counts(verdicts), "verdicts": verdicts}
        return audit.publish(Measured(tables), settings, options={})


@command(WEIGH)
def audit_conditions(
    photographs: TableSource,
    *,
    out: str | os.PathLike[str],
    sample: int = 150,
    seed: int = 0,
    dry_run: bool = False,
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    overwrite: bool = False,
) -> AuditResult:
    """Profile each labelled condition, and fit the perturbations that imitate one to it.

    Args:
        photographs: A table of `path` and any of `weather`, `lighting_condition`, `quality`,
            `glare` and `reflection`, or a folder with a subfolder for each kind of weather.
        sample (N): How many clean photographs are perturbed. All are profiled.
        dry_run: Only count the work. No VLM is asked in any case.

    Returns:
        `tables` by name, and the `report`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_conditions("weather", out="conditions").tables["fits"]
    """
    table = perturbation.labelled(list_photographs(photographs, encoding))
    labels = table.rows.set_index("path")[perturbation.label_columns(table.rows)]
    reference = perturbation.reference_rows(table)
    clean = draw_sample(reference, sample, admit=flat, only_clean=True, seed=seed)
    if dry_run:
        return _plan([], RunLog(clean.unreadable))
    with _auditing("conditions", out, [], device, engine, overwrite=overwrite) as audit:
        audit.covers(sample=clean)
        store, log = audit.store, audit.log
        statistics = statistics_of(
            {path: PhotoFile(Path(path)) for path in labels.index}, store, log
        )
        corpus = perturbation.Corpus(statistics, labels.loc[statistics.index])
        bases = audit.prepared(clean.bases, corpus.levels_to_try())
        fits, curves = perturbation.fit_families(corpus, bases, store, log)
        tables = {
            "profiles": corpus.profiles(),
            "fits": fits,
            "statistics": corpus.labels.join(statistics).reset_index(names="path"),
        }
        return audit.publish(
            Measured(tables, curves=curves), options={"sample": sample, "seed": seed}
        )


@command(WEIGH)
def audit_validity(
    ratings: TableSource,
    *,
    out: str | os.PathLike[str],
    rated: Mapping[str, str] | None = None,
    vlm: VlmLike = "local",
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    overwrite: bool = False,
) -> ValidityResult:
    """Score the photographs in a table, and compare the scores with its human ratings.

    Args:
        ratings: A table of `path` and columns of ratings, on any scale where higher means more.
            Rows for one photograph are averaged.
        rated (COLUMN=DIMENSION): The dimension that each column rates. By default it is read from
            headers such as `safe` or `mean_safety`.

    Returns:
        The `agreement` of each rated column, as Spearman's correlation with its interval, and the
        `scores`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_validity("ratings.csv", out="validity").agreement
    """
    models = _one_model(vlm, "validity")
    dimensions = list(load_instrument(models[0].instrument).dimensions)
    people, rated = accuracy.read_ratings(ratings, rated, dimensions, encoding)
    with _auditing("validity", out, models, device, engine, overwrite=overwrite) as audit:
        audit.covers(*map(os.path.basename, people.index))
        (model,) = audit.vlms
        scores, evidence = accuracy.read_scores(model, people.index, audit.log)
        if audit.is_dry_run:
            return _as_validity(audit.plan(), pd.DataFrame(), pd.DataFrame())
        people, instrument = people.loc[scores.index], score_fingerprint(model)
        frames = scores.assign(instrument=instrument).join(evidence.add_suffix("_evidence"))
        tables = {
            "scores": frames.reset_index(),
            "validity": accuracy.agreement(scores, people, rated),
            "human_agreement": accuracy.human_agreement(people, rated),
        }
        audit.facts |= {"photographs": len(scores), "instrument": instrument}
        measured = Measured(tables, ratings=people.reset_index(drop=True))
        result = audit.publish(measured, vlm=model.describe(), rated=rated)
        return _as_validity(result, tables["validity"], scores)


@command(WEIGH)
def instrument(*, out: str | os.PathLike[str], overwrite: bool = False) -> Result:
    """Write a copy of the built-in prompts, dimensions and generation settings, to edit.

    Args:
        out (FILE): A TOML file, to pass later as --instrument.
        overwrite: Replace a file that is there already.

    Returns:
        A result whose summary has the file's `path`.

    Raises:
        InputError: If `out` exists, with other contents.

    Example:
        >>> streetdiff.instrument(out="mine.toml")
    """
    path = Path(out)
    Writer(path.parent, overwrite=overwrite).write(path, BUILT_IN.read_bytes())
    return Result(headline=f"Edit {path}, and pass it with --instrument.", summary={"path": path})


# What the audits share


@dataclass
class _Audit:
    """One run in its folder."""

    folder: OutputFolder
    vlms: Sequence[Vlm]
    device: str
    is_dry_run: bool
    log: RunLog = field(default_factory=RunLog)
    sample: Sample | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    """For the summary."""

    @property
    def store(self) -> Store:
        return self.folder.results

    def covers(self, *subjects: str, sample: Sample | None = None) -> None:
        """Say what the audit is of besides its models, and refuse to drop an earlier run's."""
        if sample:
            self.sample, self.facts["photographs"] = sample, len(sample.bases)
            self.log.causes |= sample.unreadable
            subjects += tuple(without_folders(base.picture.name) for base in sample.bases)
        if not self.is_dry_run:
            self.folder.covers([*(vlm.name for vlm in self.vlms), *subjects])

    def detector(self, detector: DetectorLike | None) -> DetectorSettings:
        """One that is not there is refused now, before any paid call."""
        settings = detector_settings(detector or "default", None, self.folder.device(self.device))
        if settings.judge:
            if len(self.vlms) > 1:
                raise InputError(
                    "--judge takes one --vlm. Audit each judge in a folder of its own."
                )
            require_judge(next(iter(self.vlms), None))
        detector_fingerprint(settings)
        return settings

    def pipeline(self, detector: DetectorSettings, *, rectify: bool) -> Pipeline:
        """Of all the words, only a judge's enter an audit."""
        words = ExplainPairs(detector, self.vlms[0]) if detector.judge else None
        return Pipeline(detector, self.store, self.log, words=words, rectify=rectify)

    def alarms(
        self,
        detector: DetectorSettings | None,
        pairs: Mapping[perturbation.Case, tuple[Picture, Picture]],
        names: Sequence[str],
    ) -> Alarms | None:
        """With no knowledge of the cameras. A dry run detects only to count a judge's calls."""
        if detector is None or (self.is_dry_run and not detector.judge):
            return None
        return false_alarms(pairs, names, self.pipeline(detector, rectify=False))

    def prepared(self, bases: Sequence[Base], levels: Iterable[Level]) -> Sequence[Base]:
        """With their masks of sky, ground and plants, if one of the levels needs those."""
        if not need_regions(levels):
            return bases
        return with_regions(bases, self.folder.device(self.device), self.store, self.log)

    def plan(self, detector_pairs: int = 0) -> AuditResult:
        return _plan(self.vlms, self.log, detector_pairs)

    def example(self, title: str, pair: Sequence[Picture], labels: Sequence[str]) -> Example:
        photo = partial(Photo.of, blur=self.folder.blur, longest_side=_PHOTO_SIDE)
        return Example(title, tuple(map(photo, pair, labels)))

    def pictured(self, alarms: Alarms | None) -> tuple[Example, ...]:
        marked = partial(Photo.marked, blur=self.folder.blur, longest_side=_PHOTO_SIDE)
        return tuple(
            Example(
                " ".join(spaced(part) if isinstance(part, str) else f"{part:g}" for part in group),
                tuple(marked(sight, side, side) for side in SIDES),
                f"{Path(photograph).name}. {sight.detection.reason}",
            )
            for (photograph, *group), sight in (alarms.worst if alarms else {}).items()
        )

    def publish(
        self, measured: Measured, detector: DetectorSettings | None = None, **described: Any
    ) -> AuditResult:
        """Keep the record, and draw the folder from it. `described` goes in the manifest."""
        folder, log, vlms = self.folder, self.log, self.vlms
        tables = measured.tables | ({"sample": self.sample.rows} if self.sample else {})
        warnings = [warning for vlm in vlms for warning in vlm.warnings]
        cautions = log.stopped, *warnings, *(validity_of(vlm).measured for vlm in vlms)
        calls = sum(vlm.calls for vlm in vlms)
        record = AuditRecord(
            replace(measured, tables=_with_short_names(tables)),
            models=tuple(vlm.name for vlm in vlms),
            strata=self.sample.strata if self.sample else None,
            facts=self.facts
            | {"failed": len(log.causes), "vlm_calls": calls, "warnings": warnings},
            cautions=tuple(filter(None, cautions)),
            failures=log.failures,
        )
        fingerprint = detector and detector_fingerprint(detector)
        folder.describe(vlms=[vlm.describe() for vlm in vlms], detector=fingerprint, **described)
        folder.keep(record)
        summary = draw(folder)
        return AuditResult(
            headline=f"{summary['finding']}\nReport: {folder.path / REPORT}",
            summary=summary,
            failures=log.failures,
            stopped=log.stopped,
            tables=tables,
            report=folder.path / REPORT,
        )


@contextmanager
def _auditing(
    name: str,
    out: str | os.PathLike[str],
    models: Sequence[VlmSettings],
    device: str,
    engine: EngineName,
    *,
    blur: bool = True,
    overwrite: bool,
) -> Iterator[_Audit]:
    """Claim `out` for `audit NAME`, and open the models over its reply cache."""
    kind, writes = f"audit {name}", (REPORT, SUMMARY)
    with output_folder(
        out, kind, overwrite=overwrite, writes=writes, engine=engine, blur=Blur(blur, device=device)
    ) as folder:
        where = folder.device(device) if any(one.is_local for one in models) else device
        vlms = [Vlm(one, folder.replies, device=where) for one in models if one.model != "none"]
        names = [vlm.name for vlm in vlms]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--vlm names {repeated[0]} twice. Give each model once.")
        yield _Audit(folder, vlms, device, is_dry_run=any(one.dry_run for one in models))


def _models(vlm: Vlms) -> list[VlmSettings]:
    """If one model is only to be counted, none is asked."""
    models = list(map(as_settings, [vlm] if isinstance(vlm, str | VlmSettings) else vlm))
    return [replace(one, dry_run=any(each.dry_run for each in models)) for one in models]


def _one_model(vlm: VlmLike, audit: str) -> list[VlmSettings]:
    if (settings := as_settings(vlm)).model == "none":
        raise InputError(f"audit {audit} needs a model to audit, so --vlm cannot be none.")
    return [settings]


def _plan(vlms: Sequence[Vlm], log: RunLog, detector_pairs: int = 0) -> AuditResult:
    """What a real run would send, and what it would compare."""
    estimates = {vlm.name: vlm.estimate for vlm in vlms}
    lines = [f"{name}: {estimate.headline}" for name, estimate in estimates.items()]
    lines = lines or ["Dry run: no VLM would be asked."]
    if detector_pairs:
        lines.append(f"The detector would compare {count(detector_pairs, 'pair')}.")
    models = {name: estimate.summary for name, estimate in estimates.items()}
    counted = ("calls", "cached", "input_tokens", "output_tokens", "output_tokens_max")
    costs = {name: [model[name] for model in models.values()] for name in ("cost", "cost_max")}
    summary = {
        "dry_run": True,
        "vlm_calls": 0,
        **{name: sum(model[name] for model in models.values()) for name in counted},
        **{name: None if None in each else sum(each) for name, each in costs.items()},
        "models": models,
        "detector_pairs": detector_pairs,
    }
    return AuditResult(headline="\n".join(lines), summary=summary, failures=log.failures)


def _as_validity(
    result: AuditResult, agreement: pd.DataFrame, scores: pd.DataFrame
) -> ValidityResult:
    common = {name: value for name, value in vars(result).items() if name != "tables"}
    return ValidityResult(**common, agreement=agreement, scores=scores)


def _with_short_names(tables: Tables) -> Tables:
    """The tables as they are written, where a photograph goes by its file's name."""
    columns = {name: rows.filter(["path", "photograph"]) for name, rows in tables.items()}
    short = short_names(name for rows in columns.values() for name in rows.stack().dropna())
    return {
        name: rows.assign(**{column: rows[column].map(short) for column in columns[name]})
        for name, rows in tables.items()
    }
