// The page's state, its actions, and the keys that run them. The server holds every decision: the
// page shows only what has been saved.

import { $, make, sameKey } from "./dom.js";
import * as panel from "./panel.js";
import { Queue } from "./queue.js";
import { Viewer } from "./viewer.js";

const MODES = ["slider", "blink", "beside"];
const DIRECTIONS = ["appeared", "removed", "altered"];
const MESSAGE_MS = 6000;
const TYPING_PAUSE_MS = 1500;
const CHOOSE_FIRST = "Choose an object first, with ↑ and ↓ or a click.";

const state = { sheet: null, view: 0, selected: null, problem: null };

const photographOf = (number, view, side) => `pairs/${number}/${view}/${side}.jpg`;

// `believed` is what the page takes the server's state to be. See _Turns in server.py.
async function ask(path, body, believed) {
  const headers = { "Content-Type": "application/json", ...(believed && { "If-Match": `"${believed}"` }) };
  const options = body === undefined ? {} : { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The review has stopped. Run the command again: nothing saved is lost.");
  });
  if (response.ok) return response.json();
  throw Object.assign(new Error((await response.json()).error), { stale: response.status === 412 });
}

// Actions run one after another, so that quick keys land on the pair that they were meant for.
// Those that wait behind a stale one were meant for what is no longer so, and are dropped.
let last = Promise.resolve();
let waiting = 0;
let refusals = 0;

function run(action) {
  const before = refusals;
  document.body.ariaBusy = ++waiting > 0;
  last = last
    .then(() => refusals === before && action())
    .catch((error) => {
      if (error.stale) refusals++;
      say(error.message, "alert");
    })
    .finally(() => (document.body.ariaBusy = --waiting > 0));
}

function say(text, tone = "") {
  clearTimeout(say.timer);
  Object.assign($("#message"), { textContent: text, className: tone, hidden: !text });
  if (tone !== "working") say.timer = setTimeout(() => say("", "working"), MESSAGE_MS);
}

const objects = () => state.sheet.views.flatMap((view) => view.objects);
const chosen = () => objects().find(({ key }) => sameKey(key, state.selected));

function firstObject(sheet) {
  const every = sheet.views.flatMap((view) => view.objects).filter((object) => object.class);
  return every.sort((a, b) => a.class - b.class || b.confidence - a.confidence)[0]?.key ?? null;
}

// Resolves to what is wrong with the photographs, if anything is.
async function load({ number, views }, view) {
  const one = async (side) => {
    const image = Object.assign(new Image(), { src: photographOf(number, view, side) });
    await image.decode().catch(() => ask(image.src));
  };
  if (!views.length) return "There are no photographs to compare. It can be discarded.";
  return Promise.all(["before", "after"].map(one)).then(() => null, (error) => error.message);
}

async function show(sheet, { selected = state.selected, view = selected?.[0] ?? state.view } = {}) {
  if (sheet.number !== state.sheet?.number || view !== state.view) {
    state.problem = await load(sheet, view);
  }
  Object.assign(state, { sheet, selected, view });
  Object.assign($("#empty"), { textContent: state.problem ?? "", hidden: !state.problem });
  const bySide = (value) => ({ before: value("before"), after: value("after") });
  const sources = bySide((side) => photographOf(sheet.number, view, side));
  const labels = bySide((side) => sheet.dates[side] ?? sheet.files[side]);
  viewer.show(sheet.views[view] && { ...sheet.views[view], sources, labels }, selected);
  panel.draw(sheet, view, selected);
  queue.update(sheet);
  history.replaceState(null, "", `#${encodeURIComponent(sheet.id)}`);
}

function arrive(sheet) {
  const selected = sheet.selected ?? firstObject(sheet);
  return show(sheet, { selected, view: selected?.[0] ?? 0 });
}

async function open(number) {
  if (number === undefined) return;
  await arrive(await ask(`pairs/${number}`));
  const next = queue.nextToDo();
  if (next !== undefined) load({ number: next, views: [0] }, 0);
}

async function save(path, body, then = show, believed = state.sheet.revision) {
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

const retrace = (way) => save(way, {}, arrive, String(writes.known));

const decide = (decision) => save(`pairs/${state.sheet.number}/decide`, decision);

async function judge(status) {
  if (status === "accepted" && state.problem) throw new Error(state.problem);
  await decide({ kind: "judge", status });
  const next = queue.nextToDo();
  if (next === undefined) say("Everything in this list is reviewed.", "good");
  await open(next);
}

function edit(change) {
  const object = chosen();
  if (!object) return say(CHOOSE_FIRST);
  return decide({ key: object.key, ...change(object) });
}

async function add(side, point) {
  say("Outlining… The first click loads the model.", "working");
  // If it fails, keys that were meant for the new object must not land on an older one.
  await show(state.sheet, { selected: null });
  return save(`pairs/${state.sheet.number}/outline`, { view: state.view, side, point }, arrive);
}

// The dialog opens at once, object or none, so that whatever is typed next is never a shortcut.
function askName(field) {
  const [name, kind] = [$("#naming input"), $("#naming select")];
  $("#naming form").reset();
  $("#naming .hint").textContent = "";
  $("#naming").showModal();
  (field === "kind" ? kind : name).focus();
  const fill = () => {
    if (!chosen()) return ($("#naming .hint").textContent = CHOOSE_FIRST);
    kind.value ||= chosen().kind ?? "";
    if (name.value) return;
    name.value = chosen().label;
    if (field !== "kind") name.select();
  };
  if (waiting) run(fill);
  else fill();
}

function saveName() {
  const [label, kind] = [$("#naming input").value.trim(), $("#naming select").value];
  document.activeElement.blur(); // Or it would swallow the next key.
  run(() => {
    const altered = (value, field) => (value && value !== chosen()?.[field] ? value : null);
    const said = { label: altered(label, "label"), object_kind: altered(kind, "kind") };
    if (said.label || said.object_kind) return edit(() => ({ kind: "describe", ...said }));
  });
}

// As with naming, keys wait in the dialog while the nearest changes are looked up.
function askMerge() {
  if (!folder.survey) return;
  $("#merging ul").replaceChildren();
  $("#merging").showModal();
  run(async () => panel.drawNearest(await ask(`pairs/${state.sheet.number}/nearest`), photographOf));
}

function stepObject(step) {
  const every = objects();
  const at = every.indexOf(chosen());
  const next = every.at((at < 0 ? Math.min(step, 0) : at + step) % every.length);
  return next && show(state.sheet, { selected: next.key });
}

function toggleClass(value) {
  const hidden = $("#stage").classList.toggle(`hide-${value}`);
  $(`#legend [data-value="${value}"]`).classList.toggle("off", hidden);
}

function setMode(mode) {
  viewer.mode = mode;
}

const following = (values, value) => values[(values.indexOf(value) + 1) % values.length];

const actions = {
  accept: () => judge("accepted"),
  discard: () => judge("discarded"),
  reset: () => save(`pairs/${state.sheet.number}/decide`, { kind: "reset" }, arrive),
  undo: () => retrace("undo"),
  redo: () => retrace("redo"),
  pair: (step) => open(queue.neighbour(step)),
  object: stepObject,
  select: (key) => show(state.sheet, { selected: JSON.parse(key) }),
  view: (index) => {
    const view = Number(index ?? state.view + 1) % (state.sheet.views.length || 1);
    return show(state.sheet, { selected: state.sheet.views[view]?.objects[0]?.key ?? null, view });
  },
  remove: () => edit((object) => ({ kind: "classify", mask_class: object.class ? 0 : object.proposed })),
  classify: (value) => edit(() => ({ kind: "classify", mask_class: Number(value) })),
  turn: () => edit(({ direction }) => ({ kind: "describe", direction: following(DIRECTIONS, direction) })),
  merge: (other) => {
    $("#merging").close();
    return save(`pairs/${state.sheet.number}/merge`, { other: Number(other) }, arrive);
  },
  again: () => (chosen() ? save(`pairs/${state.sheet.number}/outline-again`, chosen().key) : edit()),
  weigh: async (answer) => {
    if ($("#weigh").hidden) return;
    await decide({ kind: "weigh", substantial: answer === "yes" });
    if (state.sheet.status === "discarded") say("The answer counts only if the pair is accepted after all.");
  },
  analyse: async () => {
    say("Analysing the stored scores…", "working");
    $("#analysis p").textContent = (await ask("analyse", {})).finding;
    say("");
    $("#analysis").showModal();
  },
  finish: async () => {
    await ask("finish", {});
    $("#done").showModal();
  },
};

// These save nothing, so they need not wait their turn.
const looks = {
  mode: (mode) => setMode(mode ?? following(MODES, viewer.mode)),
  blink: () => setMode(viewer.mode === "blink" ? "slider" : "blink"),
  flip: () => viewer.step(),
  slide: (step) => (setMode("slider"), viewer.slideTo(viewer.split + step)),
  masks: () => {
    const bare = $("#stage").classList.toggle("bare");
    $("#masks").ariaPressed = !bare;
    $("#bare").hidden = !bare;
  },
  rename: askName,
  nearest: askMerge,
  hide: toggleClass,
  focus: () => viewer.focus(),
  align: () => viewer.align(!viewer.aligned),
  find: () => $("#search").select(),
  help: () => $("#help").showModal(),
};

const KEYS = [
  ["A", "Accept the pair, and go to the next", { a: ["accept"] }],
  ["D", "Discard it as incomplete or, in a survey, as false", { d: ["discard"] }],
  ["← →", "Previous or next pair", { ArrowLeft: ["pair", -1], ArrowRight: ["pair", 1] }],
  ["↑ ↓", "Previous or next object", { ArrowUp: ["object", -1], ArrowDown: ["object", 1] }],
  ["X", "Remove a false object, or restore it", { x: ["remove"], Delete: ["remove"] }],
  ["1 2 3 4", "Change its class", Object.fromEntries([1, 2, 3, 4].map((n) => [n, ["classify", n]]))],
  ["R", "Name it", { r: ["rename"], R: ["rename"] }],
  ["K", "Set its kind", { k: ["rename", "kind"], K: ["rename", "kind"] }],
  ["T", "Appeared, removed or altered", { t: ["turn"] }],
  ["G", "Another outline for an added object", { g: ["again"] }],
  ["Y N", "In a study: substantial, or not", { y: ["weigh", "yes"], n: ["weigh", "no"] }],
  ["J", "In a survey: merge another change into it", { j: ["nearest"] }],
  ["Z", "Undo. With Shift, redo", { z: ["undo"], Z: ["redo"] }],
  ["C", "Clear this pair's decisions", { c: ["reset"] }],
  ["V", "Slider, blink or side by side", { v: ["mode"] }],
  ["B", "Blink", { b: ["blink"] }],
  ["Space", "Flip between before and after", { " ": ["flip"] }],
  [", .", "Move the slider", { ",": ["slide", -0.05], ".": ["slide", 0.05] }],
  ["M", "Hide or show the masks", { m: ["masks"] }],
  ["F", "Zoom to the object, or back", { f: ["focus"] }],
  ["L", "Line the photographs up, or not", { l: ["align"] }],
  ["H", "Next heading of a panorama", { h: ["view"] }],
  ["/", "Find a pair", { "/": ["find"] }],
  ["?", "This list", { "?": ["help"] }],
];
const BINDINGS = Object.assign({}, ...KEYS.map(([, , bindings]) => bindings));
const REPEATING = new Set(["pair", "object", "slide"]);
const MOVING_ON = new Set(["accept", "discard", "merge"]);
let movingOn = 0;

function perform(name, value) {
  if (name in looks) return looks[name](value);
  run(() => actions[name](value));
  if (!MOVING_ON.has(name)) return;
  movingOn++;
  last.then(() => movingOn--);
}

// The box keeps the keys until a pair is found, so that the next try is typed into it, even after
// a click or a Tab has taken the focus away.
let searchFailed = false;

function onFieldKey({ key, target }) {
  if (key === "Enter" && target.matches("#search")) {
    const found = queue.bestMatch();
    if (found === undefined) return (target.select(), say("Nothing in this list matches. Type again, or press Esc."));
    run(() => open(found));
  }
  if (["Enter", "Escape"].includes(key)) target.blur();
}

// A key that only text has shows that someone is typing, with no box to take it. Until they pause,
// press Esc or click, no letter is a shortcut.
let typingUntil = 0;

function isTyping(event, bound) {
  const { key, timeStamp } = event;
  const written = isChord(event) ? ["a", "v"].includes(key) : key.length === 1 || ["Backspace", "Delete"].includes(key);
  if (key === "Escape" || key === "/") typingUntil = 0;
  else if (written && (!bound || timeStamp < typingUntil)) typingUntil = timeStamp + TYPING_PAUSE_MS;
  return written && timeStamp < typingUntil;
}

// On some keyboards a slash needs AltGr, which Windows reports as Ctrl and Alt.
const isChord = (event) => (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");

function onKey(event) {
  if (event.isComposing) return;
  // Held on a button, Enter would press it again and again.
  if (event.key === "Enter" && event.repeat) return event.preventDefault();
  if ($("#naming").open) return;
  if (event.key === "Escape") searchFailed = false;
  // A space in what is typed at a dialog would press its button.
  if ($("dialog[open]")) return isTyping(event, event.key === " ") && event.preventDefault();
  if (event.target.matches("input, select")) return onFieldKey(event);
  if (searchFailed && event.key.length === 1 && event.key !== "/" && !isChord(event)) return looks.find();
  // Caps Lock must not turn undo into redo.
  const letter = event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
  const [name, value] = BINDINGS[event.key.length === 1 ? letter : event.key] ?? [];
  const bound = name && (!isChord(event) || ["undo", "redo"].includes(name));
  if (isTyping(event, bound)) {
    if (!isChord(event)) event.preventDefault();
    return say("Keys are ignored while you type. Press / to find, or Esc and R to name.");
  }
  if (!bound || (name === "flip" && event.target.matches("button"))) return;
  event.preventDefault();
  // A held key must not accept pairs that nobody has seen.
  if (!event.repeat || (REPEATING.has(name) && !waiting)) perform(name, value);
}

const folder = await ask("queue");
// Of the server's count of writes: those that this tab found or made, and those that its list shows.
const writes = { known: folder.writes, listed: folder.writes };
const queue = new Queue(folder.pairs, (number) => run(() => open(number)));
const viewer = new Viewer({
  onSelect: (key) => perform("select", JSON.stringify(key)),
  onAdd: (side, point) => {
    const { number } = state.sheet;
    if (!folder.survey) run(() => number === state.sheet.number && add(side, point));
  },
});
panel.setUp(folder);
setMode("beside");
for (const [keys, text] of KEYS) {
  const caps = keys.split(" ").map((key) => make("kbd", {}, key));
  $("#help dl").append(make("div", {}, make("dt", {}, ...caps), make("dd", {}, text)));
}
document.addEventListener("keydown", onKey);
document.addEventListener("pointerdown", () => (typingUntil = 0));
document.addEventListener("click", ({ target, detail }) => {
  const control = target.closest("[data-do]");
  if (!control) return;
  if (detail) control.blur(); // After a click, Space goes back to flipping.
  // The second click of two would fall on a pair that nobody has seen.
  if (MOVING_ON.has(control.dataset.do) && (detail > 1 || movingOn)) return;
  perform(control.dataset.do, control.dataset.value);
});
$("#search").addEventListener("input", ({ target }) => {
  searchFailed = Boolean(target.value) && queue.bestMatch() === undefined;
});
$("#naming").addEventListener("cancel", () => document.activeElement.blur());
$("#naming form").addEventListener("submit", saveName);
$("#naming select").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  $("#naming form").requestSubmit();
});
const bookmarked = folder.pairs.findIndex(({ id }) => `#${encodeURIComponent(id)}` === location.hash);
run(() => open(bookmarked >= 0 ? bookmarked : (queue.nextToDo() ?? 0)));
