"""Which VLM to ask, and within what limits."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from streetdiff.errors import InputError

EMBEDDED_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
"""The smallest model tried whose scores follow human ratings. See docs/benchmarks.md."""


@dataclass(frozen=True)
class VlmSettings:
    """The VLM options of a command. A plain string stands for `VlmSettings(string)`.

    Args:
        model (--vlm MODEL): `local`, `local:HUB_NAME_OR_FOLDER`, `none`, a name that the URL
            serves, or `PROVIDER:MODEL` with openai, azure, anthropic, gemini, openrouter, vllm,
            ollama or llamacpp.
        url (--vlm-url URL): The base of an OpenAI-compatible API, such as http://localhost:8000/v1,
            or Azure's address.
        moved_from (--vlm-moved-from URL): The address that this same server first had, so that its
            stored replies still count.
        instrument (FILE): Your own prompts and dimensions. `streetdiff instrument` writes a copy to
            edit.
        dry_run: Count calls, tokens and cost, and send nothing.
        offline: Send nothing, and answer from the cache.
        max_calls (N): Stop after this many requests, retries included. A rerun goes on.
        concurrency (N): Requests in flight at once.
        calls_per_minute (N): Send no faster than this. A server's own limit is found without it.
        timeout_s (SECONDS): How long to wait for one reply.
        price_in (PRICE): Of a million input tokens, in any currency, for a dry run.
        price_out (PRICE): Of a million output tokens.
        temperature (T): From 0 to 2, or `none` to send none. By default the instrument's, if the
            model takes one.
        reasoning_effort (LEVEL): How much a served model may think, in its own words, such as
            `none` or `low`.
        extra (--vlm-field NAME=VALUE): A further field, in JSON, for each request to a served
            model. Only its name is recorded. In Python, a mapping.
        batch: Ask for scores and change through the provider's Batch API: half the price, within a
            day.

    Raises:
        InputError: If a limit or price is out of range, or two options exclude each other.

    Example:
        >>> vlm = VlmSettings("openai:gpt-6-luna", batch=True, max_calls=5000)
    """

    model: str = "local"
    _: KW_ONLY
    url: str | None = field(default=None, repr=False)
    moved_from: str | None = field(default=None, repr=False)
    instrument: str | os.PathLike[str] | None = None
    dry_run: bool = False
    offline: bool = False
    max_calls: int | None = None
    concurrency: int = 16
    calls_per_minute: float | None = None
    timeout_s: float = 300
    price_in: float | None = None
    price_out: float | None = None
    temperature: float | Literal["none"] | None = None
    reasoning_effort: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    batch: bool = False

    @property
    def is_local(self) -> bool:
        """Whether the model runs in this process."""
        return self.model.partition(":")[0] == "local"

    @property
    def sends(self) -> bool:
        """Whether a question that is not in the cache is put to the model."""
        return not (self.dry_run or self.offline)

    def __post_init__(self) -> None:
        for name in ("concurrency", "calls_per_minute", "timeout_s"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{_flag(name)} must be above 0, not {value}.")
        for name in ("max_calls", "price_in", "price_out"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{_flag(name)} must be 0 or more, not {value}.")
        if (self.price_in is None) != (self.price_out is None):
            raise InputError("A cost needs both --price-in and --price-out.")
        if self.dry_run and self.offline:
            raise InputError(
                "--dry-run counts the calls still needed, and --offline uses those already made. "
                "Choose one."
            )


VlmLike: TypeAlias = str | VlmSettings
"""What the public functions accept as `vlm`."""


def as_settings(vlm: VlmLike) -> VlmSettings:
    return VlmSettings(vlm) if isinstance(vlm, str) else vlm


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
