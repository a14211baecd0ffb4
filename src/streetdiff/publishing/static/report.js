// A report's large viewer, and what joins it to the page's cards, lists and maps.

import { $, $$, button, make, placeLine } from "./dom.js";
import { List } from "./list.js";
import { drawMap } from "./map.js";
import { Viewer } from "./viewer.js";

const MISSING = "Keep this page in the folder that it was written to.";

// By id: every change of the page, its first card, and the function that shows it on its map.
const changes = new Map();
const cards = new Map($$("[data-change]").reverse().map((card) => [card.dataset.change, card]));
const places = new Map();
const lists = [];

// A page that is opened as a file cannot fetch, so its data comes as scripts.
function load(src) {
  const script = make("script", { src });
  document.head.append(script);
  return new Promise((resolve, reject) => {
    script.onload = () => resolve(script.data);
    script.onerror = () => reject(new Error(`${src} is missing. ${MISSING}`));
  }).finally(() => script.remove());
}

async function setUpEach(part, setUp) {
  for (const box of $$(`[data-part=${part}]`)) {
    try {
      const { script } = box.dataset;
      setUp(box, script ? await load(script) : JSON.parse($("script", box).textContent));
    } catch (error) {
      box.append(make("p", { class: "note warning" }, error.message));
    }
  }
}

const dialog = $("#viewer");
const viewer = new Viewer({ onSelect: (key) => viewer.show(viewer.view, key) });
const shown = { ids: [], at: 0, views: [] };
const classes = JSON.parse(dialog.dataset.classes);

const bookmarked = () => new URLSearchParams(location.hash.slice(1)).get("change");

// `ids` are those that Previous and Next go through. By default they follow the change's list.
async function openChange(id, ids = lists.map((list) => list.idsAround(id)).find(Boolean) ?? [id]) {
  const change = changes.get(id) ?? { id, links: [] };
  ids = ids.filter((other) => other === id || changes.has(other) || cards.has(other));
  Object.assign(shown, { ids, at: ids.indexOf(id), views: [] });
  // The viewer is one step of the browser's history, so Back closes it.
  const address = `#change=${encodeURIComponent(id)}`;
  if (bookmarked() === null) history.pushState({ fromReport: true }, "", address);
  else history.replaceState(history.state, "", address);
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
  for (const step of $$("[data-do=step]")) step.disabled = !(shown.at + Number(step.dataset.value) in ids);
  Object.assign($("#empty"), { textContent: problem ?? "", hidden: !problem });
  showView(0);
  dialog.ariaBusy = false;
}

// Going back scrolls the page to where it was, so `then` has to wait for that.
function closeViewer(then = () => {}) {
  dialog.close();
  if (history.state?.fromReport) {
    addEventListener("popstate", () => setTimeout(then), { once: true });
    return history.back();
  }
  history.replaceState(null, "", location.pathname + location.search);
  then();
}

function followAddress() {
  const id = bookmarked();
  if (id === null) dialog.close();
  else if (!dialog.open || id !== shown.ids[shown.at]) openChange(id);
}

async function viewsOf({ id, script, originals }) {
  try {
    if (script) return await load(script);
    if (originals) return [await plainView(originals)];
    throw new Error("It has no photographs to show.");
  } catch (error) {
    const card = cards.get(id);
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

const control = (action, value, text, more) => make("button", { "data-do": action, "data-value": value, ...more }, text);

function showView(index) {
  const [view, id] = [shown.views[index], shown.ids[shown.at]];
  const { caption, position, links = [] } = changes.get(id) ?? {};
  viewer.show(view, null);
  const others = shown.views.map(({ title }, at) => control("view", at, title || at + 1, { "aria-pressed": at === index }));
  $("#views").replaceChildren(...(others.length > 1 ? others : []));
  const files = links.map(([text, href]) => make("a", { href, target: "_blank" }, text));
  $("#key").replaceChildren(...(view ? legendOf(view) : []));
  $("#about").replaceChildren(
    make("p", {}, caption ?? ""),
    make("p", { class: "links" }, ...zoomButtons(view?.objects ?? []), places.has(id) ? control("locate", id, "Show on the map") : "", ...files),
    position ? placeLine(position) : "",
  );
}

// Only what this view shows.
function legendOf({ objects, unseen }) {
  const entry = (name, colour, look = "") => make("span", {}, make("i", { class: look, style: `--colour: ${colour}` }), name);
  const drawn = [...objects.filter((object) => object.class), ...(unseen?.before || unseen?.after ? [{ class: 3 }] : [])];
  const looks = new Map(drawn.map((object) => object.look ?? classes[object.class]).map(({ name, colour }) => [name, colour]));
  const sites = objects.some(({ direction, paths }) => direction !== "altered" && paths.before && paths.after);
  const site = sites ? [entry("its place, in the photograph that lacks it", "#cfd6de", "site")] : [];
  return [...[...looks].map(([name, colour]) => entry(name, colour)), ...site];
}

// Objects that would be named alike are numbered.
function zoomButtons(objects) {
  const lasting = objects.filter((object) => object.class === 1);
  const nameOf = ({ label, kind, direction, look }) =>
    look?.name ?? (label ? `${(label === "object" && kind) || label}, ${direction}` : "the change");
  return lasting.map((object) => {
    const alike = lasting.filter((other) => nameOf(other) === nameOf(object));
    const number = alike.length > 1 ? ` (${alike.indexOf(object) + 1} of ${alike.length})` : "";
    return control("focus", JSON.stringify(object.key), `Zoom to ${nameOf(object)}${number}`);
  });
}

const controls = {
  close: () => closeViewer(),
  locate: (id) => closeViewer(places.get(id)),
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
dialog.addEventListener("cancel", (event) => (event.preventDefault(), closeViewer()));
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

// A row may lead to a change or a place that a later part holds, so lists are drawn last.
await setUpEach("Changes", (_, data) => data.forEach((change) => changes.set(change.id, change)));
await setUpEach("Map", (box, data) => {
  if (!data.features.length) return;
  const toPhotographs = ({ change }) => (changes.has(change) ? [button("See the photographs", () => openChange(change))] : []);
  const { showPlace } = drawMap(box, data, toPhotographs);
  for (const { change } of data.features.filter(({ change }) => change !== null && !places.has(change))) {
    places.set(change, () => (box.scrollIntoView({ block: "center" }), showPlace(change)));
  }
});
const leads = (id) => ({ open: changes.has(id) && ((ids) => openChange(id, ids)), locate: places.get(id) });
await setUpEach("List", (box, data) => lists.push(new List(box, data, leads)));
addEventListener("popstate", followAddress);
followAddress();
