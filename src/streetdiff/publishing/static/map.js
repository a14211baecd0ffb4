// A map of features, drawn with Leaflet, which must be loaded first. See maps.py for its data.

import { $, button, make, placeLine } from "./dom.js";

// Its servers refuse a page that sends no referrer, as one that is opened as a file cannot.
const OPENSTREETMAP = {
  name: "OpenStreetMap",
  address: "https://tile.openstreetmap.org/{z}/{x}/{y}.png",
  credit: '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors',
};
const REACH_PX = 12; // A click this near a mark or a line is on it.
const MOST_IN_POPUP = 30;
const MOST_COUNTS = 150; // With more stacks in sight than this, their numbers would hide the map.
const SYMBOL_PX = 8;
const CORNERS = {
  up: [[0, -1.15], [1.1, 0.85], [-1.1, 0.85]],
  down: [[0, 1.15], [1.1, -0.85], [-1.1, -0.85]],
  square: [[-0.8, -0.8], [0.8, -0.8], [0.8, 0.8], [-0.8, 0.8]],
  diamond: [[0, -1.15], [1.15, 0], [0, 1.15], [-1.15, 0]],
};
const BEARING_M = 12;
const M_PER_DEGREE = 111_200;

function trace(context, symbol, x, y) {
  context.beginPath();
  if (!CORNERS[symbol]) context.arc(x, y, 0.8 * SYMBOL_PX, 0, 2 * Math.PI);
  for (const [across, down] of CORNERS[symbol] ?? []) context.lineTo(x + across * SYMBOL_PX, y + down * SYMBOL_PX);
  context.closePath();
}

const SymbolMarker = L.CircleMarker.extend({
  _updatePath() {
    if (!this._renderer._drawing || this._empty()) return;
    trace(this._renderer._ctx, this.options.symbol, this._point.x, this._point.y);
    this._renderer._fillStroke(this._renderer._ctx, this);
  },
});

// The number of marks that lie on one another, beside the top one.
const CountMarker = L.CircleMarker.extend({
  options: { radius: 40, interactive: false },
  _updatePath() {
    if (!this._renderer._drawing || this._empty()) return;
    const context = this._renderer._ctx;
    const label = [this.options.count, this._point.x + SYMBOL_PX, this._point.y - SYMBOL_PX / 2];
    context.setLineDash([]);
    Object.assign(context, { font: "bold 12px system-ui", globalAlpha: 1, lineWidth: 3, strokeStyle: "#fff", fillStyle: "#1f2933" });
    context.strokeText(...label);
    context.fillText(...label);
  },
});

function hatching({ colour, fill }) {
  const context = make("canvas", { width: 8, height: 8 }).getContext("2d");
  const [from, to] = fill === "rising" ? [16, -8] : [-8, 16];
  Object.assign(context, { strokeStyle: colour, lineWidth: 2 });
  for (const shift of [-8, 0, 8]) context.stroke(new Path2D(`M${shift - 8} ${from}L${shift + 16} ${to}`));
  return context.createPattern(context.canvas, "repeat");
}

function stylesOf(look) {
  const { colour, fill, dashed, symbol } = look;
  const line = { color: colour, weight: 4, dashArray: dashed ? "3 8" : null };
  const hatched = fill === "rising" || fill === "falling";
  const opacity = hatched ? 0.8 : fill === "none" ? 0 : 0.45;
  const hollow = fill === "none";
  return {
    line,
    area: { ...line, weight: 1.5, fillColor: hatched ? hatching(look) : colour, fillOpacity: opacity },
    point: { symbol, radius: SYMBOL_PX + 1, weight: 1.5, fillOpacity: 1, color: hollow ? colour : "#fff", fillColor: hollow ? "#fff" : colour },
  };
}

const formOf = ({ type }) => (type.endsWith("Point") ? "point" : type.endsWith("LineString") ? "line" : "area");

function swatch(styles, form) {
  const context = make("canvas", { width: 56, height: 44 }).getContext("2d");
  const paint = ({ color, weight, dashArray, fillColor, fillOpacity = 0 }) => {
    Object.assign(context, { fillStyle: fillColor, globalAlpha: fillOpacity }).fill();
    context.setLineDash(dashArray?.split(" ") ?? []);
    Object.assign(context, { strokeStyle: color, lineWidth: weight, globalAlpha: 1, lineCap: "round" }).stroke();
  };
  context.scale(2, 2);
  if (form === "area") context.rect(2, 2, 24, 18);
  if (form === "line") for (const x of [2, 26]) context.lineTo(x, 11);
  if (form !== "point") paint(styles[form]);
  if (form === "point" || styles.point.symbol) {
    trace(context, styles.point.symbol, 14, 11);
    paint(styles.point);
  }
  return context.canvas;
}

// How sure a point is, and which way its camera looked.
function surroundings({ error_m, bearing_deg, at_camera }, at, color) {
  const faint = { color, weight: 1, fillOpacity: 0.07, interactive: false };
  const layers = error_m && !at_camera ? [L.circle(at, { ...faint, radius: error_m })] : [];
  if (at_camera && bearing_deg != null) {
    const [turn, reach] = [(bearing_deg * Math.PI) / 180, BEARING_M / M_PER_DEGREE];
    const east = (reach * Math.sin(turn)) / Math.cos((at.lat * Math.PI) / 180);
    layers.push(L.polyline([at, [at.lat + reach * Math.cos(turn), at.lng + east]], { ...faint, weight: 2 }));
  }
  return layers;
}

// Each feature with its `shapes`, and with the `marks` that are drawn above every shape.
function layersOf({ looks, features }) {
  // Longitudes are taken near the first, so that a place on the 180th meridian stays whole.
  const [origin] = features[0].geometry.coordinates.flat(3);
  const coordsToLatLng = ([lon, lat]) => L.latLng(lat, lon + 360 * Math.round((origin - lon) / 360));
  const styles = looks.map(stylesOf);
  return features.map((feature) => {
    const [style, form] = [styles[feature.look], formOf(feature.geometry)];
    const pointToLayer = (_, at) => new SymbolMarker(at, style.point);
    const shape = L.GeoJSON.geometryToLayer(feature.geometry, { ...style[form], coordsToLatLng, pointToLayer });
    const bounds = shape.getBounds?.() ?? L.latLngBounds([shape.getLatLng()]);
    const middle = feature.middle ? coordsToLatLng(feature.middle) : bounds.getCenter();
    const around = feature.position ? surroundings(feature.position, middle, looks[feature.look].colour) : [];
    const symbol = style.point.symbol ? [new SymbolMarker(middle, style.point)] : [];
    const [shapes, marks] = form === "point" ? [around, [shape]] : [[shape], symbol];
    return { feature, form, bounds, middle, shapes, marks };
  });
}

// What a click is on, the nearest first. Marks come before lines, and lines before areas. A line too
// short to be aimed at counts as a mark, or its neighbours would take every click.
function clickedOn(map, shown, click) {
  const pixel = (at) => map.latLngToLayerPoint(at);
  const isShort = ({ bounds }) => pixel(bounds.getSouthWest()).distanceTo(pixel(bounds.getNorthEast())) < 2 * REACH_PX;
  const within = (candidates, distance) =>
    candidates.map((one) => [distance(one), one]).filter(([px]) => px <= REACH_PX).sort(([a], [b]) => a - b).map(([, one]) => one);
  const topFirst = shown.toReversed();
  const marked = topFirst.filter((one) => one.marks.length || (one.form === "line" && isShort(one)));
  const marks = within(marked, ({ middle }) => pixel(middle).distanceTo(click));
  if (marks.length) return marks.map((one) => [one, one.middle]);
  const lines = within(topFirst.filter(({ form }) => form === "line"), ({ shapes }) => shapes[0].closestLayerPoint(click)?.distance ?? Infinity);
  if (lines.length) return lines.map((one) => [one, map.layerPointToLatLng(click)]);
  return topFirst.filter(({ form, shapes }) => form === "area" && shapes[0]._containsPoint(click)).map((one) => [one, one.middle]);
}

function stackCounts(map, shown) {
  const inSight = map.getBounds();
  const stacks = new Map();
  for (const { form, middle } of shown.toReversed()) {
    if (form !== "point" || !inSight.contains(middle)) continue;
    const at = map.project(middle);
    const { x, y } = at.divideBy(SYMBOL_PX).floor();
    const near = [-1, 0, 1].flatMap((across) => [-1, 0, 1].map((down) => stacks.get(`${x + across} ${y + down}`)));
    const stack = stacks.get(`${x} ${y}`) ?? near.find((other) => other?.at.distanceTo(at) < SYMBOL_PX);
    if (stack) stack.count++;
    else stacks.set(`${x} ${y}`, { at, middle, count: 1 });
  }
  const several = [...stacks.values()].filter(({ count }) => count > 1);
  return several.length > MOST_COUNTS ? [] : several.map(({ middle, count }) => new CountMarker(middle, { count }));
}

function popupOf(found, buttonsOf) {
  const entries = found.slice(0, MOST_IN_POPUP).map(([{ feature }, { lat, lng }]) => {
    const facts = feature.facts.map(([name, text]) => make("p", {}, make("b", {}, `${name}: `), text));
    const place = placeLine(feature.position ?? { lat, lon: L.Util.wrapNum(lng, [-180, 180], true) });
    return make("div", {}, make("h3", {}, feature.title), ...facts, place, ...buttonsOf(feature));
  });
  const more = found.length > MOST_IN_POPUP ? `. These are the nearest ${MOST_IN_POPUP}: zoom in for the rest.` : "";
  const count = found.length > 1 ? [make("p", { class: "count" }, `${found.length} here${more}`)] : [];
  return make("div", { class: "popup" }, ...count, ...entries);
}

// `buttonsOf(feature)` ends its popup. This returns the Leaflet map, and `showPlace(id)`, which goes
// to the features whose `change` is that id.
export function drawMap(box, data, buttonsOf = () => []) {
  const { looks, groups, tiles } = data;
  const [controls, canvas, legend] = ["controls", "canvas", "legend"].map((name) => make("div", { class: name }));
  box.append(controls, canvas, legend);
  const map = L.map(canvas, { renderer: L.canvas({ tolerance: 4 }), maxZoom: 21, zoomSnap: 0.25, scrollWheelZoom: false, closePopupOnClick: false });
  map.attributionControl.setPrefix('<a href="https://leafletjs.com">Leaflet</a>');
  L.control.scale({ imperial: false }).addTo(map);
  // The wheel scrolls the page until the reader has turned to the map.
  map.on("focus click", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());

  const drawn = layersOf(data);
  const toggles = looks.map((look, number) => {
    const toggle = make("input", { type: "checkbox", checked: "" });
    const { form } = drawn.find(({ feature }) => feature.look === number);
    legend.append(make("label", {}, toggle, swatch(stylesOf(look), form), look.name));
    return toggle;
  });
  const shown = () => drawn.filter(({ feature }) => toggles[feature.look].checked);

  const menu = make("select", { "aria-label": "Go to" }, ...groups.map((value) => make("option", { value }, value)));
  menu.append(make("option", { value: "" }, "Everywhere"));
  const fit = (some, maxZoom = 20) => {
    const bounds = some.reduce((all, { bounds }) => all.extend(bounds), L.latLngBounds([]));
    map.fitBounds(bounds, { padding: [30, 30], maxZoom, animate: false });
  };
  const frame = (group = menu.value) => fit(drawn.filter(({ feature }) => !group || feature.group === group));
  menu.onchange = () => frame();
  frame();
  controls.append(groups.length ? menu : "", button("Reset view", () => frame()), ...backgroundMenu(map, tiles));

  const [layers, counts] = [L.layerGroup().addTo(map), L.layerGroup().addTo(map)];
  const refill = (group, members) => (group.clearLayers(), members.forEach((layer) => group.addLayer(layer)));
  const count = () => refill(counts, stackCounts(map, shown()));
  const fill = () => (refill(layers, ["shapes", "marks"].flatMap((part) => shown().flatMap((one) => one[part]))), count());
  legend.addEventListener("change", fill);
  map.on("moveend", count);
  fill();

  const openPopup = (found) => {
    const size = { maxHeight: Math.max(160, canvas.clientHeight * 0.7), maxWidth: Math.min(320, canvas.clientWidth - 80) };
    if (found.length) map.openPopup(popupOf(found, buttonsOf), found[0][1], size);
    else map.closePopup();
  };
  map.on("click", ({ layerPoint }) => openPopup(clickedOn(map, shown(), layerPoint)));
  legend.before(picturesForPrint(map, groups, frame));

  function showPlace(id) {
    const own = drawn.filter(({ feature }) => feature.change === id);
    for (const { feature } of own) if (!toggles[feature.look].checked) toggles[feature.look].click();
    if (groups.length) menu.value = own[0].feature.group;
    fit(own, Math.max(map.getZoom(), 19));
    openPopup(own.map((one) => [one, one.middle]));
  }
  return { map, showPlace };
}

// On paper nothing pans, so the map is fitted to its features, and each group gets a picture.
function picturesForPrint(map, groups, frame) {
  const [canvas, printed] = [map.getContainer(), make("div", { class: "printed" })];
  let onScreen = null;
  addEventListener("beforeprint", () => {
    onScreen = [map.getCenter(), map.getZoom()];
    canvas.classList.add("printing");
    map.invalidateSize({ animate: false });
    for (const group of groups) {
      frame(group);
      printed.append(make("figure", {}, copyOf($("canvas", canvas)), make("figcaption", {}, group)));
    }
    frame();
  });
  addEventListener("afterprint", () => {
    printed.replaceChildren();
    canvas.classList.remove("printing");
    map.invalidateSize({ animate: false }).setView(...onScreen, { animate: false });
  });
  return printed;
}

function copyOf(canvas) {
  const copy = make("canvas", { width: canvas.width, height: canvas.height });
  copy.getContext("2d").drawImage(canvas, 0, 0);
  return copy;
}

// The user's own tiles load at once. OpenStreetMap is asked for nothing until the reader chooses it.
function backgroundMenu(map, tiles) {
  const own = tiles ? [{ name: tiles.host, address: tiles.address, credit: `Tiles from ${tiles.host}` }] : [];
  const backgrounds = [...own, ...(location.protocol === "file:" ? [] : [OPENSTREETMAP])];
  const status = make("span", { role: "status" });
  if (!backgrounds.length) {
    status.append("For streets behind the map, run ", make("code", {}, "streetdiff report FOLDER --tiles ADDRESS"), ".");
    return [status];
  }
  const options = backgrounds.map(({ name }, value) => make("option", { value }, `Streets from ${name}`));
  const menu = make("select", { "aria-label": "Background" }, make("option", { value: "" }, "No background"), ...options);
  let layer = null;
  menu.onchange = () => {
    layer?.remove();
    status.textContent = "";
    if (!menu.value) return;
    const { name, address, credit } = backgrounds[menu.value];
    layer = L.tileLayer(address, { attribution: credit, maxNativeZoom: 19, maxZoom: 21, referrerPolicy: "origin" }).addTo(map);
    layer.on("tileerror", () => (status.textContent = `Tiles did not load from ${name}.`));
  };
  if (tiles) Object.assign(menu, { value: 0 }).onchange();
  return [menu, status];
}
