"""All that is known of the folders that earlier releases wrote.

Format 1 had no record, and no list of its files. A migration builds the record and the review log
from those files, and deletes none of them. Each step can be repeated, and the folder counts as
migrated only once its manifest is in the store, so one that is interrupted loses nothing.
"""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.models.precision import PRECISIONS, precision_served
from streetdiff.runs.folder import (
    FORMAT_VERSION,
    LISTING,
    RECORD,
    STORE,
    OutputFolder,
    read_manifest,
    writer_of,
)

STEPS = {
    "compare": "pairs:migrate_comparison",
    "annotate": "pairs:migrate_comparison",
    "study": "pairs:migrate_study",
    "demo": "pairs:migrate_study",
    "refresh": "pairs:migrate_refresh",
    "analyze": "analysis:migrate",
    "survey": "survey:migrate",
}
"""For each kind of folder, the function that builds its record, as MODULE:NAME.

The files of other kinds hold too little. Those get a record when their command is run again.
"""

_UNLISTED_LAYERS = ("changes.geojson", "changes.gpkg", "changes.csv", "challenge.geojson")
_UNLISTED_EXAMPLES = (f"images/{'?' * 24}.jpg", f"masks/{'[0-9]' * 6}.png")


def why_no_record(root: Path) -> str | None:
    """None if the folder has a record, or if `migrate` can give it one."""
    manifest = read_manifest(root) or {}
    if not manifest or (root / RECORD).exists():
        return None
    if manifest["format_version"] == FORMAT_VERSION:
        return f"{root} lacks its {STORE}/, from which its files are drawn. Put that back."
    if (kind := manifest["kind"]) in STEPS:
        return None
    advice = (
        "A model in it still serves as --detector. Training again gives another model, so give "
        "that a new --out."
        if kind in ("train", "ablate")
        else "Run that command again to have them written by this release. Paid replies are reused."
    )
    return (
        f"{root} is from an earlier release, whose `streetdiff {kind}` kept no record to draw "
        f"from. Its files are left as they are. {advice}"
    )


def migrate(root: Path, kind: str) -> None:
    """Bring a locked folder to the present format. `kind` serves if its manifest has gone."""
    manifest = read_manifest(root) or {}
    files, kind = writer_of(root), manifest.get("kind", kind)
    if not (root / LISTING).exists():
        found = (path for path in root.rglob("*") if STORE not in path.relative_to(root).parts[:1])
        files.inherit(filter(Path.is_file, found))
    with ExitStack() as stack:
        folder = OutputFolder(files, kind, stack, None, Store)
        # A folder that has lost only its manifests keeps its record.
        version = manifest.get("format_version", FORMAT_VERSION if (root / RECORD).exists() else 1)
        if kind in STEPS and version < FORMAT_VERSION:
            resolve_name(f"{__name__}.{STEPS[kind]}")(folder)
        now = {"format_version": FORMAT_VERSION, "precision": _precision(manifest)}
        with suppress(InputError):  # An edited manifest.json is refused when it is next drawn.
            folder.describe(**manifest | now)


def _precision(manifest: Mapping[str, Any]) -> str | None:
    """Format 1 may have it only after the embedded VLM's revision."""
    vlm = manifest.get("vlm")
    served = vlm.get("served_models", []) if isinstance(vlm, dict) and vlm.get("revision") else []
    named = [manifest.get("precision"), *map(precision_served, served)]
    return next((name for name in named if name in PRECISIONS), None)


def inherit_layers(files: Writer, run: Writer) -> None:
    """Let `files` replace the layers that an earlier release exported to the run's export/."""
    layers = (files.root / name for name in _UNLISTED_LAYERS)
    if files.is_new and files.root.resolve() == (run.root / "export").resolve():
        files.inherit(path for path in layers if run.inherits(run.root / "export" / path.name))


def inherit_export(files: Writer, kind: str) -> None:
    """Let `files` replace what an earlier release exported to its folder."""
    manifest = read_manifest(files.root) or {}
    if files.is_new and (manifest.get("format_version"), manifest.get("kind")) == (1, kind):
        files.inherit(filter(Path.is_file, files.root.rglob("*")))
        files.recognise(path for name in _UNLISTED_EXAMPLES for path in files.root.glob(name))
