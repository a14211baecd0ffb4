"""The audits: how far an instrument moves when the street does not."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from streetdiff.audits import conditions, optics, prompts
from streetdiff.audits.false_alarms import DETECTOR, false_alarms
from streetdiff.audits.noise import block_effect, by_model, noise_floor
from streetdiff.audits.perturbation import CASE, case_of, respond, response_tables
from streetdiff.audits.prompts import known_pairs
from streetdiff.audits.sample import (
    CLEAN,
    Sample,
    draw,
    flat,
    is_clean,
    list_photographs,
    perturbations,
    with_regions,
)
from streetdiff.detect import pipeline
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine import running
from streetdiff.engine.paths import short_names, without_folders
from streetdiff.engine.running import EngineName
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.imagery.perturbations import levels_of, need_lens, need_regions
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.options import WEIGH, command
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import Table, TableSource, write_table
from streetdiff.publishing.audits.parts import assumed_lens, sample_section
from streetdiff.publishing.audits.photographs import conditions_page, optics_page, perturb_page
from streetdiff.publishing.audits.vlm import noise_page, prompts_page
from streetdiff.publishing.page import FIGURES, Note, Page, write_page
from streetdiff.publishing.pairs import failures_section
from streetdiff.results import Failure, Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import (
    REPORT,
    SUMMARY,
    TABLES,
    OutputFolder,
    output_folder,
)
from streetdiff.runs.readings import MeasureStatistics, ask_about
from streetdiff.stats.rates import alarm_rates, family_rates
from streetdiff.vlm.change import CHANGE_PROMPTS, ChangePrompt, require_two_images
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import validity_of
from streetdiff.vlm.settings import VlmLike, VlmSettings, as_settings
from streetdiff.wording import count

Vlms: TypeAlias = VlmLike | Sequence[VlmLike]
"""One model, or several to compare."""

_PER_FRAME = "scores"
"""This table is Parquet, as in a study. The others are CSV."""
_NAMING = ["path", "photograph"]
"""The columns that hold a photograph's path."""


@dataclass(frozen=True, kw_only=True)
class AuditResult(Result):
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """What is in the folder tables/, by name. Empty after a dry run."""
    report: Path | None = None


@dataclass(frozen=True)
class Audit:
    """One run in its folder."""

    folder: OutputFolder
    vlms: Sequence[Vlm]
    dry_run: bool
    sample: Sample | None
    log: RunLog

    def rehearsal(self, detector_pairs: int = 0) -> AuditResult:
        """The result of a dry run."""
        estimates = {vlm.name: vlm.estimate for vlm in self.vlms}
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
        return AuditResult(headline="\n".join(lines), summary=summary, failures=self._failures)

    def publish(
        self,
        page: Page,
        tables: Mapping[str, pd.DataFrame],
        summarised: Sequence[str],
        *,
        detector: DetectorSettings | None = None,
        **options: Any,
    ) -> AuditResult:
        """Replace the folder's report and tables. Those `summarised` go in the summary too."""
        root, failures = self.folder.path, self._failures
        warnings = [warning for vlm in self.vlms for warning in vlm.warnings]
        known = [validity_of(vlm).measured for vlm in self.vlms]
        cautions = [Note(text) for text in (self.log.stopped, *warnings, *known) if text]
        sections = [*page.sections]
        summary: dict[str, Any] = {"finding": page.finding}
        if self.sample:
            tables = {**tables, "sample": self.sample.rows}
            sections.append(sample_section(self.sample))
            summary["photographs"] = len(self.sample.bases)
        sections += failures_section([(one.item, one.cause) for one in failures])
        summary |= {
            "failed": len(failures),
            "vlm_calls": sum(vlm.calls for vlm in self.vlms),
            **{name: _records(tables[name]) for name in summarised if name in tables},
            "warnings": warnings,
        }
        page = replace(page, lead=[*page.lead, *cautions], sections=sections)
        _replace_files(self.folder.files, page, with_short_names(tables))
        self.folder.files.write_json(root / SUMMARY, summary)
        self.folder.describe(
            vlms=[vlm.describe() for vlm in self.vlms],
            detector=detector and pipeline.detector_fingerprint(detector),
            options=options,
        )
        return AuditResult(
            headline=f"{page.finding}\nReport: {root / REPORT}",
            summary=summary,
            failures=failures,
            stopped=self.log.stopped,
            tables=tables,
            report=root / REPORT,
        )

    @property
    def _failures(self) -> tuple[Failure, ...]:
        return self.log.failures


@contextmanager
def auditing(
    out: str | os.PathLike[str],
    name: str,
    settings: Sequence[VlmSettings],
    sample: Sample | None,
    *,
    device: str,
    engine: EngineName,
    overwrite: bool,
    subjects: Iterable[str] = (),
    blur: bool = True,
) -> Iterator[Audit]:
    """Claim `out` for `audit NAME`, and open the models over its reply cache.

    `subjects` are what it has results for, besides the models and the sample.
    """
    dry_run = any(one.dry_run for one in settings)
    kind, writes = f"audit {name}", (REPORT, SUMMARY)
    with output_folder(
        out, kind, overwrite=overwrite, writes=writes, engine=engine, blur=Blur(blur, device=device)
    ) as folder:
        device = folder.device(device) if any(one.is_local for one in settings) else device
        vlms = [
            Vlm(replace(one, dry_run=dry_run), folder.replies, device=device)
            for one in settings
            if one.model != "none"
        ]
        names = [vlm.name for vlm in vlms]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--vlm names {repeated[0]} twice. Give each model once.")
        if sample and not dry_run:
            drawn = (without_folders(base.picture.name) for base in sample.bases)
            folder.covers([*names, *drawn, *subjects])
        yield Audit(
            folder, vlms, dry_run, sample, RunLog(dict(sample.unreadable if sample else {}))
        )


def all_settings(vlm: Vlms) -> list[VlmSettings]:
    return list(map(as_settings, [vlm] if isinstance(vlm, str | VlmSettings) else vlm))


def one_model(vlm: VlmLike, audit: str) -> list[VlmSettings]:
    if (settings := as_settings(vlm)).model == "none":
        raise InputError(f"audit {audit} needs a model to audit, so --vlm cannot be none.")
    return [settings]


def statistics_of(pictures: Mapping[Any, Picture], audit: Audit) -> pd.DataFrame:
    """The six image statistics, with a row for each label whose picture can be read."""
    outcomes = running.run(MeasureStatistics(), list(pictures.values()), audit.folder.results)
    measured = {done.item.name: astuple(done.value) for done in audit.log.kept(outcomes)}
    rows = {label: measured[one.name] for label, one in pictures.items() if one.name in measured}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows)), STATISTICS, dtype=float)


def _replace_files(files: Writer, page: Page, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write the page and the tables, and remove those of an earlier run."""
    for name, rows in tables.items():
        suffix = "parquet" if name == _PER_FRAME else "csv"
        write_table(files, files.root / TABLES / f"{name}.{suffix}", rows)
    write_page(files, page)
    files.prune(files.root / TABLES)
    files.prune(files.root / FIGURES)


def with_short_names(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tables as they are written, where a photograph goes by its file's name."""
    columns = {name: rows.filter(_NAMING) for name, rows in tables.items()}
    short = short_names(name for rows in columns.values() for name in rows.stack().dropna())
    return {
        name: rows.assign(**{column: rows[column].map(short) for column in columns[name]})
        for name, rows in tables.items()
    }


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))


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
    settings = one_model(vlm, "noise")
    drawn = draw(list_photographs(photographs, encoding), sample, admit=flat, seed=seed)
    pictures = {base.picture.name: base.picture for base in drawn.bases}
    with auditing(
        out, "noise", settings, drawn, device=device, engine=engine, overwrite=overwrite
    ) as audit:
        (model,) = audit.vlms
        noise = noise_floor(model, pictures, audit.log)
        block = block_effect(model, pictures, noise, audit.log)
        if audit.dry_run:
            return audit.rehearsal()
        tables = {
            "ladder": noise.ladder(),
            "artefact_block": block,
            "scores": noise.baseline.reset_index(names="path"),
        }
        page = noise_page(model.name, tables["ladder"], block)
        return audit.publish(page, tables, ["ladder", "artefact_block"], sample=sample, seed=seed)


_PERTURB_SUMMARY = ("response", "direction", "agreement", "correlations", "false_alarms")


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
        detector (only model, gate): Also count this detector's false alarms. It is given as for
            `compare`.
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
    settings, levels = all_settings(vlm), levels_of(families, strongest=strongest)
    listed = list_photographs(photographs, encoding)
    drawn = draw(listed, sample, admit=flat, only_clean=only_clean, seed=seed)
    subjects = [f"{one.family} {one.value:g}" for one in levels] + [DETECTOR] * bool(detector)
    with auditing(
        out,
        "perturb",
        settings,
        drawn,
        device=device,
        engine=engine,
        blur=blur,
        overwrite=overwrite,
        subjects=subjects,
    ) as audit:
        store, log = audit.folder.results, audit.log
        masker = None
        if detector or not audit.vlms:
            masker = detector_settings(detector or "default", None, audit.folder.device(device))
            # A detector that is not there is refused before any paid call.
            pipeline.detector_fingerprint(masker)
        bases = drawn.bases
        if need_regions(levels):
            bases = with_regions(bases, audit.folder.device(device), store, log)
        pictures, skipped = perturbations(bases, levels)
        if not pictures:
            raise InputError(f"No level applies to these photographs: {skipped['reason'][0]}.")
        responses = {
            model.name: respond(model, pictures, log, artefact_block=artefact_block)
            for model in audit.vlms
        }
        if audit.dry_run:
            return audit.rehearsal(detector_pairs=len(pictures) if masker else 0)
        responses = {name: one for name, one in responses.items() if len(one.scores)}
        tables, alarms = response_tables(responses) | {"skipped": skipped}, None
        if masker:
            pairs = {case_of(one): (one.base.picture, one) for one in pictures}
            alarms = false_alarms(pairs, CASE, masker, store, log)
            if len(verdicts := alarms.verdicts):
                tables["verdicts"], tables["false_alarms"] = verdicts, family_rates(verdicts)
                tables["false_alarms_by_level"] = alarm_rates(verdicts, ["family", "level"])
        page = perturb_page(responses, alarms, tables)
        if need_lens(levels) and (assumed := sum(base.lens_is_assumed for base in bases)):
            note = Note(assumed_lens(count(assumed, "photograph")), "neutral")
            page = replace(page, lead=[*page.lead, note])
        options = {"sample": sample, "only_clean": only_clean, "seed": seed, "levels": levels}
        return audit.publish(page, tables, _PERTURB_SUMMARY, detector=masker, **options)


_OPTICS_SUMMARY = ("false_change", "tests", "kinds", "perception", "keypoints")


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
        detector (only model, gate): As for `compare`.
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
    settings = all_settings(vlm)
    drawn = draw(list_photographs(panoramas, encoding), sample, admit=optics.as_panorama, seed=seed)
    pairs = optics.pairs_of(drawn.bases)
    with auditing(
        out,
        "optics",
        settings,
        drawn,
        device=device,
        engine=engine,
        blur=blur,
        overwrite=overwrite,
        subjects=[DETECTOR] * bool(detector),
    ) as audit:
        store, log = audit.folder.results, audit.log
        judges, masker = [model for model in audit.vlms if model.compares_images], None
        if detector or not judges:
            masker = detector_settings(detector or "default", None, audit.folder.device(device))
            # A detector that is not there is refused before any paid call.
            pipeline.detector_fingerprint(masker)
        verdicts = {one.name: optics.vlm_verdicts(one, pairs, prompt, log) for one in judges}
        moves = {one.name: optics.perception_differences(one, pairs, log) for one in audit.vlms}
        if audit.dry_run:
            return audit.rehearsal(detector_pairs=len(pairs) if masker else 0)
        for model in audit.vlms:
            if not model.compares_images:
                model.warn(f"{model.name} sees one image at a time, so it has no change rate.")
        alarms = false_alarms(pairs, optics.CASE, masker, store, log) if masker else None
        verdicts |= {DETECTOR: alarms.verdicts} if alarms else {}
        tables = {"keypoints": optics.keypoint_inliers(pairs, store, log)}
        if moves:
            tables["perception"] = by_model(moves, "instrument")
        if len(said := by_model(verdicts, "instrument")):
            tables |= {
                "verdicts": said,
                "false_change": alarm_rates(said, ["instrument", "condition"]),
                "tests": optics.condition_tests(said),
                "kinds": optics.kinds_named(said),
            }
        page = optics_page(pairs, alarms, tables)
        return audit.publish(
            page, tables, _OPTICS_SUMMARY, detector=masker, sample=sample, seed=seed
        )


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
    settings = one_model(vlm, "prompts")
    with auditing(
        out, "prompts", settings, None, device="auto", engine=engine, blur=blur, overwrite=overwrite
    ) as audit:
        (model,), store, log = audit.vlms, audit.folder.results, audit.log
        by_id, labels = known_pairs(pairs, store, log, day_first=day_first, encoding=encoding)
        if not audit.dry_run:
            audit.folder.covers([model.name, *labels.index])
        try:
            require_two_images(model)
        except RunStoppedError as error:
            model.limiter.stop(str(error))
        before, after = (
            statistics_of({name: getattr(one, side).picture for name, one in by_id.items()}, audit)
            for side in SIDES
        )
        labels = labels[labels.index.isin(before.index) & labels.index.isin(after.index)]
        labels = labels.assign(acquisition_difference=prompts.acquisition_difference(before, after))
        answers = []
        for prompt in CHANGE_PROMPTS:
            known = [by_id[name] for name in labels.index]
            answers.append(ask_about(known, model, store, log, prompt=prompt).assign(prompt=prompt))
        if audit.dry_run:
            return audit.rehearsal()
        verdicts = pd.concat(answers, ignore_index=True).join(labels, on="id")
        verdicts.columns = verdicts.columns.str.removeprefix("vlm_")
        scores, doubtful = prompts.prompt_scores(verdicts), prompts.false_positives(verdicts)
        tables = {"prompts": scores, "verdicts": verdicts, "false_positives": doubtful}
        return audit.publish(prompts_page(model.name, scores, doubtful, by_id), tables, ["prompts"])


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
    table = _labelled(list_photographs(photographs, encoding))
    labels = table.rows.set_index("path")[conditions.label_columns(table.rows)]
    reference = replace(table, rows=table.rows[is_clean(table.rows[labels.columns[0]])])
    if reference.rows.empty:
        raise InputError(
            f"{table.name}: no {labels.columns[0]} label is a clean one, such as clear, day, good "
            "or no, and the other conditions are measured against those. Add some."
        )
    clean = draw(reference, sample, admit=flat, only_clean=True, seed=seed)
    settings = [VlmSettings("none", dry_run=dry_run)]
    with auditing(
        out, "conditions", settings, clean, device=device, engine=engine, overwrite=overwrite
    ) as audit:
        if dry_run:
            return audit.rehearsal()
        statistics = statistics_of({path: PhotoFile(Path(path)) for path in labels.index}, audit)
        corpus = conditions.Corpus(statistics, labels.loc[statistics.index])
        fits, curves = _fits(corpus, clean, audit, device)
        tables = {
            "profiles": corpus.profiles(),
            "fits": fits,
            "statistics": corpus.labels.join(statistics).reset_index(names="path"),
        }
        page = conditions_page(tables["profiles"], fits, curves)
        return audit.publish(page, tables, ["profiles", "fits"], sample=sample, seed=seed)


def _labelled(table: Table) -> Table:
    rows = table.rows
    if not conditions.label_columns(rows):
        folders = rows["path"].map(lambda path: Path(path).parent.name.casefold())
        if not is_clean(folders.rename("weather")).any():
            raise InputError(
                f"{table.name} has no condition labels. Give a table with path and any of "
                f"{', '.join(CLEAN)}, or a folder with subfolders such as clear and fog."
            )
        rows = rows.assign(weather=folders)
    return replace(table, rows=rows.dropna(subset=conditions.label_columns(rows), how="all"))


def _fits(
    corpus: conditions.Corpus, clean: Sample, audit: Audit, device: str
) -> tuple[pd.DataFrame, Mapping[str, pd.Series]]:
    real = corpus.counterparts()
    levels, bases = conditions.levels_to_try(real), clean.bases
    if need_regions(levels):
        bases = with_regions(bases, audit.folder.device(device), audit.folder.results, audit.log)
    measured = statistics_of({case_of(one): one for one in perturbations(bases, levels)[0]}, audit)
    measured.index = pd.MultiIndex.from_tuples(measured.index, names=CASE)
    fitted = {
        family: conditions.fit(corpus, family, real[family], own.droplevel("family"))
        for family, own in measured.groupby("family", sort=False)
    }
    rows = pd.DataFrame(row for row, _ in fitted.values())
    return rows, {family: curve for family, (_, curve) in fitted.items()}
