// Requests to the server, the order in which actions run, and the message that says how they went.

import { $ } from "./dom.js";

const MESSAGE_MS = 6000;

// `believed` is what the page takes the server's state to be. See Turns in app.py.
export async function ask(path, body, believed) {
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

export const isBusy = () => waiting > 0;

export function run(action) {
  const before = refusals;
  document.body.ariaBusy = ++waiting > 0;
  last = last
    .then(() => refusals === before && action())
    .catch((error) => {
      if (error.stale) refusals++;
      say(error.message, "alert");
    })
    .finally(() => (document.body.ariaBusy = --waiting > 0));
  return last;
}

export function say(text, tone = "") {
  clearTimeout(say.timer);
  Object.assign($("#message"), { textContent: text, className: tone, hidden: !text });
  if (tone !== "working") say.timer = setTimeout(() => say("", "working"), MESSAGE_MS);
}
