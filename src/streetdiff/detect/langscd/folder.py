"""A trained model's folder: its configuration, and its weights as safetensors."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from streetdiff.detect.langscd.design import UNTRAINED, Design
from streetdiff.engine.keys import file_digest
from streetdiff.errors import InputError
from streetdiff.models.hub import checkpoint

FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"


@dataclass(frozen=True, kw_only=True)
class Config:
    format_version: int = FORMAT_VERSION
    design: Design
    threshold: float
    """A binary model marks the pixels whose probability of change is above this."""
    weights_sha256: str


_CONFIG = TypeAdapter(Config)


def read_config(folder: Path) -> Config:
    """The configuration of a whole, undamaged model that this release can run."""
    path = folder / CONFIG
    if not (path.is_file() and (folder / WEIGHTS).is_file()):
        raise InputError(
            f"{folder} is not a trained model: it needs {CONFIG} and {WEIGHTS}. Give default, "
            f"{UNTRAINED}, or the --out of a finished `streetdiff train`."
        )
    try:
        written = json.loads(path.read_bytes())
        if (version := written["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder} has model format {version}, which is newer than this release of "
                f"streetdiff reads ({FORMAT_VERSION}). Upgrade streetdiff."
            )
        config = _CONFIG.validate_python(written)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is not the configuration of a streetdiff model.") from None
    if file_digest(folder / WEIGHTS) != config.weights_sha256:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not the file that {CONFIG} describes. "
            "Copy the folder again, or run `streetdiff train` again."
        )
    return config


def reads_captions(model: str) -> bool:
    """Whether the detector of that name has a language enhancer."""
    if model in ("default", UNTRAINED):
        return False
    return read_config(Path(model)).design.language is not None


def fingerprint(model: str) -> str | dict[str, Any]:
    """All that the marks of `model` depend on, wherever its folder is. It may download models."""
    if model in ("default", UNTRAINED):
        return model
    config = read_config(Path(model))
    design = config.design
    frozen = [design.encoder, *([design.language.text_model] if design.language else [])]
    return asdict(config) | {"revisions": [checkpoint(name).revision for name in frozen]}
