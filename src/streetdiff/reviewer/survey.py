"""The review of a survey: its changes and the register's assets, with a map and the frames."""

import math
import threading
import uuid
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from flask import Blueprint, Response, request
from pydantic import Field, TypeAdapter

from streetdiff.detect.corrections import Status
from streetdiff.detect.detection import SIDES, Direction, Side
from streetdiff.detect.kinds import LASTING_KINDS
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.places.routes.findings import LatLon
from streetdiff.publishing import maps, viewer
from streetdiff.publishing import survey_layers as layers
from streetdiff.publishing.page import macro_text
from streetdiff.publishing.survey import (
    BY_STATUS,
    direction_of,
    near_listings,
    route_features,
    side_by_side,
)
from streetdiff.publishing.survey_layers import WORDS
from streetdiff.reviewer.app import Sheet, Turns, json_response, request_body
from streetdiff.runs import survey_review as log
from streetdiff.runs.survey import WGS84, Asset, Drive, Survey, Thing, View
from streetdiff.runs.survey_review import AssetStatus, Listing, SurveyReview
from streetdiff.runs.survey_things import clicked_thing
from streetdiff.wording import spaced

_NEAREST_SHOWN = 6
_AHEAD_M = 10.0
"""A place is best seen from about so far before it."""

_Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
_Number: TypeAlias = Annotated[int, Field(ge=0)]
_Text: TypeAlias = Annotated[str, Field(max_length=200)]


@dataclass(frozen=True)
class Said:
    """What the page says of one item. Each action has its own fields."""

    action: Literal["judge", "settle", "describe", "move", "merge", "part", "match", "clear"]
    status: Status | AssetStatus | None = None
    label: _Text | None = None
    kind: _Text | None = None
    direction: Direction | None = None
    point: (
        tuple[Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-180, le=180)]]
        | None
    ) = None
    other: _Text | None = None
    """The id of a thing."""


@dataclass(frozen=True)
class Click:
    """On the foot of a missed thing, in `side`'s frame. A frame is its drive's id and number."""

    frames: dict[Side, tuple[int, _Number]]
    side: Side
    point: tuple[_Share, _Share]
    direction: Direction | None
    label: _Text = ""
    kind: _Text = ""
    asset: str | None = None
    """The id of the asset that it is."""


@dataclass(frozen=True)
class _Item:
    """An asset with its thing, or a thing that is no asset's. With neither, the bare route."""

    thing: Thing | None
    listing: Listing | None

    @property
    def asset(self) -> Asset | None:
        return self.listing.asset if self.listing else None

    @property
    def id(self) -> str:
        return (
            f"asset {self.asset.id}" if self.asset else self.thing.id if self.thing else "the route"
        )

    @property
    def verdict(self) -> str:
        if self.listing:
            return self.listing.status
        return self.thing.change.direction if self.thing and self.thing.change else "unchanged"

    @property
    def status(self) -> Status:
        if self.listing and self.asset:
            return "accepted" if self.listing.reviewed else "unreviewed"
        return self.thing.review if self.thing else "unreviewed"

    @property
    def views(self) -> tuple[View | None, View | None, Direction]:
        hidden = self.listing and self.listing.status == "not_seen" and not self.listing.reviewed
        if self.thing and (change := self.thing.change) and not hidden:
            return change.before, change.after, change.direction
        if self.listing:
            return *self.listing.views, direction_of(self.listing)
        return None, self.thing.view if self.thing else None, "appeared"


class SurveySession:
    """Items are numbered from 0, and keep their numbers through every decision."""

    set_aside = None

    def __init__(self, root: Path, survey: Survey) -> None:
        self._root, self._survey, self._review = root, survey, SurveyReview(root, survey)
        self._ids: list[str] = []
        self._read()
        if not (self._review.things or survey.assets or any(one.shots for one in survey.drives)):
            raise InputError(f"{root} holds no change to review.")
        self.finished = threading.Event()

    def queue(self) -> dict[str, Any]:
        drives = [
            {"id": one.id, "title": one.title, "frames": len(one.shots)}
            for one in self._survey.drives
        ]
        return {
            "name": self._root.resolve().name,
            "classes": viewer.CLASSES,
            "kinds": sorted(LASTING_KINDS),
            "drives": drives,
            "register": self._survey.inventory is not None,
            "pairs": self._rows(),
        }

    def sheet(self, number: int) -> Sheet:
        item, survey = self._item(number), self._survey
        thing, (before, after, _) = item.thing, item.views
        shown = dict(zip(SIDES, (before or after, after), strict=True))
        evidence = (
            [macro_text(WORDS, "asset_evidence", item.listing, survey)] if item.listing else []
        )
        evidence += [macro_text(WORDS, "evidence", thing, survey)] if thing else []
        visits = item.listing.visits if item.listing else thing.visits if thing else ()
        return self._row(item) | {
            "number": number,
            "revision": self._revision(item),
            "pictures": content_key([view and view.picture for view in shown.values()])[:8],
            "dates": {},
            "files": {
                side: view and macro_text(WORDS, "view", view, survey)
                for side, view in shown.items()
            },
            "frames": {side: view and self._frame_of(view) for side, view in shown.items()},
            "reason": evidence,
            "history": [(survey.drive(one.drive).title, one.presence) for one in visits],
            "views": self._views(item),
            "point": self._point(item),
            "asset": item.asset and item.asset.id,
            "thing": thing and {"id": thing.id, "label": thing.label, "kind": thing.kind},
            "direction": thing and thing.change and thing.change.direction,
            "merged": bool(thing and thing.merged),
        }

    def revision(self, number: int) -> str:
        """It changes with each decision about the item, and when that goes into another."""
        gone = number < len(self._ids) and self._ids[number] not in self._items
        return "merged" if gone else self._revision(self._item(number))

    def jpeg(self, number: int, view: int, side: Side) -> bytes:
        if view or not (pictures := self._side_by_side(self._item(number))):
            raise InputError("There is no such view.")
        return viewer.jpeg(pictures.picture(side))

    def decide(self, number: int, said: Said) -> Sheet:
        return self._after(self._review.decide(self._decision(self._item(number), said)), number)

    def add(self, click: Click) -> Sheet:
        if set(click.frames) != set(SIDES) or (
            click.direction and click.frames["before"][0] == click.frames["after"][0]
        ):
            raise InputError("A change needs the frames of two drives.")
        shots = {
            side: (drive, self._drive(drive, frame).shots[frame])
            for side, (drive, frame) in click.frames.items()
        }
        name = f"c-{uuid.uuid4().hex[:8]}"
        thing = clicked_thing(self._root, name, shots, click.side, click.point, click.direction)
        kind = click.kind or next(
            (one.kind for one in self._survey.assets if one.id == click.asset), None
        )
        thing = log.described(thing, log.Describe(name, click.label or kind, kind))
        remark = "Added. Press P and click the map to place it better." if thing.place else "Added."
        added = self._review.decide(log.Add(name, thing, click.asset))
        return self._after(added) | {"remark": remark}

    def retrace(self, *, undoing: bool) -> Sheet:
        return self._after(self._review.undo() if undoing else self._review.redo())

    def nearest(self, number: int) -> list[dict[str, Any]]:
        """The things that may be the same as its thing, or be its asset."""
        item = self._item(number)
        point, assets = (
            self._point(item),
            {one.thing.id: one.asset for one in self._items.values() if one.thing},
        )
        own = item.views[1] and self._frame_of(item.views[1])

        def apart(thing: Thing) -> tuple[float, int]:
            other = self._frame_of(thing.view) if thing.view and not point else None
            return thing.metres_from(point), abs(own[1] - other[1]) if own and other else 0

        others = (
            one
            for one in self._review.things.values()
            if one is not item.thing and one.review != "discarded"
        )
        return [
            {
                "id": thing.id,
                "title": macro_text(WORDS, "title", thing),
                "metres": metres if math.isfinite(metres := thing.metres_from(point)) else None,
                "asset": (asset := assets.get(thing.id)) and asset.id,
            }
            for thing in nsmallest(_NEAREST_SHOWN, others, key=apart)
        ]

    def crop(self, name: str) -> bytes:
        if not ((thing := self._review.things.get(name)) and thing.view):
            raise InputError("It has no picture.")
        return layers.marked_crop(self._root, thing.view, lambda picture: picture)

    def map(self) -> dict[str, Any]:
        features = route_features(self._survey)
        for item in reversed(self._items.values()):
            look = (
                BY_STATUS.get(item.verdict)
                or maps.BY_DIRECTION.get(item.verdict)
                or BY_STATUS["present"]
            )
            if (point := self._point(item)) and item.status != "discarded":
                title = self._row(item)["changes"]
                features.append(
                    maps.Feature(maps.Position(*point), look, item.id, {"what": title}, item.id)
                )
        return maps.map_data(features, maps.Tiles.of_folder(self._root))

    def frames(self, drive_id: int, frame: int | None, near: LatLon | None) -> dict[str, Any]:
        """A frame, by number or as the one that faces a place, and the earlier one most like it."""
        drive = self._drive(drive_id, frame or 0)
        frame = (near and _facing(drive, near)) or 0 if frame is None else frame
        shown, shot = {"after": self._frame(drive, frame)}, drive.shots[frame]
        for earlier in reversed(self._survey.drives[: self._survey.order[drive_id]]):
            if shot.point and shot.camera.heading_deg is not None:
                ahead = WGS84.fwd(*shot.point[::-1], shot.camera.heading_deg, _AHEAD_M)[1::-1]
                other = _facing(earlier, ahead)
            else:
                other = frame * len(earlier.shots) // len(drive.shots) if earlier.shots else None
            if other is not None:
                return shown | {"before": self._frame(earlier, other)}
        return shown

    def frame_jpeg(self, drive: int, frame: int) -> bytes:
        return viewer.jpeg(PhotoFile(self._drive(drive, frame).shots[frame].path))

    def _decision(self, item: _Item, said: Said) -> log.Decision:
        thing, asset = item.thing, item.asset
        name, ends = (
            thing.id if thing else None,
            thing.change.after.drive if thing and thing.change else None,
        )
        match said, name:
            case Said("clear"), _:
                return log.Clear(name, asset.id if asset else None)
            case Said("match", other=other), _ if asset:
                return log.Match(other, asset.id)
            case Said("settle", "present" | "gone" | "altered" | "not_seen" as status), _ if asset:
                return log.Settle(name, asset.id, status, self._survey.drives[-1].id)
            case Said("judge", "accepted" | "discarded" | "unreviewed" as verdict), str(name):
                return log.Judge(name, verdict, ends)
            case Said("describe"), str(name) if ends is not None or not said.direction:
                return log.Describe(name, said.label, said.kind, said.direction, ends)
            case Said("move", point=(lat, lon)), str(name):
                return log.Move(name, lat, lon)
            case Said("merge", other=str(other)), str(name):
                return log.Merge(other, into=name)
            case Said("part"), str(name) if thing and thing.merged:
                return log.Part(name)
        raise InputError(
            "No thing is matched to this asset. Press I to match one, or click it in a frame."
            if asset and not thing
            else "That does not apply to this one."
        )

    def _after(self, decision: log.Decision, number: int | None = None) -> Sheet:
        """The item that a decision was about, and the whole list if that may have changed."""
        known = set(self._items)
        self._read()
        by_thing = {item.thing.id: name for name, item in self._items.items() if item.thing}
        named = f"asset {getattr(decision, 'asset', None)}", by_thing.get(decision.id or "")
        wanted = (
            *named,
            by_thing.get(getattr(decision, "into", "")),
            self._ids[number or 0],
            *self._items,
        )
        same = isinstance(decision, log.Judge | log.Settle) and known == set(self._items)
        rows = {} if same else {"pairs": self._rows()}
        name = next(one for one in wanted if one in self._items)
        return self.sheet(self._ids.index(name)) | rows

    def _read(self) -> None:
        review = self._review
        listings = near_listings(review)
        listed = {one.thing.id for one in listings if one.thing}
        judged = (one for one in review.things.values() if one.status != "unreviewed")
        others = (one for one in (*review.changed, *judged) if one.id not in listed)
        items = [
            *(_Item(one.thing, one) for one in listings),
            *(_Item(one, None) for one in others),
        ]
        self._items = {item.id: item for item in items or [_Item(None, None)]}
        self._ids = list(dict.fromkeys([*self._ids, *self._items]))

    def _item(self, number: int) -> _Item:
        if number >= len(self._ids) or self._ids[number] not in self._items:
            raise InputError("There is no such change. It may have been merged into another.")
        return self._items[self._ids[number]]

    def _rows(self) -> list[dict[str, Any]]:
        return [
            self._row(self._items[name]) if name in self._items else {"id": name, "gone": True}
            for name in self._ids
        ]

    def _row(self, item: _Item) -> dict[str, Any]:
        what = item.asset and item.listing and layers.words_of(item.listing, self._survey)
        what = what or (item.thing.label if item.thing else "asset" if item.asset else "all")
        return {
            "id": item.id,
            "verdict": item.verdict,
            "changes": f"{what} {spaced(item.verdict)}",
            "status": item.status,
            "edited": self._review.corrected(item.thing, item.asset),
        }

    def _revision(self, item: _Item) -> str:
        return content_key(self._row(item), item.thing)

    def _point(self, item: _Item) -> LatLon | None:
        if item.listing:
            return layers.point_of(item.listing, self._survey)
        return item.thing.place.point if item.thing and item.thing.place else None

    def _side_by_side(self, item: _Item) -> viewer.View | None:
        before, after, direction = item.views
        return side_by_side(self._root, self._survey, before, after, direction) if after else None

    def _views(self, item: _Item) -> list[dict[str, Any]]:
        """None if its pictures have gone, which leaves it to be discarded."""
        try:
            return [pictures.data()] if (pictures := self._side_by_side(item)) else []
        except ItemError:
            return []

    def _frame_of(self, view: View) -> tuple[int, int] | None:
        """None if the picture is not a whole frame of this run."""
        shots = self._survey.drive(view.drive).shots
        number = shots.number_of(view.frame)
        return None if number is None or shots[number].camera.is_panorama else (view.drive, number)

    def _drive(self, id: int, frame: int) -> Drive:
        if id not in self._survey.order or not 0 <= frame < len(self._survey.drive(id).shots):
            raise InputError("There is no such frame. Run the survey again to browse its frames.")
        return self._survey.drive(id)

    @staticmethod
    def _frame(drive: Drive, number: int) -> dict[str, Any]:
        shot = drive.shots[number]
        label = f"{drive.date}, {shot.name}" if drive.date else shot.name
        return {"drive": drive.id, "frame": number, "label": label, "point": shot.point}


def _facing(drive: Drive, point: LatLon) -> int | None:
    """The frame that has the point nearest to straight ahead at `_AHEAD_M`. None if all are far."""
    if (placed := drive.shots.placed.fillna(0)).empty:
        return None
    lat, lon, heading_deg = placed[["lat", "lon", "heading_deg"]].to_numpy().T
    lon, lat, _ = WGS84.fwd(lon, lat, heading_deg, np.full(len(lat), _AHEAD_M))
    metres = WGS84.inv(lon, lat, np.full(len(lat), point[1]), np.full(len(lat), point[0]))[2]
    return int(placed.index[metres.argmin()]) if metres.min() < 4 * _AHEAD_M else None


def add_survey_routes(routes: Blueprint, session: SurveySession, turns: Turns) -> None:
    @routes.post("pairs/<int:number>/decide")
    def decide(number: int) -> Response:
        said = request_body(TypeAdapter(Said))
        return turns.on_pair(number, lambda: session.decide(number, said))

    @routes.post("add")
    def add() -> Response:
        click = request_body(TypeAdapter(Click))
        return turns.on_log(lambda: session.add(click))

    @routes.get("pairs/<int:number>/nearest")
    def nearest(number: int) -> Response:
        return json_response(session.nearest(number))

    @routes.get("things/<name>.jpg")
    def crop(name: str) -> Response:
        return Response(session.crop(name), mimetype="image/jpeg")

    @routes.get("map")
    def whole_map() -> Response:
        return json_response(session.map())

    @routes.get("drives/<int:drive>")
    def frames(drive: int) -> Response:
        lat, lon = (request.args.get(name, type=float) for name in ("lat", "lon"))
        near = None if lat is None or lon is None else (lat, lon)
        return json_response(session.frames(drive, request.args.get("frame", type=int), near))

    @routes.get("drives/<int:drive>/<int:frame>.jpg")
    def frame(drive: int, frame: int) -> Response:
        return Response(session.frame_jpeg(drive, frame), mimetype="image/jpeg")
