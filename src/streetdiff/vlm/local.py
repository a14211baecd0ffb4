"""The back end for a model in this process. Its weights load on the first uncached question."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from streetdiff.engine.http import RateLimiter
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.models.hub import checkpoint
from streetdiff.models.precision import Precision, forced_precision, split_device
from streetdiff.vlm.questions import (
    NOT_ASKED,
    Chat,
    Exchange,
    Reply,
    Request,
    YesNo,
    fingerprint,
    reply_key,
    shown,
)

_IMAGE_TOKENS = 64
"""One SmolVLM tile."""
_LONGEST_ANSWER = 3
"""In multiples of the usual length. A small model that goes on for longer has lost its way."""


@dataclass(frozen=True)
class LocalBackend:
    model: str
    revision: str
    device: str
    limiter: RateLimiter
    precision: Precision = "float32"
    unkeyed: Precision = "float32"
    """The precision that keys leave out. Release 0.1 left out whichever it ran in."""
    threads: int = 1

    @classmethod
    def over(
        cls, store: Store, model: str, device: str, limiter: RateLimiter, *, asks: bool
    ) -> "LocalBackend":
        """The model as the replies in `store` had it.

        The store remembers its revision and precision, so that a run that `asks` nothing needs
        neither the model's files nor a machine like the first.
        """
        keys = {fact: content_key(fact, model) for fact in ("revision", "precision", "unkeyed")}
        known = {fact: json.loads(text) for fact, key in keys.items() if (text := store.get(key))}
        if "revision" in known and "precision" not in known and (old := _precision_in(store)):
            known |= {"unkeyed": old, "precision": old}
        if asks or Path(model).is_dir():
            known["revision"] = checkpoint(model).revision
        precision = _precision(known.get("precision"), device, measures=asks)
        if asks:
            known.setdefault("precision", precision)
            # The revision goes last: without a precision beside it, it marks an old store.
            for fact in filter(known.__contains__, reversed(keys)):
                store.put(keys[fact], json.dumps(known[fact]))
        revision, unkeyed = known.get("revision", ""), known.get("unkeyed", "float32")
        return cls(model, revision, device, limiter, precision, unkeyed)

    @property
    def name(self) -> str:
        if not Path(self.model).is_dir():
            return f"local:{self.model}"
        return f"local:{Path(self.model).resolve().name}@{self.revision[:8]}"

    def identity(self, wording: Chat | YesNo) -> object:
        """The revision alone names the weights, wherever their folder is."""
        if self.precision == self.unkeyed:
            return "local", self.revision
        return "local", self.revision, self.precision

    def image_tokens(self, size: tuple[int, int]) -> int:
        return _IMAGE_TOKENS

    def reply(self, wording: Chat | YesNo, pictures: Sequence[Picture], replicate: int) -> Reply:
        self.limiter.refuse_if_stopped()
        (pixels,) = map(shown, pictures)
        self.limiter.admit()
        from streetdiff.models.local_vlm import local_vlm

        network = local_vlm(self.model, self.device, self.precision)
        served = f"{self.revision[:12]} in {self.precision}"
        if isinstance(wording, YesNo):
            log_odds = network.yes_log_odds(pixels, wording.questions)
            if not all(map(math.isfinite, log_odds)):
                raise ItemError("The model's probabilities are not numbers.")
            return Reply(json.dumps([round(value, 4) for value in log_odds]), served)
        limit = _LONGEST_ANSWER * wording.usual_tokens
        text = network.answer(pixels, wording.prompt, max_tokens=limit)
        if not text:
            raise ItemError("The reply is empty." if text == "" else "The reply did not end.")
        return Reply(text, served)


def _precision(stored: Precision | None, device: str, *, measures: bool) -> Precision:
    """The variable's, the stored replies', the device name's, or the one measured to be fastest."""
    settled = forced_precision() or stored
    precision = settled or split_device(device)[1]
    if measures and not settled:
        from streetdiff.models.int8 import has_vnni
        from streetdiff.models.runtime import Runtime

        precision = precision or Runtime.choose(device).precision
        if precision == "int8" and not has_vnni():
            return "float32"  # This model's int8 could only be imitated, slowly.
    # Where bfloat16 is fast, rounding each token to int8 costs about what it saves.
    return "bfloat16" if precision == "int8-bfloat16" else precision or "float32"


def _precision_in(store: Store) -> str | None:
    """That of the first reply, in a store from release 0.1."""
    found = map(re.compile(r'"[0-9a-f]{12} in (float32|bfloat16)"').search, store.values())
    return next((match[1] for match in found if match), None)


@contextmanager
def _unless_stopped() -> Iterator[None]:
    """A stop fails each request that remains, so that the cached answers among them still come."""
    try:
        yield
    except RunStoppedError:
        raise ItemError(NOT_ASKED) from None


class AskLocally(Stage[Request, Exchange]):
    value_type = Exchange

    def __init__(self, title: str, backend: LocalBackend) -> None:
        self.title = title
        self.threads = backend.threads
        self.portable = not backend.limiter.paced
        self.device = backend.device
        self._backend = backend

    def before_sending(self, item: Request) -> None:
        with _unless_stopped():
            self._backend.limiter.admit()

    def key(self, item: Request) -> str:
        instrument = fingerprint(self._backend, item.question.wording)
        return reply_key(instrument, item.digests, item.replicate)

    def __call__(self, item: Request) -> Exchange:
        with _unless_stopped():
            reply = self._backend.reply(item.question.wording, item.pictures, item.replicate)
        return item.answered(self._backend.name, reply)
