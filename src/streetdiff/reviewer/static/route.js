// A survey's map, and the frames of its drives.

import { $, button, make } from "./dom.js";
import { perform } from "./keys.js";
import { drawMap } from "./map.js";
import { ask, run } from "./requests.js";
import { folder, queue } from "./review.js";

const SIDES = ["before", "after"];
const NEAR_ZOOM = 19;

let map = null;
let clicked = null;
const ring = L.circleMarker([0, 0], { radius: 16, color: "#111", weight: 2, fill: false, interactive: false });
const camera = L.circleMarker([0, 0], { radius: 6, color: "#fff", fillColor: "#111", fillOpacity: 1, interactive: false });

// The frames in sight, by side, or null.
export let frames = null;

// Draws it anew, where it was. `onClick(point)` returns true if it has used the click.
export async function drawRoute(onClick) {
  const data = await ask("map");
  if (!data.features.length) return;
  const view = map && [map.getCenter(), map.getZoom(), { animate: false }];
  map?.remove();
  $("#map").hidden = false;
  $("#map").replaceChildren();
  map = drawMap($("#map"), data, buttonsOf).map;
  map.keyboard.disable(); // The arrows belong to the list.
  map.scrollWheelZoom.enable();
  if (view) map.setView(...view);
  map.on("preclick", ({ latlng }) => (clicked = latlng.wrap()));
  map.on("click", () => onClick([clicked.lat, clicked.lng]) && map.closePopup());
}

function buttonsOf({ change }) {
  const number = queue.pairs.findIndex(({ id, gone }) => !gone && id === change);
  const go = (action) => () => (map.closePopup(), action());
  const browse = button("Frames here", go(() => run(() => showFrames({ lat: clicked.lat, lon: clicked.lng }))));
  return number < 0 ? [browse] : [button("Open", go(() => perform("open", number))), browse];
}

function mark(marker, point) {
  marker.remove();
  if (!map || !point) return;
  const at = L.latLng(point[0], point[1] + 360 * Math.round((map.getCenter().lng - point[1]) / 360));
  marker.setLatLng(at).addTo(map);
  const inSight = map.getBounds().pad(-0.1).contains(at) && map.getZoom() >= NEAR_ZOOM - 1;
  if (!inSight) map.setView(at, Math.max(map.getZoom(), NEAR_ZOOM), { animate: false });
}

export const markItem = (point) => mark(ring, point);

// `where` is a `frame` of the chosen drive, or a `lat` and `lon` to face.
export async function showFrames(where, drive = $("#drive").value) {
  const shown = await ask(`drives/${drive}?${new URLSearchParams(where)}`);
  const loading = SIDES.map((side) => {
    const [figure, one] = [$(`[data-frame=${side}]`), shown[side]];
    figure.hidden = !one;
    if (!one) return;
    $("figcaption", figure).textContent = one.label;
    const image = Object.assign($("img", figure), { src: `drives/${one.drive}/${one.frame}.jpg` });
    return image.decode().catch(() => ask(image.src));
  });
  setBrowsing(shown);
  $("#drive").value = drive;
  $("#along").max = folder.drives.find(({ id }) => id === shown.after.drive).frames - 1;
  $("#along").value = shown.after.frame;
  await Promise.all(loading);
}

export function setBrowsing(shown) {
  frames = shown;
  document.body.classList.toggle("browsing", Boolean(shown));
  $("#browse").ariaPressed = Boolean(shown);
  $("#frames").hidden = !shown;
  mark(camera, shown?.after.point);
}

export const stepFrames = (by) => showFrames({ frame: Math.min(Math.max(frames.after.frame + by, 0), $("#along").max) });

// `onAdd(side, point, frames)` gets a click on a frame.
export function setUpFrames(onAdd) {
  $("#drive").append(...folder.drives.map(({ id, title }) => make("option", { value: id }, title)));
  $("#drive").value = folder.drives.at(-1).id;
  $("#drive").onchange = ({ target }) => {
    const [lat, lon] = frames.after.point ?? [];
    target.blur();
    run(() => showFrames(lat === undefined ? { frame: 0 } : { lat, lon }));
  };
  $("#along").onchange = ({ target }) => {
    const frame = target.value;
    target.blur();
    run(() => showFrames({ frame }));
  };
  for (const side of SIDES) {
    $(`[data-frame=${side}] img`).onclick = ({ offsetX, offsetY, target }) => {
      const numbers = ({ drive, frame }) => [drive, frame];
      const point = [offsetX / target.clientWidth, offsetY / target.clientHeight].map((share) => Math.min(Math.max(share, 0), 1));
      onAdd(side, point, { before: numbers(frames.before ?? frames.after), after: numbers(frames.after) });
    };
  }
}
