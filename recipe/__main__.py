"""The command that rebuilds the default detector's fitted files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import safetensors.torch
import typer

from recipe import calibration, head, labelled, manifest
from recipe.vectors import vectors
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.kinds import VECTORS
from streetdiff.detect.settings import HEAD_WEIGHTS, SCORE_WEIGHTS, DetectorSettings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import notice, on_standard_error
from streetdiff.errors import StreetdiffError


class Part(StrEnum):
    VECTORS = "vectors"
    HEAD = "head"
    SCORE = "score"


def rebuild(
    data: Annotated[Path | None, typer.Argument(help="The folder of the smaller sets.")] = None,
    london: Annotated[Path | None, typer.Option(help="London's photographs and tables.")] = None,
    rebuilds: Annotated[Path | None, typer.Option(help="The pairs of rebuilt buildings.")] = None,
    only: Annotated[list[Part] | None, typer.Option(help="Just this part. Repeatable.")] = None,
    work: Annotated[Path, typer.Option(help="For finished stages. Delete one to redo it.")] = Path(
        "build/recipe"
    ),
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = HEAD_WEIGHTS.parent,
    update_manifest: Annotated[
        bool, typer.Option("--update-manifest", help="List the data as they are, and stop.")
    ] = False,
) -> None:
    """Rebuild the default detector's vectors, head and score, after checking their data.

    The score is fitted to the head in --out if there is one, and to the installed vectors.
    """
    parts, folders = only or list(Part), {"DATA": data, "--london": london, "--rebuilds": rebuilds}
    if update_manifest:
        manifest.update(parts, folders)
        return
    manifest.check(parts, folders)
    if Part.VECTORS in parts:
        _write(out / VECTORS.name, safetensors.torch.save(vectors(DetectorSettings())))
    if Part.HEAD in parts:
        assert data
        trained = head.trained_head(head.stage_from(data, work), work, head.Plan())
        _write(out / HEAD_WEIGHTS.name, safetensors.torch.save(trained.state_dict()))
    if Part.SCORE in parts:
        assert data and london and rebuilds  # noqa: PT018 (the manifest's check asks for them)
        detector = Detector(DetectorSettings(str(out)))
        pairs = labelled.real_pairs(data, london, rebuilds)
        _write(out / SCORE_WEIGHTS.name, calibration.fitted_score(detector, pairs, data).as_file())


def _write(path: Path, content: bytes) -> None:
    write_bytes(path, content)
    notice(f"Wrote {path}.")


def main() -> None:
    try:
        with on_standard_error(quiet=False):
            typer.run(rebuild)
    except StreetdiffError as error:
        typer.echo(error, err=True)
        raise SystemExit(2) from None


if __name__ == "__main__":
    main()
