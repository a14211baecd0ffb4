"""The request to a served model: its preset, the user's settings, and less what was refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.instrument import Generation
from streetdiff.vlm.providers import Endpoint, Preset, preset_for, released_preset_for
from streetdiff.vlm.questions import Chat, YesNo, data_url

THINKING_TOKENS = 8192
"""Added to the cap of a model that may think first, since its thinking is charged to the cap."""

BOUNDS = "bounds on integers"
"""A schema's `minimum` and `maximum`, which a server may refuse as it would a field."""
SHAPE_THE_REPLY = frozenset({"temperature", "reasoning_effort", "response_format"})
"""Without one of these a model is another instrument, and its replies get another fingerprint."""

_OTHER_CAP_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_LONGEST_ENUM = 11
"""The scores from 0 to 10. A wider range is left open, since every reply is checked anyway."""


@dataclass(frozen=True)
class RequestFields:
    endpoint: Endpoint
    generation: Generation
    origin: tuple[str, ...]
    """What stands for the model and its server in the keys of replies."""
    chosen_temperature: bool = False
    """Set by an option, and so sent to any model and never left out."""
    as_released: bool = False
    """The store holds replies that release 0.1.0 bought, so its preset stays in force."""
    refused: tuple[str, ...] = ()

    @property
    def preset(self) -> Preset:
        return (released_preset_for if self.as_released else preset_for)(self.endpoint)

    def identity(self, wording: Chat | YesNo) -> object:
        assert isinstance(wording, Chat), "only a local model is read by token probabilities"
        fields = self._steering(wording)
        if wording.schema and "response_format" in self.refused:
            fields["response_format"] = None
        return *self.origin, fields

    def sent(self, chat: Chat, replicate: int = 0) -> dict[str, Any]:
        """Every field of a request but its model and messages."""
        fields = self._steering(chat)
        if (cap_field := self.preset.cap_field) in self.refused:
            # A cap changes no whole reply, so its spelling and size may change under one key.
            del fields[cap_field]
            fields[_OTHER_CAP_FIELD[cap_field]] = self.generation.cap(chat) + self.thinking_tokens
        if chat.schema and "response_format" not in self.refused:
            bounded = self.preset.takes_bounds and BOUNDS not in self.refused
            schema = chat.schema if bounded else _without_bounds(chat.schema)
            answer = {"name": "answer", "strict": True, "schema": schema}
            fields.setdefault("response_format", {"type": "json_schema", "json_schema": answer})
        if self.endpoint.provider.takes_seed and "seed" not in self.refused:
            fields.setdefault("seed", replicate)
        return {name: value for name, value in fields.items() if value is not None}

    def body(self, chat: Chat, pictures: Sequence[Picture], replicate: int) -> dict[str, Any]:
        content: list[dict[str, Any]] = []
        for number, picture in enumerate(pictures, start=1):
            if len(pictures) > 1:
                content.append({"type": "text", "text": f"Image {number}:"})
            content.append({"type": "image_url", "image_url": {"url": data_url(picture)}})
        content.append({"type": "text", "text": chat.prompt})
        messages = [{"role": "user", "content": content}]
        return {"model": self.endpoint.model, "messages": messages} | self.sent(chat, replicate)

    def without(self, name: str) -> "RequestFields | None":
        """None if the user asked for the field, or a request cannot do without it."""
        optional = {
            "temperature": not self.chosen_temperature,
            "reasoning_effort": self.generation.reasoning_effort is None,
            **dict.fromkeys(("response_format", "seed", BOUNDS, self.preset.cap_field), True),
        }
        if not optional.get(name) or name in self.refused or name in self.generation.extra:
            return None
        return replace(self, refused=(*self.refused, name))

    @property
    def reasoning_effort(self) -> str | None:
        usual = None if "reasoning_effort" in self.refused else self.preset.reasoning_effort
        return self.generation.reasoning_effort or usual

    @property
    def temperature(self) -> float | None:
        if "temperature" in self.refused:
            return None
        rule, temperature = self.preset.temperature, self.generation.temperature
        taken = rule == "always" or (rule == "unless thinking" and self.reasoning_effort == "none")
        edited = bool(temperature) and not self.as_released
        return temperature if taken or edited or self.chosen_temperature else None

    @property
    def thinking_tokens(self) -> int:
        """The most that a reply may spend on thinking. Reasoning models refuse `max_tokens`."""
        return THINKING_TOKENS if self._may_think or "max_tokens" in self.refused else 0

    @property
    def _may_think(self) -> bool:
        if self.reasoning_effort is None or self.preset.thinks == "always":
            return self.preset.thinks != "never"
        return self.reasoning_effort != "none"

    def _steering(self, chat: Chat) -> dict[str, Any]:
        """The order of these fields is part of every stored key."""
        usual = {
            "temperature": self.temperature,
            self.preset.cap_field: self.generation.cap(chat) + THINKING_TOKENS * self._may_think,
            "reasoning_effort": self.reasoning_effort,
            **self.endpoint.provider.extra,
        }
        fields = {name: value for name, value in usual.items() if value is not None}
        for name, value in sorted(self.generation.extra.items()):
            both_tables = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if both_tables else value
        return fields


def _without_bounds(schema: Mapping[str, Any]) -> dict[str, Any]:
    if schema.get("type") == "integer" and "maximum" in schema:
        values = list(range(schema["minimum"], schema["maximum"] + 1))
        return {"type": "integer"} | ({"enum": values} if len(values) <= _LONGEST_ENUM else {})
    return {
        name: _without_bounds(part) if isinstance(part, Mapping) else part
        for name, part in schema.items()
    }
