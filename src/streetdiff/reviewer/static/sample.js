// The blind review of a random sample. One key answers a pair and opens the next.

import { $, $$, make } from "./dom.js";
import { folder, openNextToDo, queue, save, show, start, state } from "./review.js";

// By the number of answers, for as long as this page has been open.
const margins = new Map();

function draw({ answer, margin, views }) {
  for (const button of $$("aside [data-do]")) {
    button.ariaPressed = [answer?.said, answer?.kind].includes(button.dataset.value);
  }
  $("#headings").hidden = views.length < 2;
  $("#precision output").textContent = margin == null ? "nothing yet" : `± ${(100 * margin).toFixed(1)} points`;
  // The list is brought up to date just after this.
  queueMicrotask(() => drawNarrowing(margin));
}

function drawNarrowing(margin) {
  const answered = queue.pairs.filter(({ status }) => status !== "unreviewed").length;
  if (margin != null) margins.set(answered, margin);
  const seen = [...margins].filter(([count]) => count <= answered).sort(([a], [b]) => a - b);
  const widest = Math.max(1e-9, ...seen.map(([, one]) => one));
  const edge = (side) => seen.map(([count, one]) => `${(100 * count) / queue.pairs.length},${20 + (side * 20 * one) / widest}`);
  $("#precision polygon").setAttribute("points", [...edge(-1), ...edge(1).reverse()].join(" "));
}

const answer = (said, kind = null) =>
  save(`pairs/${state.sheet.number}/decide`, { said, kind }, async (sheet) => {
    await show(sheet);
    await openNextToDo();
  });

const digits = folder.kinds.map((kind, at) => [String(at + 1), kind]);
for (const [digit, kind] of digits) {
  $("#kinds").append(make("button", { "data-do": "kind", "data-value": kind }, kind, make("kbd", {}, digit)));
}
$("#phrases").hidden = !folder.phrases.length;
$("#phrases b").textContent = folder.phrases.join(", ");

start({
  draw,
  keys: [
    ["Y N", "Changed, or unchanged", { y: ["answer", "changed"], n: ["answer", "unchanged"] }],
    ["C", "Cannot tell", { c: ["answer", "cannot_tell"] }],
    [`1 ${digits.length}`, "Changed, and of that kind", Object.fromEntries(digits.map(([digit, kind]) => [digit, ["kind", kind]]))],
  ],
  actions: { answer, kind: (kind) => answer("changed", kind) },
  movingOn: ["answer", "kind"],
});
