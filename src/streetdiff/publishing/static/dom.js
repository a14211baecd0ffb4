// Elements are built from text nodes only, so no name or reply is ever read as markup.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const SVG_TAGS = new Set(["svg", "g", "image", "path"]);
const COMPASS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"];

export function make(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const button = (text, onclick, attributes = {}) => Object.assign(make("button", attributes, text), { onclick });
export const spaced = (name) => name.replaceAll("_", " ");
export const sameKey = (first, second) => String(first) === String(second);

export function placeLine({ lat, lon, error_m, bearing_deg, at_camera }) {
  const [north, east] = [lat, lon].map((degrees) => degrees.toFixed(6));
  const href = `https://www.openstreetmap.org/?mlat=${north}&mlon=${east}#map=19/${north}/${east}`;
  const error = error_m == null ? "" : ` ± ${error_m < 10 ? error_m.toFixed(1) : Math.round(error_m)} m`;
  const line = make("p", { class: "place" }, `${north}, ${east}${error} `);
  line.append(make("a", { href, target: "_blank", rel: "noreferrer" }, "openstreetmap.org"));
  if (at_camera) line.append(" This is only where the camera stood.");
  if (at_camera && bearing_deg != null) {
    line.append(` Look ${COMPASS[Math.round(bearing_deg / 45) % 8]}, at ${Math.round(bearing_deg)}°.`);
  }
  return line;
}
