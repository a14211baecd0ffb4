"""Narrow questions about one crop, which even the embedded model can answer."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field, TypeAdapter
from scipy.special import expit

from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.questions import Chat, Question, YesNo, object_schema, read_json, unusable

LONGEST_NAME = 6
"""In words. Anything longer is a description or an apology."""

_LEAD_IN = re.compile(r"^(.*\b(is|are|shows) )?((an?|the) )?")
_NO_NAME = re.compile(
    r"^(no|not|i)( (?!.*\bsign$)|$)|^object$|[{}]"
    r"|\b(none|null|nothing|unknown|unclear|unsure|unidentified|n/a|cannot|can.t|unable|sorry)\b"
)
"""A reply that declines. A "no entry sign" is a name."""
_NAME_FORM = 'Reply with one JSON object: {"name": "<the name>"}.'
_SHOWS_FORM = "Reply with one JSON object that gives each key a whole number from 0 to 100."
_PERCENT = {"type": "integer", "minimum": 0, "maximum": 100}

_NAMED = TypeAdapter(dict[str, str])
_PERCENTS = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=100, strict=True)]])


def name_object(vlm: Vlm, crop: Picture) -> str | None:
    """A short lower-case name for the main object, such as "bus shelter".

    None if the reply is no usable name. It is stored all the same, and not bought again.
    """
    prompt = vlm.instrument.prompts.crop_name
    if vlm.is_local:
        return vlm.ask_one(Question("name", Chat(prompt, None, usual_tokens=5), _tidy_name), crop)
    schema = object_schema({"name": {"type": "string"}})
    chat = Chat(f"{prompt}\n\n{_NAME_FORM}", schema, usual_tokens=10)
    return vlm.ask_one(Question("name", chat, _read_name), crop)


def shows(vlm: Vlm, crop: Picture, phrases: Sequence[str]) -> list[float]:
    """For each phrase, the probability that the crop shows it, from one call.

    A local model's comes from its token probabilities. A served model states its own, because
    not every provider gives token probabilities.
    """
    if not phrases:
        return []
    prompts = vlm.instrument.prompts
    if vlm.is_local:
        asked = tuple(prompts.crop_shows_local.replace("{words}", phrase) for phrase in phrases)
        return vlm.ask_one(Question("shows", YesNo(asked), _read_log_odds), crop)
    listed = {f"p{number}": phrase for number, phrase in enumerate(phrases, start=1)}
    chat = Chat(
        "\n\n".join([prompts.crop_shows, json.dumps(listed, ensure_ascii=False), _SHOWS_FORM]),
        object_schema(dict.fromkeys(listed, _PERCENT)),
        usual_tokens=6 * len(listed),
    )
    return vlm.ask_one(Question("shows", chat, partial(_read_percents, tuple(listed))), crop)


def _read_name(text: str) -> str | None:
    try:
        return _tidy_name(read_json(_NAMED, text).get("name", ""))
    except ItemError:
        return None


def _tidy_name(text: str) -> str | None:
    reply = " ".join(text.lower().split()).strip(" .\"'")
    name = _LEAD_IN.sub("", reply).strip("\"'")
    usable = 0 < len(name.split()) <= LONGEST_NAME and not any(map(_NO_NAME.search, (reply, name)))
    return name if usable else None


def _read_log_odds(text: str) -> list[float]:
    return [float(expit(log_odds)) for log_odds in json.loads(text)]


def _read_percents(keys: Sequence[str], text: str) -> list[float]:
    percents = read_json(_PERCENTS, text)
    if not percents.keys() >= set(keys):
        raise unusable("it leaves out a phrase", text)
    return [percents[key] / 100 for key in keys]
