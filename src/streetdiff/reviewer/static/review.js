// What every review page does: it lists the items, opens one, and saves decisions about it. The
// server holds every decision, and the page shows only what has been saved.

import { $, make } from "./dom.js";
import { listen, perform } from "./keys.js";
import { Queue } from "./queue.js";
import { ask, run, say } from "./requests.js";
import { Viewer } from "./viewer.js";

const MODES = ["slider", "blink", "beside"];

export const folder = await ask("queue");
export const queue = new Queue(folder.pairs, (number) => perform("open", number));
// `problem` is what is wrong with the photographs in sight, if anything is.
export const state = { sheet: null, view: 0, selected: null, problem: null };

// Of the server's count of writes: those that this tab found or made, and those that its list shows.
const writes = { known: folder.writes, listed: folder.writes };
let page = null;
let viewer = null;

// A sheet whose photographs can change names the present ones in `pictures`, against the browser's cache.
export const photographOf = (number, view, side, pictures) => `pairs/${number}/${view}/${side}.jpg${pictures ? `?${pictures}` : ""}`;
export const following = (values, value) => values[(values.indexOf(value) + 1) % values.length];

// `draw(sheet, view, selected)` fills the page's own panel. `onAdd(side, point)` gets a click on a
// photograph. `keys`, `actions`, `looks` and `movingOn` are added to the shared ones: see keys.js.
export function start(given) {
  page = given;
  document.title = `${folder.name} · streetdiff review`;
  $("#name").textContent = folder.name;
  Object.assign($("#notice"), { textContent: folder.notice ?? "", hidden: !folder.notice });
  for (const [value, { colour }] of Object.entries(folder.classes ?? {})) {
    document.body.style.setProperty(`--class-${value}`, colour);
  }
  viewer = new Viewer({ onSelect: (key) => perform("select", JSON.stringify(key)), onAdd: page.onAdd });
  viewer.mode = "beside";
  $("#stage").classList.toggle("adds", Boolean(page.onAdd));
  listen({
    queue,
    keys: [...page.keys, ...KEYS, ...($("#masks") ? OUTLINE_KEYS : [])],
    actions: { ...actions, ...page.actions },
    looks: { ...looks, ...page.looks },
    movingOn: page.movingOn,
  });
  addEventListener("hashchange", ({ newURL }) => run(() => openBookmark(new URL(newURL).hash)));
  const { hash } = location;
  run(async () => (await openBookmark(hash)) || open(queue.nextToDo() ?? 0));
}

async function openBookmark(hash) {
  if (!hash) return false;
  // An id may be pasted as it is written, or as the address bar gives it.
  const spellings = (id) => [new URL(`#${id}`, location).hash, `#${encodeURIComponent(id)}`];
  const number = queue.pairs.findIndex(({ id, gone }) => !gone && spellings(id).includes(hash));
  if (number < 0) say(`Nothing here has the id ${hash.slice(1)}.`, "alert");
  else await open(number);
  return number >= 0;
}

// Resolves to what is wrong with the photographs, if anything is.
async function load({ number, views, pictures }, view) {
  const one = async (side) => {
    const image = Object.assign(new Image(), { src: photographOf(number, view, side, pictures) });
    await image.decode().catch(() => ask(image.src));
  };
  if (!views.length) return "There are no photographs to compare. It can be discarded.";
  return Promise.all(["before", "after"].map(one)).then(() => null, (error) => error.message);
}

export async function show(sheet, { selected = state.selected, view = selected?.[0] ?? state.view } = {}) {
  if (sheet.number !== state.sheet?.number || sheet.pictures !== state.sheet.pictures || view !== state.view) {
    state.problem = await load(sheet, view);
  }
  Object.assign(state, { sheet, selected, view });
  Object.assign($("#empty"), { textContent: state.problem ?? "", hidden: !state.problem });
  const bySide = (value) => ({ before: value("before"), after: value("after") });
  const sources = bySide((side) => photographOf(sheet.number, view, side, sheet.pictures));
  const labels = bySide((side) => sheet.dates[side] ?? sheet.files[side]);
  viewer.show(sheet.views[view] && { ...sheet.views[view], sources, labels }, selected);
  $("#title").textContent = $("#title").title = sheet.id;
  $("#views").replaceChildren(...(sheet.views.length > 1 ? viewButtons(sheet, view) : []));
  page.draw(sheet, view, selected);
  queue.update(sheet);
  history.replaceState(null, "", `#${encodeURIComponent(sheet.id)}`);
}

function viewButtons(sheet, index) {
  return sheet.views.map(({ heading, objects }, value) => {
    const attributes = { "data-do": "view", "data-value": value, "aria-pressed": value === index };
    const dot = objects.some((object) => object.class === 1) ? [make("i")] : [];
    return make("button", { class: "class-1", ...attributes }, ...dot, heading ? `${heading}°` : value + 1);
  });
}

function firstObject(sheet) {
  const every = sheet.views.flatMap((view) => view.objects).filter((object) => object.class);
  return every.sort((a, b) => a.class - b.class || b.confidence - a.confidence)[0]?.key ?? null;
}

export function arrive(sheet) {
  const selected = sheet.selected ?? firstObject(sheet);
  return show(sheet, { selected, view: selected?.[0] ?? 0 });
}

export async function open(number) {
  if (number === undefined) return;
  await arrive(await ask(`pairs/${number}`));
  const next = queue.nextToDo();
  if (next !== undefined) load({ number: next, views: [0] }, 0);
}

export async function openNextToDo() {
  const next = queue.nextToDo();
  if (next === undefined) say("Everything in this list is reviewed.", "good");
  await open(next);
}

export async function save(path, body, then = show, believed = state.sheet.revision) {
  $("#saved").textContent = "Saving…";
  try {
    const sheet = await ask(path, body, believed);
    $("#saved").textContent = "Saved";
    say("");
    writes.known++;
    if (sheet.writes !== ++writes.listed) await relist();
    else if (sheet.pairs) queue.replace(sheet.pairs);
    await then(sheet);
    if (sheet.remark) say(sheet.remark);
  } catch (error) {
    $("#saved").textContent = "";
    if (error.stale) {
      await relist();
      const { number } = state.sheet;
      await open(queue.pairs[number].gone ? queue.pairs.findIndex(({ gone }) => !gone) : number);
    }
    throw error;
  }
}

// Another tab has decided too. Without its decisions, the next pair to do could be one of its own.
async function relist() {
  const now = await ask("queue");
  writes.listed = now.writes;
  queue.replace(now.pairs);
}

export const decide = (decision) => save(`pairs/${state.sheet.number}/decide`, decision);

const retrace = (way) => save(way, {}, arrive, String(writes.known));

const actions = {
  open,
  pair: (step) => open(queue.neighbour(step)),
  undo: () => retrace("undo"),
  redo: () => retrace("redo"),
  select: (key) => show(state.sheet, { selected: JSON.parse(key) }),
  view: (index) => {
    const view = Number(index ?? state.view + 1) % (state.sheet.views.length || 1);
    return show(state.sheet, { selected: state.sheet.views[view]?.objects[0]?.key ?? null, view });
  },
  finish: async () => {
    await ask("finish", {});
    $("#done").showModal();
  },
};

const looks = {
  mode: (mode) => (viewer.mode = mode ?? following(MODES, viewer.mode)),
  blink: () => (viewer.mode = viewer.mode === "blink" ? "slider" : "blink"),
  flip: () => viewer.step(),
  slide: (step) => ((viewer.mode = "slider"), viewer.slideTo(viewer.split + step)),
  masks: () => {
    const bare = $("#stage").classList.toggle("bare");
    $("#masks").ariaPressed = !bare;
    $("#bare").hidden = !bare;
  },
  focus: () => viewer.focus(),
  align: () => viewer.align(!viewer.aligned),
  find: () => $("#search").select(),
  help: () => $("#help").showModal(),
};

const KEYS = [
  ["← →", "Previous or next in the list", { ArrowLeft: ["pair", -1], ArrowRight: ["pair", 1] }],
  ["Z", "Undo. With Shift, redo", { z: ["undo"], Z: ["redo"] }],
  ["V", "Slider, blink or side by side", { v: ["mode"] }],
  ["B", "Blink", { b: ["blink"] }],
  ["Space", "Flip between before and after", { " ": ["flip"] }],
  [", .", "Move the slider", { ",": ["slide", -0.05], ".": ["slide", 0.05] }],
  ["L", "Line the photographs up, or not", { l: ["align"] }],
  ["H", "Next heading of a panorama", { h: ["view"] }],
  ["/", "Find", { "/": ["find"] }],
  ["?", "This list", { "?": ["help"] }],
];
const OUTLINE_KEYS = [
  ["M", "Hide or show the masks", { m: ["masks"] }],
  ["F", "Zoom to the object, or back", { f: ["focus"] }],
];
