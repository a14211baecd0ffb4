"""OpenAI-compatible servers: their addresses and keys, and how their models differ."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, urlsplit

from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError

KEY_VARIABLE = "STREETDIFF_VLM_KEY"
EXAMPLE = "openai:gpt-6-luna"


@dataclass(frozen=True)
class Provider:
    name: str
    url: str
    key_variable: str | None = None
    """Its usual variable, if it needs a key."""
    takes_seed: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    batches: Literal["openai", "anthropic"] | None = None
    """Whose Batch API it has."""


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "openai",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            takes_seed=True,
            batches="openai",
        ),
        Provider("azure", "", "AZURE_OPENAI_API_KEY", takes_seed=True, batches="openai"),
        Provider(
            "anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", batches="anthropic"
        ),
        Provider(
            "gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"
        ),
        # Without require_parameters OpenRouter may drop the schema. With it, a seed would rule
        # out every route that takes none.
        Provider(
            "openrouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            extra={"provider": {"require_parameters": True}},
        ),
        Provider("vllm", "http://localhost:8000/v1", takes_seed=True),
        Provider("ollama", "http://localhost:11434/v1", takes_seed=True),
        Provider("llamacpp", "http://localhost:8080/v1", takes_seed=True),
    )
}
_ANY_SERVER = Provider("", "", batches="openai")

_AZURE_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_SECRET_NAME = re.compile(r"key|token|secret|sig|code|pass|auth", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    provider: Provider
    model: str
    url: str
    query: str = ""
    first: "Endpoint | None" = None
    """Where the same server was when it was first asked, if it has moved."""

    @classmethod
    def parse(cls, spec: str, url: str | None, moved_from: str | None = None) -> "Endpoint":
        """From `--vlm`, `--vlm-url` and `--vlm-moved-from`."""
        prefix, _, model = spec.partition(":")
        provider = PROVIDERS.get(prefix.lower().replace("llama.cpp", "llamacpp"))
        if provider is None:
            if url is None:
                raise InputError(
                    f"--vlm {spec}: write local, local:HUB_NAME_OR_FOLDER, none or PROVIDER:MODEL "
                    f"(the providers are {', '.join(PROVIDERS)}), or add --vlm-url."
                )
            provider, model = _provider_at(url), spec
        if not (model := model.strip()):
            raise InputError(f"--vlm {spec}: name the model too, as in {EXAMPLE}.")
        if url is None and not (url := provider.url or os.environ.get(_AZURE_ENDPOINT)):
            raise InputError(
                f"--vlm {spec} needs its address, such as https://NAME.openai.azure.com: "
                f"add --vlm-url, or set {_AZURE_ENDPOINT}."
            )
        origin, path, query = _split(url)
        if provider.name == "azure" and path in {"", "/openai"}:
            dated = re.search(r"api-version=\d", query)
            path = f"/openai/deployments/{quote(model, safe='')}" if dated else "/openai/v1"
        first = cls.parse(spec, moved_from) if moved_from else None
        return cls(provider, model, origin + (path or "/v1"), query, first)

    @property
    def name(self) -> str:
        return f"{self.provider.name}:{self.model}" if self.provider.name else self.model

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    @property
    def server(self) -> str:
        """A digest that is the same for the ordinary spellings of one server's address."""
        if self.first:
            return self.first.server
        parts = urlsplit(self.url)
        host = "localhost" if parts.hostname in ("127.0.0.1", "::1", "0.0.0.0") else parts.hostname
        port = None if parts.port in (80, 443) else parts.port
        path = parts.path.replace("/openai/v1", f"/openai/deployments/{quote(self.model, safe='')}")
        query = sorted(pair for pair in parse_qsl(self.query) if pair[0] != "api-version")
        return content_key(
            host, port, path if self.provider.name == "azure" else parts.path, query
        )[:16]

    @property
    def private_parts(self) -> list[str]:
        """What in the address may be a credential: a gateway can have one in the path or query."""
        tokens = re.findall(r"[\w-]{20,}", urlsplit(self.url).path.replace(self.model, ""))
        return tokens + [value for name, value in parse_qsl(self.query) if name != "api-version"]

    def address(self, path: str, query: str = "") -> str:
        """Azure's dated API has only chat under a deployment, and files and batches beside it."""
        chat = path == "/chat/completions"
        base = self.url if chat else re.sub(r"(?<=/openai)/deployments/[^/]+$", "", self.url)
        query = "&".join(filter(None, [self.query, query]))
        return f"{base}{path}?{query}" if query else base + path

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

    def headers(self) -> dict[str, str]:
        """For chat completions. Azure takes only an Entra ID token, which is a JWT, as a bearer."""
        if not (key := self.key()):
            return {}
        as_api_key = self.provider.name == "azure" and not key.startswith("eyJ")
        return {"api-key": key} if as_api_key else {"Authorization": f"Bearer {key}"}


def _provider_at(url: str) -> Provider:
    origin, _, query = _split(url)
    unknown = PROVIDERS["azure"] if "api-version=" in query else _ANY_SERVER
    return next((known for known in PROVIDERS.values() if _is_home(known, origin)), unknown)


def _is_home(provider: Provider, url: str) -> bool:
    """Whether `url` has the scheme, host and port of a provider that issues keys."""
    scheme, host = urlsplit(url)[:2]
    if provider.name == "azure":
        return scheme == "https" and host.endswith(_AZURE_HOSTS)
    return provider.key_variable is not None and (scheme, host) == urlsplit(provider.url)[:2]


def _split(url: str) -> tuple[str, str, str]:
    """Origin, path and query. No message repeats the address, which may hold a key."""
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.fragment:
        raise InputError("--vlm-url must be an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or any(_SECRET_NAME.search(name) for name, _ in parse_qsl(parts.query)):
        raise InputError(
            f"--vlm-url cannot hold a user name, password or key. Put a key in {KEY_VARIABLE}."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc.lower()}", path, parts.query


# How models differ


@dataclass(frozen=True)
class Preset:
    """What a model is sent unless the user says otherwise. A change here changes fingerprints."""

    cap_field: str = "max_tokens"
    temperature: Literal["always", "unless thinking", "never"] = "always"
    reasoning_effort: str | None = None
    thinks: Literal["never", "by default", "always"] = "never"
    """Whether its token cap must have room for thinking."""
    takes_bounds: bool = True
    """Whether a schema may give an integer a minimum and a maximum."""


_OPENAI_REASONING = re.compile(r"(ft:)?(o\d|gpt-([5-9]|\d\d))")
_OPENAI_OPTIONAL_THINKING = re.compile(r"(ft:)?gpt-(5\.\d|[6-9]|\d\d)(?!.*(astra|pro|chat|codex))")
_GEMINI_OPTIONAL_THINKING = re.compile(r"(models/)?gemini-2\.5-flash")
_GEMINI_BEFORE_3 = re.compile(r"gemini-[12]\.")
_CLAUDE_BEFORE_4_7 = re.compile(r"claude-(3|[a-z]+-4([-.][0-6]\b|-\d{8}|$))")


def preset_for(endpoint: Endpoint) -> Preset:
    """Thinking is off where a model allows that: it then takes a temperature, and costs less."""
    provider, model = endpoint.provider.name, _family(endpoint.model)
    cap_field = "max_completion_tokens" if provider in {"openai", "azure"} else "max_tokens"
    if provider == "ollama":  # Some of its models think even when told not to.
        return Preset(reasoning_effort="none", thinks="always")
    if endpoint.provider.key_variable is None:  # The user named the model, so that says nothing.
        return Preset()
    if provider in {"openai", "azure"} and _OPENAI_OPTIONAL_THINKING.match(model):
        return Preset(cap_field, "unless thinking", "none", "by default")
    if _OPENAI_REASONING.match(model):
        return Preset(cap_field, "unless thinking", thinks="by default")
    if _CLAUDE_BEFORE_4_7.match(model):
        return Preset(cap_field, takes_bounds=False)
    if provider == "anthropic" or model.startswith("claude"):
        return Preset(cap_field, "never", thinks="by default", takes_bounds=False)
    if provider == "gemini" and _GEMINI_OPTIONAL_THINKING.match(model):
        return Preset(reasoning_effort="none", thinks="by default")
    if model.startswith("gemini") and not _GEMINI_BEFORE_3.match(model):
        return Preset(temperature="never", thinks="by default")  # Google advises its default.
    unknown_deployment = provider == "azure" and not model.startswith("gpt-4")
    thinks = provider == "gemini" or unknown_deployment or re.search("gemini|thinking", model)
    return Preset(cap_field, thinks="by default" if thinks else "never")


def released_preset_for(endpoint: Endpoint) -> Preset:
    """That of release 0.1.0, whose replies are stored under it. It must never change."""
    provider, model = endpoint.provider.name, endpoint.model
    if provider == "openai" and _OPENAI_REASONING.match(model):
        return Preset("max_completion_tokens", "never", thinks="by default")
    if provider == "gemini":
        effort = "none" if _GEMINI_OPTIONAL_THINKING.match(model) else None
        return Preset(reasoning_effort=effort, thinks="by default")
    return Preset("max_completion_tokens" if provider == "openai" else "max_tokens")


_OPENAI_TILES = {
    r"gpt-4o-mini": (2833, 5667),
    r"gpt-4(?!\.1-(mini|nano))": (85, 170),
    r"gpt-5(\.1)?(-chat|-\d|$)": (70, 140),
    r"o[13]": (75, 150),
}
"""Tokens for an image, and for each of its 512-pixel tiles."""
_OPENAI_PATCHES = {r"gpt-4\.1-mini": 1.62, r"gpt-4\.1-nano": 2.46, r"o4-mini": 1.72, r"gpt-": 1.2}
"""Tokens for each 32-pixel patch. No image that is sent is large enough to be scaled down."""


def image_tokens(endpoint: Endpoint, width: int, height: int) -> int:
    """By the rule of the model's maker, whoever serves it."""
    provider, model = endpoint.provider.name, _family(endpoint.model).removeprefix("ft:")

    def squares(side: float) -> int:
        return math.ceil(width / side) * math.ceil(height / side)

    for pattern, (base, per_tile) in _OPENAI_TILES.items():
        if re.match(pattern, model):
            return base + per_tile * squares(512 * max(1, min(width, height) / 768))
    per_patch = next((n for pattern, n in _OPENAI_PATCHES.items() if re.match(pattern, model)), 0)
    if per_patch or provider in {"openai", "azure"}:
        return math.ceil(squares(32) * (per_patch or _OPENAI_PATCHES["gpt-"]))
    if _GEMINI_BEFORE_3.match(model):
        return 258 * squares(768)
    if provider == "gemini" or model.startswith("gemini"):
        return 1120
    # Claude's and Qwen2-VL's rule, which stands in for any that is not known.
    return squares(28)


def _family(model: str) -> str:
    """The name without its maker, as in anthropic/claude-sonnet-5-5."""
    return model.rpartition("/")[2].lower()
