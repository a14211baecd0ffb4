"""The options of every command that asks a VLM."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streetdiff.cli.options import option_group
from streetdiff.errors import InputError
from streetdiff.vlm.settings import VlmSettings

__all__ = ["VlmSettings", "vlm_settings", "with_vlm_options"]

_DEFAULT = VlmSettings()


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Vision-language model")


def vlm_settings(
    vlm: Annotated[
        str,
        _option(
            "--vlm",
            "MODEL",
            "local, local:HUB_NAME_OR_FOLDER, none, a name that --vlm-url serves, or "
            "PROVIDER:MODEL with openai, azure, anthropic, gemini, openrouter, vllm, ollama or "
            "llamacpp.",
        ),
    ] = _DEFAULT.model,
    vlm_url: Annotated[
        str | None,
        _option(
            "--vlm-url", "URL", "An OpenAI-compatible server, ending in /v1, or Azure's address."
        ),
    ] = None,
    instrument: Annotated[
        Path | None,
        _option("--instrument", "FILE", "Your own prompts. `streetdiff instrument` writes a copy."),
    ] = None,
    temperature: Annotated[
        str | None, _option("--temperature", "T", "From 0 to 2, or none. 0 if the model takes it.")
    ] = None,
    reasoning_effort: Annotated[
        str | None, _option("--reasoning-effort", "LEVEL", "Such as none, low, medium or high.")
    ] = None,
    vlm_field: Annotated[
        list[str] | None,
        _option("--vlm-field", "NAME=VALUE", "Add a field, in JSON, to each request. Repeatable."),
    ] = None,
    vlm_moved_from: Annotated[
        str | None,
        _option("--vlm-moved-from", "URL", "The same server's first address, to keep its replies."),
    ] = None,
    batch: Annotated[
        bool, _option("--batch", None, "Use the Batch API: half the price, within a day.")
    ] = False,
    dry_run: Annotated[
        bool, _option("--dry-run", None, "Count calls, tokens and cost, and send nothing.")
    ] = False,
    price_in: Annotated[
        float | None, _option("--price-in", "PRICE", "Per million input tokens, for --dry-run.")
    ] = None,
    price_out: Annotated[
        float | None, _option("--price-out", "PRICE", "Per million output tokens, for --dry-run.")
    ] = None,
    max_calls: Annotated[
        int | None, _option("--max-calls", "N", "Stop after N requests. A rerun goes on.")
    ] = None,
    offline: Annotated[bool, _option("--offline", None, "Use cached replies only.")] = False,
    concurrency: Annotated[
        int, _option("--concurrency", "N", "Requests in flight at once.")
    ] = _DEFAULT.concurrency,
    calls_per_minute: Annotated[
        float | None, _option("--calls-per-minute", "N", "Send no faster than this.")
    ] = None,
    timeout_s: Annotated[
        float, _option("--timeout-s", "SECONDS", "How long to wait for one reply.")
    ] = _DEFAULT.timeout_s,
) -> VlmSettings:
    return VlmSettings(
        vlm,
        url=vlm_url,
        moved_from=vlm_moved_from,
        instrument=instrument,
        dry_run=dry_run,
        offline=offline,
        max_calls=max_calls,
        concurrency=concurrency,
        calls_per_minute=calls_per_minute,
        timeout_s=timeout_s,
        price_in=price_in,
        price_out=price_out,
        temperature=None if temperature is None else _temperature(temperature),
        reasoning_effort=reasoning_effort,
        extra=dict(map(_request_field, vlm_field or ())),
        batch=batch,
    )


def _temperature(text: str) -> float | Literal["none"]:
    try:
        return "none" if text.lower() == "none" else float(text)
    except ValueError:
        raise InputError(f"--temperature {text}: write a number such as 0.7, or none.") from None


def _request_field(text: str) -> tuple[str, Any]:
    """A bare word is taken as a string, since shells strip quotes."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise InputError("--vlm-field takes NAME=VALUE, such as top_k=1.")
    try:
        return name, json.loads(value.lower() if value in {"True", "False"} else value)
    except ValueError:
        if value.startswith(("{", "[", '"')):
            raise InputError(f"--vlm-field {name}: the value is not valid JSON.") from None
        return name, value


with_vlm_options = option_group("vlm", vlm_settings)
