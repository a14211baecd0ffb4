// The list of pairs. Only the rows in sight exist, so its length costs nothing.

import { $, make, spaced } from "./dom.js";

const ROW_PX = 52;
const MARKS = { accepted: "✓", discarded: "✕", unreviewed: "" };

const sought = () => $("#search").value.trim().toLowerCase();

export class Queue {
  constructor(pairs, onChoose) {
    this.pairs = pairs;
    this.current = -1;
    this.box = $("#queue");
    this.list = $("ol", this.box);
    this.box.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.box);
    this.list.addEventListener("click", ({ target }) => {
      const row = target.closest("[data-number]");
      if (row) onChoose(Number(row.dataset.number));
    });
    $("#search").addEventListener("input", () => this.filter());
    // A click hands the keys back to the page. Typed letters stay in the menu, or they would run.
    let clicked = false;
    $("#filter").addEventListener("pointerdown", () => (clicked = true));
    $("#filter").addEventListener("keydown", () => (clicked = false));
    $("#filter").addEventListener("change", ({ target }) => (clicked && target.blur(), this.filter()));
    this.filter();
  }

  replace(pairs) {
    this.pairs = pairs;
    this.filter();
  }

  // A pair stays listed after its status changes, so that the list never shifts under the hand.
  // A search looks through every pair, whatever the filter hides.
  filter() {
    const words = sought();
    const wanted = words ? "" : $("#filter").value;
    $("#filter").classList.toggle("off", Boolean(words));
    const passes = (pair) =>
      !pair.gone &&
      (!wanted || pair.status === wanted || pair.verdict === wanted) &&
      `${pair.id} ${pair.changes ?? ""}`.toLowerCase().includes(words);
    this.shown = [...this.pairs.keys()].filter((number) => passes(this.pairs[number]));
    this.list.style.height = `${this.shown.length * ROW_PX}px`;
    this.box.scrollTop = 0;
    this.draw();
  }

  // The pair of that very id, or else the first whose id starts so, or else the first listed.
  bestMatch() {
    const idOf = (number) => this.pairs[number].id.toLowerCase();
    const exact = this.pairs.findIndex(({ gone }, number) => !gone && idOf(number) === sought());
    return exact >= 0 ? exact : (this.shown.find((number) => idOf(number).startsWith(sought())) ?? this.shown[0]);
  }

  neighbour(step) {
    return step > 0
      ? this.shown.find((number) => number > this.current)
      : this.shown.findLast((number) => number < this.current);
  }

  nextToDo() {
    const waiting = (number) => number !== this.current && this.pairs[number].status === "unreviewed";
    const later = (number) => number > this.current && waiting(number);
    return this.shown.find(later) ?? this.shown.find(waiting);
  }

  update({ number, verdict, confidence, changes, status, edited }) {
    Object.assign(this.pairs[number], { verdict, confidence, changes, status, edited });
    if (number !== this.current && this.shown.includes(number)) {
      const top = this.shown.indexOf(number) * ROW_PX;
      const lowest = top + 3 * ROW_PX - this.box.clientHeight;
      this.box.scrollTop = Math.min(top - ROW_PX, Math.max(this.box.scrollTop, lowest));
    }
    this.current = number;
    this.draw();
    this.count();
  }

  count() {
    const pairs = this.pairs.filter(({ gone }) => !gone);
    let done = 0;
    for (const status of ["accepted", "discarded"]) {
      const number = pairs.filter((pair) => pair.status === status).length;
      $(`#progress .${status}`).style.width = `${(100 * number) / pairs.length}%`;
      done += number;
    }
    const [part, whole] = [done, pairs.length].map((number) => number.toLocaleString("en"));
    $("#tally").textContent = `${part} of ${whole} reviewed`;
  }

  draw() {
    const first = Math.floor(this.box.scrollTop / ROW_PX);
    const inSight = this.shown.slice(first, first + this.box.clientHeight / ROW_PX + 2);
    this.list.style.paddingTop = `${first * ROW_PX}px`;
    this.list.replaceChildren(...inSight.map((number) => this.row(number)));
  }

  row(number) {
    const { id, verdict, confidence, changes, status, edited } = this.pairs[number];
    const attributes = { "data-number": number, "aria-current": number === this.current, title: id };
    return make(
      "li",
      { class: `${verdict ?? ""} ${status}`, ...attributes },
      make("i", { "aria-label": status }, MARKS[status]),
      make("b", {}, id),
      make("data", {}, verdict === "changed" ? (confidence?.toFixed(2) ?? "") : ""),
      make("small", {}, (edited ? "✎ " : "") + (changes || spaced(verdict ?? ""))),
    );
  }
}
