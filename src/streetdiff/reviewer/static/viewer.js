// The two photographs with their outlines. Both are drawn in the after photograph's frame, so one
// zoom serves the slider, the blink and the side-by-side view.

import { $, $$, make, sameKey } from "./dom.js";

const SIDES = ["before", "after"];
const BLINK_MS = 550;
const DRAG_PX = 4;
const MOST_ZOOM = 24;

export const photographOf = (number, view, side) => `pairs/${number}/${view}/${side}.jpg`;

export class Viewer {
  constructor({ onSelect, onAdd }) {
    this.stage = $("#stage");
    this.panes = Object.fromEntries(SIDES.map((side) => [side, $(`[data-side=${side}] svg`)]));
    this.aligned = true;
    this.size = [1, 1];
    this.slideTo(0.5);
    this.listen(onSelect, onAdd);
    new ResizeObserver(() => this.arrange()).observe(this.stage);
  }

  show(sheet, index, selected) {
    const view = (this.view = sheet.views[index]);
    const fresh = this.showing !== `${sheet.number}/${index}`;
    this.showing = `${sheet.number}/${index}`;
    this.stage.classList.toggle("blank", !view);
    if (!view) return;
    for (const side of SIDES) {
      const [width, height] = view.sizes[side];
      if (fresh) {
        const image = make("image", { href: photographOf(sheet.number, index, side), width, height });
        this.panes[side].replaceChildren(make("g", {}, image, make("g")));
      }
      $("g g", this.panes[side]).replaceChildren(...outlines(view, side, selected));
      const caption = $("figcaption", this.panes[side].parentElement);
      caption.replaceChildren(make("b", {}, side), " ", sheet.dates[side] ?? sheet.files[side]);
    }
    this.size = view.sizes.after;
    this.align(this.aligned);
    if (fresh) this.fit();
    this.arrange();
  }

  align(aligned) {
    this.aligned = aligned;
    if (!this.view) return;
    const [[width, height], [across, down]] = [this.view.sizes.before, this.size];
    const scale = Math.min(across / width, down / height);
    const fitted = [scale, 0, 0, scale, (across - scale * width) / 2, (down - scale * height) / 2];
    const matrix = (aligned && this.view.alignment) || fitted;
    $("g", this.panes.before).setAttribute("transform", `matrix(${matrix})`);
  }

  get mode() {
    return this.stage.dataset.mode;
  }

  set mode(mode) {
    clearInterval(this.timer);
    this.stage.dataset.mode = mode;
    this.stage.classList.remove("flipped");
    if (mode === "blink") this.timer = setInterval(() => this.flip(), BLINK_MS);
    for (const button of $$("#modes button")) button.ariaPressed = button.dataset.value === mode;
  }

  flip() {
    this.stage.classList.toggle("flipped");
  }

  // Takes the blink over by hand, so that there is time to click on either photograph.
  step() {
    if (this.mode !== "blink") this.mode = "blink";
    clearInterval(this.timer);
    this.flip();
  }

  slideTo(share) {
    this.split = Math.min(1, Math.max(0, share));
    this.stage.style.setProperty("--split", `${100 * this.split}%`);
  }

  fit() {
    this.look([0, 0, ...this.size]);
  }

  // Zooms to the selected outline, or back out.
  focus() {
    const box = $$(".selected", this.panes.after)[0]?.getBBox();
    if (!box?.width || this.window[2] < this.size[0]) return this.fit();
    const [across, down] = this.size;
    const [pane, scale] = [this.panes.after.getBoundingClientRect(), this.panes.after.getScreenCTM().a];
    const filled = scale * Math.max(box.width / pane.width, box.height / pane.height);
    const share = Math.min(0.99, Math.max(1 / MOST_ZOOM, 2 * filled));
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    this.look([x - (across * share) / 2, y - (down * share) / 2, across * share, down * share]);
  }

  look([x, y, width, height]) {
    const within = (start, length, whole) => Math.min(Math.max(start, 0), whole - length);
    const [across, down] = this.size;
    this.window = [within(x, width, across), within(y, height, down), width, height];
    for (const side of SIDES) this.panes[side].setAttribute("viewBox", this.window.join(" "));
  }

  // Side by side, the photographs stack if that shows them larger.
  arrange() {
    const across = this.stage.clientWidth / this.size[0];
    const down = this.stage.clientHeight / this.size[1];
    this.stage.classList.toggle("stacked", Math.min(across, down / 2) > Math.min(across / 2, down));
  }

  listen(onSelect, onAdd) {
    const under = (event, element) =>
      new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());

    const click = (event, target) => {
      const side = target.closest("figure")?.dataset.side;
      if (!side || !this.view) return;
      if (target.dataset.key && !event.shiftKey) return onSelect(JSON.parse(target.dataset.key));
      const { x, y } = under(event, $("g", this.panes[side]));
      const point = [x / this.view.sizes[side][0], y / this.view.sizes[side][1]];
      if (point.every((share) => share >= 0 && share <= 1)) onAdd(side, point);
    };

    this.stage.addEventListener("pointerdown", (down) => {
      if (down.button !== 0 || !this.view) return;
      const [x, y, width, height] = this.window;
      const scale = this.panes.after.getScreenCTM().a;
      const sliding = down.target.closest("#divider") || width >= this.size[0];
      let dragged = false;
      this.stage.setPointerCapture(down.pointerId);
      this.stage.onpointermove = ({ clientX, clientY }) => {
        const [dx, dy] = [clientX - down.clientX, clientY - down.clientY];
        dragged ||= Math.hypot(dx, dy) > DRAG_PX;
        const stage = this.stage.getBoundingClientRect();
        if (dragged && sliding) this.slideTo((clientX - stage.left) / stage.width);
        else if (dragged) this.look([x - dx / scale, y - dy / scale, width, height]);
      };
      this.stage.onpointerup = (up) => dragged || click(up, down.target);
    });
    this.stage.addEventListener("lostpointercapture", () => {
      this.stage.onpointermove = this.stage.onpointerup = null;
    });

    const zoom = (event) => {
      event.preventDefault();
      if (!this.view) return;
      const [x, y, width, height] = this.window;
      const at = under(event, event.target.closest("svg") ?? this.panes.after);
      const share = (width / this.size[0]) * Math.exp(event.deltaY / 400);
      const by = (Math.min(1, Math.max(1 / MOST_ZOOM, share)) * this.size[0]) / width;
      this.look([at.x + (x - at.x) * by, at.y + (y - at.y) * by, width * by, height * by]);
    };
    this.stage.addEventListener("wheel", zoom, { passive: false });
  }
}

function outlines(view, side, selected) {
  const drawn = view.objects.map(({ key, class: kind, direction, paths }) => {
    const shown = direction === "altered" || (direction === "removed") === (side === "before");
    const names = [`class-${kind}`, shown ? "shown" : "site", sameKey(key, selected) && "selected"];
    const name = names.filter(Boolean).join(" ");
    return make("path", { d: paths[side], class: name, "data-key": JSON.stringify(key) });
  });
  return [make("path", { d: view.unseen[side], class: "class-3 unseen" }), ...drawn];
}
