"""Where a study or an analysis keeps its results, and reading them back."""

import json
from pathlib import Path
from typing import Any

from streetdiff.errors import InputError
from streetdiff.workflows.folder import read_manifest

TABLES = "tables"
SCORES = "scores.parquet"
SUMMARY = "summary.json"
REPORT = "report.html"


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a finished study or analysis that had scores."""
    if read_manifest(folder) is None or not (folder / TABLES / SCORES).is_file():
        raise InputError(f"{folder} holds no analysis of scores from `study` or `analyze`.")
    try:
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    except (OSError, ValueError):
        raise InputError(f"{folder} has no readable {SUMMARY}. Run it again to finish.") from None
