"""Blurrer: the one way by which a photograph gets into a picture that is sent on."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from streetdiff.detect.comparison import Sight
from streetdiff.detect.privacy import METHOD_VERSION, Blurred, FindPrivate
from streetdiff.detect.rectify import Decoded
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.store import Store
from streetdiff.imagery.perturbations import Perturbed
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.rendering import VirtualView


@dataclass(frozen=True)
class Blur:
    """Whether people and number plates are blurred, and where the model that finds them is."""

    enabled: bool = True
    model: str = DetectorSettings.movers
    device: str = "auto"

    @classmethod
    def of(cls, enabled: bool, detector: DetectorSettings) -> Self:
        return cls(enabled, detector.movers, detector.device)

    @classmethod
    def recorded(cls, manifest: Mapping[str, Any] | None, enabled: bool | None = None) -> Self:
        """The run's own choice, unless `enabled` is given. A folder that records none blurs."""
        own = cls(**(manifest or {}).get("blur", {}))
        return own if enabled is None else replace(own, enabled=enabled)

    @property
    def record(self) -> dict[str, Any]:
        """For a manifest."""
        return {"blur": {"enabled": self.enabled, "model": self.model}}


class Blurrer:
    """Makes pictures fit to be sent on. What it finds in each photograph is kept in `store`."""

    def __init__(self, blur: Blur, store: Callable[[], Store] | None = None) -> None:
        """`store` is called only if it is needed. Without one, what is found stays in memory."""
        self.settings, self.enabled, self.store = blur, blur.enabled, store or cache(Store)
        self.method = METHOD_VERSION if blur.enabled else None
        """Pictures that were drawn under another method are out of date."""
        self._find = FindPrivate(blur.model, blur.device)

    def __call__(self, picture: Picture) -> Picture:
        """`picture` as it may be sent on. A view or a perturbation starts from the blurred whole.

        Raises ItemError if that cannot be read, and InputError if the model cannot run.
        """
        match picture:
            case Blurred() | Decoded(source=Blurred()):
                return picture
            case Decoded(source=VirtualView() | Perturbed() | Decoded() as source):
                return Decoded(self(source))
            case VirtualView(source=source):
                return replace(picture, source=self(source))
            case Perturbed(base=base):
                return replace(picture, base=replace(base, picture=self(base.picture)))
        if not self.enabled:
            return Blurred(picture)
        return Blurred(picture, running.run_one(self._find, picture, self.store()))

    def sight(self, sight: Sight) -> Sight:
        return replace(sight, before=self(sight.before), after=self(sight.after))

    def search_ahead(self, photographs: Iterable[Picture]) -> None:
        """With Ray, let the workers find what would otherwise be looked for here."""
        if self.enabled and running.on_cluster(self.store()):
            deque(running.run(self._find, list(photographs), self.store()), maxlen=0)
