// Keys and buttons, guarded so that no slip of the hand decides anything.

import { $, make } from "./dom.js";
import { isBusy, run, say } from "./requests.js";

const TYPING_PAUSE_MS = 1500;
const REPEATING = new Set(["pair", "object", "slide"]);

let page = null;
let bindings = {};
let movingOn = 0;

// `keys` are rows of the help: [key caps, what they do, { key: [name, value] }]. A name is one of
// `actions`, which wait their turn, or of `looks`, which save nothing and run at once. So is a
// button's `data-do`. `movingOn` names the actions after which another item is shown.
export function listen(given) {
  page = given;
  bindings = Object.assign({}, ...page.keys.map(([, , bound]) => bound));
  for (const [keys, text] of page.keys) {
    const caps = keys.split(" ").map((key) => make("kbd", {}, key));
    $("#help dl").append(make("div", {}, make("dt", {}, ...caps), make("dd", {}, text)));
  }
  document.addEventListener("keydown", onKey);
  document.addEventListener("pointerdown", () => (typingUntil = 0));
  document.addEventListener("click", onClick);
  $("#search").addEventListener("input", ({ target }) => {
    searchFailed = Boolean(target.value) && page.queue.bestMatch() === undefined;
  });
}

export function perform(name, value) {
  if (name in page.looks) return page.looks[name](value);
  const done = run(() => page.actions[name](value));
  if (!page.movingOn.includes(name)) return;
  movingOn++;
  done.then(() => movingOn--);
}

function onClick({ target, detail }) {
  const control = target.closest("[data-do]");
  if (!control) return;
  if (detail) control.blur(); // After a click, Space goes back to flipping.
  // The second click of two would fall on a pair that nobody has seen.
  if (page.movingOn.includes(control.dataset.do) && (detail > 1 || movingOn)) return;
  perform(control.dataset.do, control.dataset.value);
}

// The box keeps the keys until a pair is found, so that the next try is typed into it, even after
// a click or a Tab has taken the focus away.
let searchFailed = false;

function onFieldKey({ key, target }) {
  if (key === "Enter" && target.matches("#search")) {
    const found = page.queue.bestMatch();
    if (found === undefined) return (target.select(), say("Nothing matches. Type again, or press Esc."));
    perform("open", found);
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
  if ($("dialog[open] input")) return;
  if (event.key === "Escape") searchFailed = false;
  // A space in what is typed at a dialog would press its button.
  if ($("dialog[open]")) return isTyping(event, event.key === " ") && event.preventDefault();
  if (event.target.matches("input, select")) return onFieldKey(event);
  if (searchFailed && event.key.length === 1 && event.key !== "/" && !isChord(event)) return page.looks.find();
  // Caps Lock must not turn undo into redo.
  const letter = event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
  const [name, value] = bindings[event.key.length === 1 ? letter : event.key] ?? [];
  const bound = name && (!isChord(event) || ["undo", "redo"].includes(name));
  if (isTyping(event, bound)) {
    if (!isChord(event)) event.preventDefault();
    return say("Keys are ignored while you type. Press / to find, or Esc to use them again.");
  }
  if (!bound || (name === "flip" && event.target.matches("button"))) return;
  event.preventDefault();
  // A held key must not accept pairs that nobody has seen.
  if (!event.repeat || (REPEATING.has(name) && !isBusy())) perform(name, value);
}
