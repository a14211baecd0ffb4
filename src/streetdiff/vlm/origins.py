"""Which model, on which server, a store's replies came from.

A name does not identify a model. Two servers may give one name to different weights, and a provider
may move a name to a new version.
"""

from dataclasses import dataclass

from pydantic import TypeAdapter

from streetdiff.engine.progress import notice
from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.vlm.cache import all_exchanges
from streetdiff.vlm.providers import PROVIDERS, Endpoint

_KEY = content_key("origins")


@dataclass(frozen=True)
class Origin:
    model: str
    server: str
    """A digest of its address."""
    key: tuple[str, ...]
    """What stands for it in the keys of its replies: the model, and any server but its first."""
    version: str = ""
    """What the server called the model in its first reply."""
    answered: bool = False
    """Until the server has answered, its address may be a mistake."""


_NOTED = TypeAdapter(dict[str, list[Origin]])


def origin_of(endpoint: Endpoint, store: Store) -> Origin:
    """The origin that `store` knows by this name or as this exact version, or else a new one.

    A model's first server in a store is left out of its keys. Its instrument so has the same
    fingerprint in every folder, and it takes over replies from before servers were told apart.
    """
    model, server, known = endpoint.model, endpoint.server, _noted(store)
    here = [origin for origin in known if origin.server == server]
    named = (origin for origin in here if origin.model == model)
    if found := next(named, None) or next((one for one in here if one.version == model), None):
        return found
    taken = any(origin.key == (model,) for origin in known)
    if not taken and (version := _unclaimed_version(endpoint, store)) is not None:
        return Origin(model, server, (model,), version)
    notice(
        f"This folder has replies of {model} from another server, which are kept apart. If it is "
        "the same server at a new address, give the first address as --vlm-moved-from."
    )
    return Origin(model, server, (model, server))


def note_origin(origin: Origin, store: Store) -> None:
    _note([*_others(origin, store), origin], store)


def forget_origin(origin: Origin, store: Store) -> None:
    _note(_others(origin, store), store)


def successor(origin: Origin, version: str, store: Store) -> Origin:
    """Where replies from a new version belong: with those of a run that asks for it by name."""
    known = (one for one in _noted(store) if (one.model, one.server) == (version, origin.server))
    return next(known, Origin(version, origin.server, (version, origin.server), version, True))


def _others(origin: Origin, store: Store) -> list[Origin]:
    return [one for one in _noted(store) if one.key != origin.key]


def _note(origins: list[Origin], store: Store) -> None:
    store.put(_KEY, _NOTED.dump_json({"origins": origins}).decode())


def _noted(store: Store) -> list[Origin]:
    text = store.get(_KEY)
    return _NOTED.validate_json(text)["origins"] if text else []


def _unclaimed_version(endpoint: Endpoint, store: Store) -> str | None:
    """That of the model's latest reply, if any. None if the replies are another provider's."""
    names = {endpoint.model, *(f"{provider}:{endpoint.model}" for provider in PROVIDERS)}
    version = ""
    for exchange in (one for one in all_exchanges(store) if one.model in names):
        if endpoint.provider.name and exchange.model not in (endpoint.name, endpoint.model):
            return None
        if exchange.task != "probe":
            version = exchange.reply.served_model
    return version
