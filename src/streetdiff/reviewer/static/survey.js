// The review of a survey: what a person can say of a change, or of an asset of the register.

import { $, $$, make, spaced } from "./dom.js";
import { ask, isBusy, run, say } from "./requests.js";
import { arrive, folder, following, openNextToDo, queue, save, start, state } from "./review.js";
import * as route from "./route.js";

const DIRECTIONS = ["appeared", "removed", "altered"];
const ASSET_STATUSES = ["present", "gone", "altered", "not_seen"];
const REVIEWS = { unreviewed: "Model-labelled", accepted: "Accepted", discarded: "Discarded" };
const QUESTIONS = { merge: "Which of these is the same thing?", match: "Which of these is the asset?" };

const form = $("#naming form");
let placing = false;
let mapped = null;
let onNamed = null;

function draw(sheet) {
  const badge = (element, tone, textContent) => Object.assign(element, { className: `badge ${tone}`, textContent });
  badge($("#verdict"), sheet.verdict, spaced(sheet.verdict));
  badge($("#status"), sheet.status, REVIEWS[sheet.status] + (sheet.edited ? ", corrected" : ""));
  const { label, kind } = sheet.thing ?? {};
  $("#what").textContent = sheet.asset ? sheet.changes : [...new Set([label, kind])].filter(Boolean).join(", ");
  $("#reason").replaceChildren(...sheet.reason.map((text) => make("p", {}, text)));
  const visit = ([drive, presence]) => make("li", { class: presence }, drive, make("b", {}, spaced(presence)));
  $("#history").replaceChildren(...sheet.history.map(visit));
  const applies = { ".of-thing": sheet.thing, ".of-asset": sheet.asset, "#turn": sheet.direction, "#part": sheet.merged };
  Object.assign(applies, { "#place": sheet.thing && !$("#map").hidden, "#discard": !sheet.asset });
  for (const [selector, shown] of Object.entries(applies)) for (const one of $$(selector)) one.hidden = !shown;
  for (const one of $$("#settle button")) one.ariaPressed = one.dataset.value === sheet.verdict;
  setPlacing(false);
  route.setBrowsing(null);
  route.markItem(sheet.point);
  // The map is drawn again only after a decision that shows on it.
  const row = queue.pairs[sheet.number];
  const shows = sheet.pairs || row.verdict !== sheet.verdict || (row.status === "discarded") !== (sheet.status === "discarded");
  if (shows && sheet !== mapped) run(async () => (await drawRoute(), route.markItem(state.sheet.point)));
  mapped = sheet;
  if (!sheet.thing && !sheet.asset) run(browse);
}

const drawRoute = () =>
  route.drawRoute((point) => {
    if (placing) run(() => decide({ action: "move", point }));
    return placing;
  });

const decide = (said) => save(`pairs/${state.sheet.number}/decide`, said, arrive);

async function moveOn(said) {
  if (route.frames) throw new Error("Press W to go back from the frames first.");
  await decide(said);
  await openNextToDo();
}

const settle = (status) => moveOn({ action: "settle", status });

function setPlacing(on) {
  placing = on;
  $("#map").classList.toggle("placing", on);
  $("#place").ariaPressed = on;
}

// The dialog opens at once, so that whatever is typed next is never a shortcut.
function askName(title, then, direction, asset) {
  form.reset();
  $("#as-asset").hidden = !asset;
  $("#as-asset span").textContent = `It is asset ${asset}`;
  Object.assign(form.asset, { value: asset ?? "", checked: Boolean(asset) });
  $("#naming h2").textContent = title;
  $("#happened").hidden = !direction;
  form.direction.value = (!asset && direction) || "";
  onNamed = then;
  $("#naming").showModal();
}

function rename(field) {
  const touched = new Set();
  form.oninput = ({ target }) => touched.add(target.name);
  askName("Name this thing", (said) => {
    const given = Object.entries(said).filter(([name]) => touched.has(name));
    return given.length && decide({ action: "describe", ...Object.fromEntries(given) });
  });
  form[field ?? "label"].focus();
  const fill = () => {
    for (const name of ["label", "kind"]) if (!touched.has(name)) form[name].value = state.sheet.thing?.[name] ?? "";
    if (!field && !touched.size) form.label.select();
  };
  if (isBusy()) run(fill);
  else fill();
}

function onAdd(side, point, frames = state.sheet.frames) {
  if (!frames.before || !frames.after) return say("Press W for the drive's frames, and click it there.");
  const twoDrives = frames.before[0] !== frames.after[0];
  const add = (said) => save("add", { ...said, direction: said.direction || null, frames, side, point }, arrive, null);
  const direction = twoDrives ? (side === "after" ? "appeared" : "removed") : null;
  askName("Add a missed thing", add, direction, state.sheet.thing ? null : state.sheet.asset);
}

// As with naming, keys wait in the dialog while the nearest things are looked up.
function choose(action) {
  $("#merging h2").textContent = QUESTIONS[action];
  $("#merging ul").replaceChildren();
  $("#unmatch").hidden = action !== "match";
  $("#merging").showModal();
  const candidate = ({ id, title, metres, asset }) => {
    const facts = [id, metres === null ? "" : `${Math.round(metres)} m away`, asset && `now asset ${asset}`];
    const words = [make("b", {}, title), make("small", {}, facts.filter(Boolean).join(", "))];
    const picture = make("img", { src: `things/${encodeURIComponent(id)}.jpg`, alt: "" });
    return make("li", {}, make("button", { "data-do": action, "data-value": id }, picture, ...words));
  };
  run(async () => $("#merging ul").replaceChildren(...(await ask(`pairs/${state.sheet.number}/nearest`)).map(candidate)));
}

const chosen = (action) => (other) => ($("#merging").close(), decide({ action, other: other || null }));

function browse() {
  if (route.frames) return route.setBrowsing(null);
  const { frames, point } = state.sheet;
  if (frames?.after) return route.showFrames({ frame: frames.after[1] }, frames.after[0]);
  return route.showFrames(point ? { lat: point[0], lon: point[1] } : { frame: 0 });
}

const actions = {
  accept: () => {
    if (state.sheet.asset) return settle(state.sheet.verdict);
    if (state.problem) throw new Error(state.problem);
    return moveOn({ action: "judge", status: "accepted" });
  },
  discard: () => (state.sheet.asset ? say("Give the asset its status, with 1 to 4.") : moveOn({ action: "judge", status: "discarded" })),
  settle,
  turn: () => decide({ action: "describe", direction: following(DIRECTIONS, state.sheet.direction) }),
  merge: chosen("merge"),
  match: chosen("match"),
  part: () => decide({ action: "part" }),
  clear: () => decide({ action: "clear" }),
  place: () => {
    setPlacing(!placing && !$("#place").hidden);
    if (placing) say("Click the map where it stands. P again cancels.");
  },
  browse,
  frame: async (by) => (route.frames ? route.stepFrames(Number(by)) : browse()),
};

const looks = { rename, choose, cancel: () => $("#naming").close() };

const keys = [
  ["A", "Accept it, and go to the next", { a: ["accept"] }],
  ["D", "Discard it as false", { d: ["discard"] }],
  ["R", "Name it", { r: ["rename"], R: ["rename"] }],
  ["K", "Set its kind", { k: ["rename", "kind"], K: ["rename", "kind"] }],
  ["T", "Appeared, removed or altered", { t: ["turn"] }],
  ["P", "Move its point, with a click on the map", { p: ["place"] }],
  ["J", "Merge another into it", { j: ["choose", "merge"] }],
  ["U", "Part what was merged into it", { u: ["part"] }],
  ["C", "Clear all that was decided of it", { c: ["clear"] }],
  ["W", "The drive's frames, or back", { w: ["browse"] }],
  ["[ ]", "Previous or next frame", { "[": ["frame", -1], "]": ["frame", 1] }],
];
const registerKeys = [
  ["1 2 3 4", "The asset is present, gone, altered or not seen", Object.fromEntries(ASSET_STATUSES.map((status, n) => [n + 1, ["settle", status]]))],
  ["I", "Match the asset to another thing", { i: ["choose", "match"] }],
];

form.kind.append(...folder.kinds.map((value) => make("option", { value }, value)));
form.addEventListener("submit", () => {
  const [said, then] = [Object.fromEntries(new FormData(form)), onNamed];
  document.activeElement.blur(); // Or it would swallow the next key.
  run(() => then(said));
});
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("select")) return;
  event.preventDefault();
  form.requestSubmit();
});
$("#naming").addEventListener("close", () => document.activeElement.blur());
for (const option of $$(".of-register")) if (!folder.register) option.remove();
for (const option of $$(".of-changes")) if (folder.drives.length < 2) option.remove();
route.setUpFrames(onAdd);
run(drawRoute);
start({
  draw,
  onAdd,
  keys: [...keys, ...(folder.register ? registerKeys : [])],
  actions,
  looks,
  movingOn: ["accept", "discard", "settle", "merge", "match"],
});
