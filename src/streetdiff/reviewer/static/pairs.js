// The review of pairs: their objects, and what a person can say of each.

import { $, $$, make, sameKey, spaced } from "./dom.js";
import { ask, isBusy, run, say } from "./requests.js";
import { arrive, decide, folder, following, openNextToDo, save, show, start, state } from "./review.js";

const DIRECTIONS = ["appeared", "removed", "altered"];
const STATUSES = { unreviewed: "Model-labelled", accepted: "Accepted", discarded: "Discarded" };
const CHOOSE_FIRST = "Choose an object first, with ↑ and ↓ or a click.";

const objects = () => state.sheet.views.flatMap((view) => view.objects);
const chosen = () => objects().find(({ key }) => sameKey(key, state.selected));

function setUp({ study, scored, classes, kinds }) {
  $("#weigh").hidden = !study;
  $("#naming select").append(...kinds.map((value) => make("option", { value }, value)));
  $("#analyse").hidden = !scored;
  for (const [value, { name }] of Object.entries(classes)) {
    const button = (action, ...label) => {
      const data = { "data-do": action, "data-value": value };
      return make("button", { class: `class-${value}`, title: name, ...data }, make("i"), ...label);
    };
    $("#legend").append(button("hide", name));
    $("#classes").append(button("classify", make("kbd", {}, value)));
  }
}

function draw(sheet, index, selected) {
  const view = sheet.views[index];
  badge($("#verdict"), sheet.verdict, spaced(sheet.verdict));
  badge($("#status"), sheet.status, STATUSES[sheet.status] + (sheet.edited ? ", corrected" : ""));
  $("#reason").textContent = sheet.reason;

  const objects = sheet.views.flatMap(({ objects, heading }) =>
    objects.map((object) => row(object, heading, selected)),
  );
  $("#objects").replaceChildren(...objects);
  $("#objects [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  drawTools(view?.objects.find(({ key }) => sameKey(key, selected)));

  const phrases = view?.captions ?? [];
  const named = view?.objects.filter((object) => object.class === 1).map(({ label }) => label);
  const loose = phrases.filter((phrase) => !named.includes(phrase));
  $("#captions").textContent = loose.length ? `Captioned but not outlined: ${loose.join(", ")}.` : "";
  $("#phrases").replaceChildren(...phrases.map((value) => make("option", { value })));
  for (const button of $$("#weigh button")) {
    button.ariaPressed = sheet.substantial === (button.dataset.value === "yes");
  }
}

function drawTools(object) {
  $("#tools").hidden = !object;
  if (!object) return;
  $("#remove span").textContent = object.class ? "False" : "Restore";
  $("#again").hidden = object.proposed !== null;
  for (const button of $$("#classes button")) {
    button.ariaPressed = Number(button.dataset.value) === object.class;
  }
}

function badge(element, tone, text) {
  Object.assign(element, { className: `badge ${tone}`, textContent: text });
}

function row({ key, class: maskClass, kind, proposed, label, direction, confidence }, heading, selected) {
  const data = { "data-do": "select", "data-value": JSON.stringify(key) };
  return make(
    "li",
    { class: `class-${maskClass}`, title: label, "aria-current": sameKey(key, selected), ...data },
    make("i"),
    make("b", {}, label),
    make("small", {}, [kind !== label && kind, direction, heading && `${heading}°`].filter(Boolean).join(", ")),
    make("data", {}, proposed === null ? "added" : confidence.toFixed(2)),
  );
}

async function judge(status) {
  if (status === "accepted" && state.problem) throw new Error(state.problem);
  await decide({ kind: "judge", status });
  await openNextToDo();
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

// Until the menu is touched, "Not set" may only mean that the dialog has yet to be filled.
let kindChosen = false;

// The dialog opens at once, object or none, so that whatever is typed next is never a shortcut.
function askName(field) {
  const [name, kind] = [$("#naming input"), $("#naming select")];
  $("#naming form").reset();
  kindChosen = false;
  $("#naming .hint").textContent = "";
  $("#naming").showModal();
  (field === "kind" ? kind : name).focus();
  const fill = () => {
    if (!chosen()) return ($("#naming .hint").textContent = CHOOSE_FIRST);
    if (!kindChosen) kind.value = chosen().kind ?? "";
    if (name.value) return;
    name.value = chosen().label;
    if (field !== "kind") name.select();
  };
  if (isBusy()) run(fill);
  else fill();
}

function saveName() {
  const [label, kind] = [$("#naming input").value.trim() || null, kindChosen ? $("#naming select").value : null];
  document.activeElement.blur(); // Or it would swallow the next key.
  run(() => {
    const altered = (value, field) => (value === (chosen()?.[field] ?? "") ? null : value);
    const said = { label: altered(label, "label"), object_kind: altered(kind, "kind") };
    if (said.label || said.object_kind !== null) return edit(() => ({ kind: "describe", ...said }));
  });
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

const actions = {
  accept: () => judge("accepted"),
  discard: () => judge("discarded"),
  reset: () => save(`pairs/${state.sheet.number}/decide`, { kind: "reset" }, arrive),
  object: stepObject,
  remove: () => edit((object) => ({ kind: "classify", mask_class: object.class ? 0 : object.proposed })),
  classify: (value) => edit(() => ({ kind: "classify", mask_class: Number(value) })),
  turn: () => edit(({ direction }) => ({ kind: "describe", direction: following(DIRECTIONS, direction) })),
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
};

const looks = {
  rename: askName,
  cancelName: () => (document.activeElement.blur(), $("#naming").close()),
  hide: toggleClass,
};

const keys = [
  ["A", "Accept the pair, and go to the next", { a: ["accept"] }],
  ["D", "Discard it as incomplete", { d: ["discard"] }],
  ["↑ ↓", "Previous or next object", { ArrowUp: ["object", -1], ArrowDown: ["object", 1] }],
  ["X", "Remove a false object, or restore it", { x: ["remove"], Delete: ["remove"] }],
  ["1 2 3 4", "Change its class", Object.fromEntries([1, 2, 3, 4].map((n) => [n, ["classify", n]]))],
  ["R", "Name it", { r: ["rename"], R: ["rename"] }],
  ["K", "Set its kind", { k: ["rename", "kind"], K: ["rename", "kind"] }],
  ["T", "Appeared, removed or altered", { t: ["turn"] }],
  ["G", "Another outline for an added object", { g: ["again"] }],
  ["Y N", "In a study: substantial, or not", { y: ["weigh", "yes"], n: ["weigh", "no"] }],
  ["C", "Clear this pair's decisions", { c: ["reset"] }],
];

function onAdd(side, point) {
  const { number } = state.sheet;
  run(() => number === state.sheet.number && add(side, point));
}

$("#naming").addEventListener("cancel", () => document.activeElement.blur());
$("#naming form").addEventListener("submit", saveName);
$("#naming select").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  $("#naming form").requestSubmit();
});
$("#naming select").addEventListener("change", () => (kindChosen = true));
setUp(folder);
start({ draw, onAdd, keys, actions, looks, movingOn: ["accept", "discard"] });
