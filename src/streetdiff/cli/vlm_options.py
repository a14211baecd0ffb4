"""The options of every command that asks a VLM."""

from pathlib import Path
from typing import Annotated, Any

import typer

from streetdiff.cli.options import option_group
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
            "PROVIDER:MODEL with openai, gemini, openrouter, vllm, ollama or llamacpp.",
        ),
    ] = _DEFAULT.model,
    vlm_url: Annotated[
        str | None, _option("--vlm-url", "URL", "An OpenAI-compatible server, ending in /v1.")
    ] = None,
    instrument: Annotated[
        Path | None,
        _option("--instrument", "FILE", "Your own prompts. `streetdiff instrument` writes a copy."),
    ] = None,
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
        instrument=instrument,
        dry_run=dry_run,
        offline=offline,
        max_calls=max_calls,
        concurrency=concurrency,
        calls_per_minute=calls_per_minute,
        timeout_s=timeout_s,
        price_in=price_in,
        price_out=price_out,
    )


with_vlm_options = option_group("vlm", vlm_settings)
