// A report's large viewer, and what its lists and maps share.

import { $, $$, make } from "./dom.js";
import { Viewer } from "./viewer.js";

const MISSING = "Keep this page in the folder that it was written to.";
const COMPASS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"];

// Every change of the page, by id.
export const changes = new Map();

// A page that is opened as a file cannot fetch, so its data comes as scripts.
function load(src) {
  const script = make("script", { src });
  document.head.append(script);
  return new Promise((resolve, reject) => {
    script.onload = () => resolve(script.data);
    script.onerror = () => reject(new Error(`${src} is missing. ${MISSING}`));
  }).finally(() => script.remove());
}

export async function setUpEach(part, setUp) {
  for (const box of $$(`[data-part=${part}]`)) {
    try {
      const { script } = box.dataset;
      setUp(box, script ? await load(script) : JSON.parse($("script", box).textContent));
    } catch (error) {
      box.append(make("p", { class: "note warning" }, error.message));
    }
  }
}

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

const dialog = $("#viewer");
const viewer = new Viewer({ onSelect: (key) => viewer.show(viewer.view, key) });
const shown = { ids: [], at: 0, views: [] };

// `ids` are those that Previous and Next go through.
export async function openChange(id, ids = [id]) {
  const change = changes.get(id) ?? { id, links: [] };
  Object.assign(shown, { ids, at: ids.indexOf(id), views: [] });
  if (!dialog.open) {
    dialog.showModal();
    viewer.mode = viewer.mode ?? "slider";
  }
  dialog.ariaBusy = true;
  const [views, problem] = await viewsOf(change).then((views) => [views], (error) => [[], error.message]);
  if (shown.ids[shown.at] !== id) return;
  shown.views = views;
  $("#viewer-title").textContent = id;
  $("#place-in-list").textContent = `${shown.at + 1} of ${ids.length}`;
  for (const button of $$("[data-do=step]")) button.disabled = !(shown.at + Number(button.dataset.value) in ids);
  Object.assign($("#empty"), { textContent: problem ?? "", hidden: !problem });
  showView(0);
  dialog.ariaBusy = false;
}

async function viewsOf({ id, script, originals }) {
  try {
    if (script) return await load(script);
    if (originals) return [await plainView(originals)];
    throw new Error("It has no photographs to show.");
  } catch (error) {
    const card = $$("[data-change]").find((card) => card.dataset.change === id);
    if (card && $$("img", card).length > 1) return [await plainView($$("img", card).map(({ src }) => src))];
    throw error;
  }
}

async function plainView([before, after]) {
  const sizeOf = async (src) => {
    const image = Object.assign(new Image(), { src });
    await image.decode().catch(() => {
      throw new Error(`${decodeURIComponent(src)} is not there, or a browser cannot show it.`);
    });
    return [image.naturalWidth, image.naturalHeight];
  };
  const sizes = { before: await sizeOf(before), after: await sizeOf(after) };
  return { sources: { before, after }, sizes, objects: [] };
}

function showView(index) {
  const view = shown.views[index];
  const { caption, position, links = [] } = changes.get(shown.ids[shown.at]) ?? {};
  const button = (action, value, text, more) => make("button", { "data-do": action, "data-value": value, ...more }, text);
  viewer.show(view, null);
  const others = shown.views.map(({ title }, at) => button("view", at, title || at + 1, { "aria-pressed": at === index }));
  $("#views").replaceChildren(...(others.length > 1 ? others : []));
  const objects = (view?.objects ?? []).filter((object) => object.class === 1);
  const zooms = objects.map(({ key, label }) => button("focus", JSON.stringify(key), `Zoom to ${label ?? "the change"}`));
  $("#about").replaceChildren(
    make("p", {}, caption ?? ""),
    make("p", { class: "links" }, ...zooms, ...links.map(([text, href]) => make("a", { href, target: "_blank" }, text))),
    position ? placeLine(position) : "",
  );
}

const controls = {
  close: () => dialog.close(),
  step: (by) => shown.at + Number(by) in shown.ids && openChange(shown.ids[shown.at + Number(by)], shown.ids),
  view: (index) => showView(Number(index)),
  mode: (mode) => (viewer.mode = mode),
  flip: () => viewer.step(),
  slide: (by) => ((viewer.mode = "slider"), viewer.slideTo(viewer.split + by)),
  zoom: (factor) => viewer.zoom(Number(factor)),
  outlines: () => ($("[data-do=outlines]").ariaPressed = !$("#stage").classList.toggle("bare")),
  focus: (key) => {
    viewer.show(viewer.view, JSON.parse(key));
    viewer.frame(viewer.selectedBox());
  },
};

const SHORTCUTS = {
  ArrowLeft: ["step", -1], ArrowRight: ["step", 1], "+": ["zoom", 0.5], "-": ["zoom", 2],
  ",": ["slide", -0.05], ".": ["slide", 0.05], m: ["outlines"], b: ["mode", "blink"], f: ["flip"],
};

dialog.addEventListener("click", ({ target }) => {
  const { do: name, value } = target.closest("[data-do]")?.dataset ?? {};
  controls[name]?.(value);
});
document.addEventListener("keydown", (event) => {
  const [name, value] = SHORTCUTS[event.key] ?? [];
  if (!dialog.open || !name || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  controls[name](value);
});
for (const card of $$("[data-change]")) {
  const ids = [...new Set($$("[data-change]", card.closest("section") ?? document).map(({ dataset }) => dataset.change))];
  card.addEventListener("click", ({ target }) => target.matches("img, button") && openChange(card.dataset.change, ids));
}
