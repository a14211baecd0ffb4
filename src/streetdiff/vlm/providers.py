"""OpenAI-compatible servers, and how they differ."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from streetdiff.errors import InputError

KEY_VARIABLE = "STREETDIFF_VLM_KEY"

THINKING_TOKENS = 8192
"""Added to the cap of a model that may think first, since its thinking is charged to the cap."""

_OPENAI_REASONING = re.compile(r"(ft:)?(o\d|gpt-([5-9]|\d\d))")
_GEMINI_OPTIONAL_THINKING = re.compile(r"(models/)?gemini-2\.5-flash")


def _patch_tokens(width: int, height: int) -> int:
    """Qwen-VL's rule, which stands in for any model whose rule is not known."""
    return math.ceil(width / 28) * math.ceil(height / 28)


def _openai_tokens(width: int, height: int) -> int:
    """GPT-4o's rule, in high detail."""
    scale = min(1, 768 / min(width, height))
    return 85 + 170 * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)


def _gemini_tokens(width: int, height: int) -> int:
    return 258 * math.ceil(width / 768) * math.ceil(height / 768)


@dataclass(frozen=True)
class Provider:
    name: str
    url: str
    key_variable: str | None = None
    """Its usual variable, if it needs a key."""
    takes_seed: bool = True
    extra: Mapping[str, Any] = field(default_factory=dict)
    image_tokens: Callable[[int, int], int] = _patch_tokens

    def generation(self, model: str, temperature: float, max_tokens: int) -> dict[str, Any]:
        """The fields of a request that steer generation, as this server spells them."""
        fields: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens}
        if self.name == "openai" and _OPENAI_REASONING.match(model):
            fields = {"max_completion_tokens": max_tokens + THINKING_TOKENS}
        elif self.name == "openai":
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        elif self.name == "gemini" and _GEMINI_OPTIONAL_THINKING.match(model):
            fields["reasoning_effort"] = "none"
        elif self.name == "gemini":
            fields["max_tokens"] += THINKING_TOKENS
        return fields | dict(self.extra)


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "openai", "https://api.openai.com/v1", "OPENAI_API_KEY", image_tokens=_openai_tokens
        ),
        Provider(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            takes_seed=False,
            image_tokens=_gemini_tokens,
        ),
        # Without require_parameters OpenRouter may drop the schema. With it, a seed would rule
        # out every route that takes none.
        Provider(
            "openrouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            takes_seed=False,
            extra={"provider": {"require_parameters": True}},
        ),
        Provider("vllm", "http://localhost:8000/v1"),
        Provider("ollama", "http://localhost:11434/v1"),
        Provider("llamacpp", "http://localhost:8080/v1"),
    )
}
_ANY_SERVER = Provider("", "", takes_seed=False)


@dataclass(frozen=True)
class Endpoint:
    provider: Provider
    model: str
    url: str

    @classmethod
    def parse(cls, spec: str, url: str | None) -> "Endpoint":
        """From `--vlm` and `--vlm-url`."""
        prefix, _, model = spec.partition(":")
        provider = PROVIDERS.get(prefix.lower().replace("llama.cpp", "llamacpp"))
        base = None if url is None else _base_url(url)
        if provider is None:
            if base is None:
                raise InputError(
                    f"--vlm {spec}: write local, local:HUB_NAME_OR_FOLDER, none or PROVIDER:MODEL "
                    f"(the providers are {', '.join(PROVIDERS)}), or add --vlm-url."
                )
            hosted = (known for known in PROVIDERS.values() if _is_home(known, base))
            provider, model = next(hosted, _ANY_SERVER), spec
        if not model.strip():
            raise InputError(f"--vlm {spec}: name the model too, as in openai:gpt-4o.")
        return cls(provider, model.strip(), base or provider.url)

    @property
    def name(self) -> str:
        return f"{self.provider.name}:{self.model}" if self.provider.name else self.model

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    def key(self) -> str | None:
        """From the environment. A provider's own variable is read for its own host alone."""
        own = self.provider.key_variable if _is_home(self.provider, self.url) else None
        for variable in filter(None, (KEY_VARIABLE, own)):
            if key := os.environ.get(variable, "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise InputError(f"{variable} holds a character that no key has. Set it again.")
                return key
        if own:
            raise InputError(f"{self.name} needs a key: set {own}. A --dry-run needs none.")
        return None


def _is_home(provider: Provider, url: str) -> bool:
    """Whether `url` has the scheme, host and port of a provider that issues keys."""
    return provider.key_variable is not None and urlsplit(url)[:2] == urlsplit(provider.url)[:2]


def _base_url(url: str) -> str:
    """The message never repeats the address, since a malformed one may hold a key."""
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError("--vlm-url must be an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            f"--vlm-url cannot hold a user name, password or query. Put a key in {KEY_VARIABLE}."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"
