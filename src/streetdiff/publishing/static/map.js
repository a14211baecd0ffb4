// A report's maps, drawn with Leaflet. Nothing is fetched until the reader chooses a background.

import { $, make } from "./dom.js";
import { changes, openChange, placeLine, setUpEach } from "./report.js";

const OSM_CREDIT = '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors';
// OpenStreetMap's servers may refuse a page that is opened as a file, since it sends no referrer.
const BACKGROUNDS = {
  OpenStreetMap: ["https://tile.openstreetmap.org/{z}/{x}/{y}.png", OSM_CREDIT],
  CARTO: [
    "https://basemaps.cartocdn.com/light_all/{z}/{x}/{y}.png",
    `${OSM_CREDIT} © <a href="https://carto.com/attributions">CARTO</a>`,
  ],
};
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

function popup({ title, facts, change, position }, { lat, lng }, siblings) {
  const box = make("div", {}, make("h3", {}, title));
  box.append(...facts.map(([name, text]) => make("p", {}, make("b", {}, `${name}: `), text)));
  box.append(placeLine(position ?? { lat, lon: L.Util.wrapNum(lng, [-180, 180], true) }));
  if (changes.has(change)) {
    box.append(Object.assign(make("button", {}, "See the photographs"), { onclick: () => openChange(change, siblings()) }));
  }
  return box;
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

function setUpMap(box, { looks, features }) {
  if (!features.length) return;
  const [controls, canvas, legend] = ["controls", "canvas", "legend"].map((name) => make("div", { class: name }));
  box.append(controls, canvas, legend);
  const map = L.map(canvas, { renderer: L.canvas({ tolerance: 4 }), maxZoom: 21, zoomSnap: 0.25, scrollWheelZoom: false });
  map.attributionControl.setPrefix('<a href="https://leafletjs.com">Leaflet</a>');
  L.control.scale({ imperial: false }).addTo(map);
  // The wheel scrolls the page until the reader has turned to the map.
  map.on("focus click", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());

  // Longitudes are taken near the first, so that a place on the 180th meridian stays whole.
  const [origin] = features[0].geometry.coordinates.flat(3);
  const coordsToLatLng = ([lon, lat]) => L.latLng(lat, lon + 360 * Math.round((origin - lon) / 360));
  const styles = looks.map(stylesOf);
  const drawn = features.map((feature) => {
    const [style, form] = [styles[feature.look], formOf(feature.geometry)];
    const pointToLayer = (_, at) => new SymbolMarker(at, style.point);
    const shape = L.GeoJSON.geometryToLayer(feature.geometry, { ...style[form], coordsToLatLng, pointToLayer });
    const bounds = shape.getBounds?.() ?? L.latLngBounds([shape.getLatLng()]);
    const middle = feature.middle ? coordsToLatLng(feature.middle) : bounds.getCenter();
    const layers = [...(feature.position ? surroundings(feature.position, middle, looks[feature.look].colour) : []), shape];
    if (form !== "point" && style.point.symbol) layers.push(new SymbolMarker(middle, style.point));
    return { feature, form, bounds, middle, layer: L.featureGroup(layers) };
  });

  let framed = drawn;
  const frame = () => {
    const bounds = framed.reduce((all, { bounds }) => all.extend(bounds), L.latLngBounds([]));
    map.fitBounds(bounds, { padding: [30, 30], maxZoom: 20, animate: false });
  };
  frame();

  const siblings = () => [...new Set(features.map(({ change }) => change))].filter((id) => changes.has(id));
  for (const one of drawn) {
    one.layer.addTo(map).on("click", ({ latlng }) => {
      // The changes that one camera saw share a point.
      const here = one.form === "point" ? drawn.filter(({ form, middle, layer }) => form === "point" && middle.equals(one.middle) && map.hasLayer(layer)) : [one];
      const at = one.form === "point" ? one.middle : latlng;
      const boxes = here.toReversed().map(({ feature, form, middle }) => popup(feature, form === "line" ? at : middle, siblings));
      map.openPopup(make("div", { class: "popup" }, ...boxes), at, { maxHeight: 260, maxWidth: Math.min(320, canvas.clientWidth - 80) });
    });
  }

  const toggles = looks.map(({ name }, look) => {
    const toggle = make("input", { type: "checkbox", checked: "" });
    const { form } = drawn.find(({ feature }) => feature.look === look);
    legend.append(make("label", {}, toggle, swatch(styles[look], form), name));
    return toggle;
  });
  legend.addEventListener("change", () => {
    for (const { layer } of drawn) layer.remove();
    for (const { feature, layer } of drawn) if (toggles[feature.look].checked) layer.addTo(map);
  });

  const groups = [...new Set(features.map(({ group }) => group))].filter(Boolean);
  const goTo = (group) => {
    framed = drawn.filter(({ feature }) => !group || feature.group === group);
    frame();
  };
  if (groups.length > 1) {
    const menu = make("select", { "aria-label": "Go to" }, ...groups.map((value) => make("option", { value }, value)));
    menu.append(make("option", { value: "" }, "Everywhere"));
    menu.onchange = () => goTo(menu.value);
    controls.append(menu);
    goTo(groups[0]);
  }
  controls.append(Object.assign(make("button", {}, "Reset view"), { onclick: frame }), ...backgroundMenu(map));

  // On paper nothing pans, so the map is fitted to its features, and each group gets a picture.
  const printed = make("div", { class: "printed" });
  let onScreen = null;
  legend.before(printed);
  addEventListener("beforeprint", () => {
    onScreen = { framed, centre: map.getCenter(), zoom: map.getZoom() };
    canvas.classList.add("printing");
    map.invalidateSize({ animate: false });
    for (const group of groups.length > 1 ? groups : []) {
      goTo(group);
      printed.append(make("figure", {}, copyOf($("canvas", canvas)), make("figcaption", {}, group)));
    }
    framed = onScreen.framed;
    frame();
  });
  addEventListener("afterprint", () => {
    printed.replaceChildren();
    canvas.classList.remove("printing");
    map.invalidateSize({ animate: false }).setView(onScreen.centre, onScreen.zoom, { animate: false });
  });
}

function copyOf(canvas) {
  const copy = make("canvas", { width: canvas.width, height: canvas.height });
  copy.getContext("2d").drawImage(canvas, 0, 0);
  return copy;
}

function backgroundMenu(map) {
  const options = Object.keys(BACKGROUNDS).map((name) => make("option", { value: name }, `Load streets from ${name}`));
  const menu = make("select", { "aria-label": "Background" }, make("option", { value: "" }, "No background"), ...options);
  const status = make("span", { role: "status" });
  let tiles = null;
  menu.onchange = () => {
    tiles?.remove();
    status.textContent = "";
    if (!menu.value) return;
    const [url, attribution] = BACKGROUNDS[menu.value];
    tiles = L.tileLayer(url, { attribution, maxNativeZoom: 19, maxZoom: 21, referrerPolicy: "origin" }).addTo(map);
    tiles.on("tileerror", () => (status.textContent = "The background did not load. Check the connection, or try the other."));
  };
  return [menu, status];
}

await setUpEach("Map", setUpMap);
