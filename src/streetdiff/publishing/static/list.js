// A report's lists, which sort, filter and search. A screen shows a page of rows, and print all.

import { button, make, spaced } from "./dom.js";

const PAGE_ROWS = 25;
const BLANK = "–";
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const numberIn = (text) => Number(text.replace(/[,<]/g, "").replace("−", "-"));

export class List {
  // `leads(id)` gives what a row can do: `open` its pictures, and `locate` it on a map.
  constructor(box, { columns, widths, rows, key, filters, chosen }, leads) {
    const names = columns.map(([name]) => name);
    Object.assign(this, { columns, rows, leads, key: names.indexOf(key), page: 0, order: null });
    this.isMapped = rows.some((row) => leads(row[this.key]).locate);
    this.search = make("input", { type: "search", placeholder: "Find", "aria-label": "Find" });
    this.menus = filters.map((name) => this.menu(names.indexOf(name), chosen[name]));
    this.heads = columns.map(([name, numeric], column) => {
      const sort = button(spaced(name), () => this.sortBy(column));
      return make("th", { scope: "col", style: `--letters: ${widths[column]}`, class: numeric ? "number" : "" }, sort);
    });
    this.body = make("tbody");
    this.status = make("span", { role: "status" });
    this.turns = Object.entries({ Previous: -1, Next: 1 }).map(([text, by]) => button(text, () => this.draw(this.page + by)));
    const controls = make("div", { class: "controls" }, this.search, ...this.menus.map(({ select }) => select));
    const head = make("thead", {}, make("tr", {}, ...this.heads, this.isMapped ? make("td", { class: "locate" }) : ""));
    const letters = widths.reduce((sum, width) => sum + width + 2, 0);
    const table = make("table", { style: `--letters: ${letters}` }, head, this.body);
    const pages = make("div", { class: "controls pages" }, ...this.turns, this.status);
    box.append(controls, make("div", { class: "scroll", tabindex: 0 }, table), pages);
    controls.addEventListener("input", () => this.filter());
    addEventListener("beforeprint", () => this.body.replaceChildren(...this.sorted(rows).map((row) => this.row(row))));
    addEventListener("afterprint", () => this.draw(this.page));
    this.filter();
  }

  menu(column, chosen) {
    const values = [...new Set(this.rows.map((row) => row[column]))].sort(inOrder);
    const name = spaced(this.columns[column][0]);
    const options = values.map((value) => make("option", { value }, value));
    const select = make("select", { "aria-label": name }, make("option", { value: "" }, `Any ${name}`), ...options);
    if (values.includes(chosen)) select.value = chosen;
    return { column, select };
  }

  sortBy(column) {
    const first = this.columns[column][1] ? -1 : 1;
    this.order = { column, sign: this.order?.column === column ? -this.order.sign : first };
    this.heads.forEach((head, at) => (head.ariaSort = at !== column ? null : this.order.sign > 0 ? "ascending" : "descending"));
    this.filter();
  }

  sorted(rows) {
    if (!this.order) return rows;
    const { column, sign } = this.order;
    const compare = this.columns[column][1] ? (a, b) => numberIn(a) - numberIn(b) : inOrder;
    return rows.toSorted(({ [column]: a }, { [column]: b }) => (a === BLANK) - (b === BLANK) || sign * compare(a, b));
  }

  filter() {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const passes = (row) =>
      this.menus.every(({ column, select }) => !select.value || row[column] === select.value) &&
      words.every((word) => row.some((text) => text.toLowerCase().includes(word)));
    this.shown = this.sorted(this.rows.filter(passes));
    this.draw(0);
  }

  draw(page) {
    this.page = page;
    const [first, { length }] = [page * PAGE_ROWS, this.shown];
    const last = Math.min(first + PAGE_ROWS, length);
    this.body.replaceChildren(...this.shown.slice(first, last).map((row) => this.row(row)));
    const [from, to, of, all] = [first + 1, last, length, this.rows.length].map((n) => n.toLocaleString("en"));
    const filtered = length < this.rows.length ? `, out of ${all} in all` : "";
    this.status.textContent = length ? `${from} to ${to} of ${of}${filtered}` : "No row matches.";
    this.turns.forEach((turn, next) => {
      Object.assign(turn, { hidden: length <= PAGE_ROWS, disabled: next ? last === length : !page });
    });
  }

  // The ids in the list's present order: of the rows that are shown, if `id` is one, or else of all.
  idsAround(id) {
    const idsOf = (rows) => [...new Set(rows.map((row) => row[this.key]))];
    return [this.shown, this.sorted(this.rows)].map(idsOf).find((ids) => ids.includes(id));
  }

  row(cells) {
    const id = cells[this.key];
    const { open, locate } = this.leads(id);
    const cell = (text, column) => {
      const content = open && column === this.key ? make("button", {}, text) : text;
      return make("td", { class: this.columns[column][1] ? "number" : "" }, content);
    };
    const row = make("tr", { class: open ? "opens" : "" }, ...cells.map(cell));
    if (open) row.onclick = () => getSelection().isCollapsed && open(this.idsAround(id));
    const toMap = button("Map", (click) => (click.stopPropagation(), locate()), { "aria-label": `Show ${id} on the map` });
    if (this.isMapped) row.append(make("td", { class: "locate" }, locate ? toMap : ""));
    return row;
  }
}
