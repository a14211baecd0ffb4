// What stands around the photographs: the pair's title, its objects, and the state of each button.

import { $, $$, make, sameKey, spaced } from "./dom.js";

const STATUSES = { unreviewed: "Model-labelled", accepted: "Accepted", discarded: "Discarded" };

export function setUp({ name, study, survey, scored, notice, classes, kinds }) {
  document.title = `${name} · streetdiff review`;
  $("#name").textContent = name;
  document.body.classList.toggle("survey", Boolean(survey));
  $("#weigh").hidden = !study;
  $("#naming select").append(...kinds.map((value) => make("option", { value }, value)));
  $("#analyse").hidden = !scored;
  Object.assign($("#notice"), { textContent: notice ?? "", hidden: !notice });
  for (const [value, { name, colour }] of Object.entries(classes)) {
    document.body.style.setProperty(`--class-${value}`, colour);
    const button = (action, ...label) => {
      const data = { "data-do": action, "data-value": value };
      return make("button", { class: `class-${value}`, title: name, ...data }, make("i"), ...label);
    };
    $("#legend").append(button("hide", name));
    $("#classes").append(button("classify", make("kbd", {}, value)));
  }
}

export function draw(sheet, index, selected) {
  const view = sheet.views[index];
  $("#title").textContent = $("#title").title = sheet.id;
  badge($("#verdict"), sheet.verdict, spaced(sheet.verdict));
  badge($("#status"), sheet.status, STATUSES[sheet.status] + (sheet.edited ? ", corrected" : ""));
  $("#reason").textContent = sheet.reason;
  $("#views").replaceChildren(...(sheet.views.length > 1 ? viewButtons(sheet, index) : []));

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

export function drawNearest(sheets, photographOf) {
  const candidate = ({ number, id, changes, away, views }) => {
    const pictures = views.slice(0, 1).map(({ sizes, objects: [{ direction, paths }] }) => {
      const side = direction === "removed" ? "before" : "after";
      const [width, height] = sizes[side];
      const image = make("image", { href: photographOf(number, 0, side), width, height });
      return make("svg", { viewBox: `0 0 ${width} ${height}` }, image, make("path", { d: paths[side] }));
    });
    const words = [make("b", {}, changes), make("small", {}, `${id}, ${away}`)];
    return make("li", {}, make("button", { "data-do": "merge", "data-value": number }, ...pictures, ...words));
  };
  $("#merging ul").replaceChildren(...sheets.map(candidate));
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

function viewButtons(sheet, index) {
  return sheet.views.map(({ heading, objects }, value) => {
    const attributes = { "data-do": "view", "data-value": value, "aria-pressed": value === index };
    const dot = objects.some((object) => object.class === 1) ? [make("i")] : [];
    return make("button", { class: "class-1", ...attributes }, ...dot, heading ? `${heading}°` : value + 1);
  });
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
