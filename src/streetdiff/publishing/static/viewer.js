// The two photographs with their outlines. Both are drawn in the after photograph's frame, so one
// zoom serves the slider, the blink and the side-by-side view.

import { $, $$, make, sameKey } from "./dom.js";

const SIDES = ["before", "after"];
const BLINK_MS = 550;
const DRAG_PX = 4;
const MOST_ZOOM = 24;

export class Viewer {
  constructor({ onSelect, onAdd = () => {} }) {
    this.stage = $("#stage");
    this.panes = Object.fromEntries(SIDES.map((side) => [side, $(`[data-side=${side}] svg`)]));
    this.aligned = true;
    this.size = [1, 1];
    this.slideTo(0.5);
    this.listen(onSelect, onAdd);
    new ResizeObserver(() => this.arrange()).observe(this.stage);
  }

  // A view is as publishing/viewer.py gives it, with the `sources` of its photographs.
  show(view, selected) {
    const fresh = String(Object.values(view?.sources ?? {})) !== this.showing;
    const moved = !fresh && this.zoomed && selected && !sameKey(selected, this.selected);
    Object.assign(this, { view, selected, showing: String(Object.values(view?.sources ?? {})) });
    this.stage.classList.toggle("blank", !view);
    if (!view) return;
    for (const side of SIDES) {
      const [width, height] = view.sizes[side];
      if (fresh) {
        const image = make("image", { href: view.sources[side], width, height });
        this.panes[side].replaceChildren(make("g", {}, image, make("g")));
      }
      $("g g", this.panes[side]).replaceChildren(...outlines(view, side, selected));
      const caption = $("figcaption", this.panes[side].parentElement);
      caption.replaceChildren(make("b", {}, side), " ", view.labels?.[side] ?? "");
    }
    this.size = view.sizes.after;
    this.align(this.aligned);
    if (fresh) this.fit();
    if (moved && !this.inSight(this.selectedBox())) this.frame(this.selectedBox());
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

  get zoomed() {
    return this.window?.[2] < this.size[0];
  }

  // Zooms to the selected outline, or back out.
  focus() {
    if (this.zoomed) this.fit();
    else this.frame(this.selectedBox());
  }

  // In the after photograph's frame. An object may have an outline only on the before one.
  selectedBox() {
    for (const side of ["after", "before"]) {
      const box = $(".selected", this.panes[side])?.getBBox();
      if (!box?.width) continue;
      const matrix = $("g", this.panes[side]).transform.baseVal.consolidate()?.matrix;
      const corners = [[box.x, box.y], [box.x + box.width, box.y + box.height]];
      return new DOMQuad(...[...corners, ...corners].map((at) => new DOMPoint(...at).matrixTransform(matrix))).getBounds();
    }
  }

  inSight(box) {
    const [x, y, width, height] = this.window;
    return !box || (box.left >= x && box.top >= y && box.right <= x + width && box.bottom <= y + height);
  }

  frame(box) {
    if (!box) return this.fit();
    const [across, down] = this.size;
    const pane = this.panes.after.getBoundingClientRect();
    const whole = Math.min(pane.width / across, pane.height / down);
    const filled = whole * Math.max(box.width / pane.width, box.height / pane.height);
    const share = Math.min(0.99, Math.max(1 / MOST_ZOOM, 2 * filled));
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    this.look([x - (across * share) / 2, y - (down * share) / 2, across * share, down * share]);
  }

  // Multiplies the width in sight by `factor`, about a point or else the middle.
  zoom(factor, at) {
    if (!this.view) return;
    const [x, y, width, height] = this.window;
    at ??= { x: x + width / 2, y: y + height / 2 };
    const share = Math.min(1, Math.max(1 / MOST_ZOOM, (factor * width) / this.size[0]));
    const by = (share * this.size[0]) / width;
    this.look([at.x + (x - at.x) * by, at.y + (y - at.y) * by, ...this.size.map((side) => side * share)]);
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

    const zoomAt = (event, factor, target = event.target) =>
      this.zoom(factor, under(event, target.closest("svg") ?? this.panes.after));

    // The stage captures the pointer, so only the press knows what lay under it.
    let pressed = null;
    let dragged = false;
    const fingers = new Map();
    const spread = () => {
      const [first, second] = fingers.values();
      return Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
    };

    this.stage.addEventListener("pointerdown", (down) => {
      if (down.button !== 0 || !this.view) return;
      this.stage.setPointerCapture(down.pointerId);
      fingers.set(down.pointerId, down);
      [pressed, dragged] = [down, fingers.size > 1];
    });
    this.stage.addEventListener("lostpointercapture", ({ pointerId }) => fingers.delete(pointerId));

    this.stage.addEventListener("pointermove", (move) => {
      const last = fingers.get(move.pointerId);
      dragged ||= last && Math.hypot(move.clientX - last.clientX, move.clientY - last.clientY) > DRAG_PX;
      if (!last || !dragged) return;
      const before = fingers.size > 1 && spread();
      fingers.set(move.pointerId, move);
      if (before) return zoomAt(move, before / spread(), pressed.target);
      if (pressed.target.closest("#divider") || !this.zoomed) {
        const stage = this.stage.getBoundingClientRect();
        return this.slideTo((move.clientX - stage.left) / stage.width);
      }
      const [x, y, width, height] = this.window;
      const scale = this.panes.after.getScreenCTM().a;
      const [dx, dy] = [move.clientX - last.clientX, move.clientY - last.clientY];
      this.look([x - dx / scale, y - dy / scale, width, height]);
    });

    this.stage.addEventListener("click", (click) => {
      const target = pressed?.target;
      const side = target?.closest("figure")?.dataset.side;
      if (dragged || click.detail > 1 || !side || !this.view) return;
      if (target.dataset.key && !click.shiftKey) return onSelect(JSON.parse(target.dataset.key));
      const { x, y } = under(pressed, $("g", this.panes[side]));
      const point = [x / this.view.sizes[side][0], y / this.view.sizes[side][1]];
      if (point.every((share) => share >= 0 && share <= 1)) onAdd(side, point);
    });

    const onWheel = (wheel) => {
      wheel.preventDefault();
      if (this.view) zoomAt(wheel, Math.exp(wheel.deltaY / 400));
    };
    this.stage.addEventListener("wheel", onWheel, { passive: false });
  }
}

function outlines(view, side, selected) {
  const drawn = view.objects.map(({ key, class: maskClass, direction, paths, look }) => {
    const shown = direction === "altered" || (direction === "removed") === (side === "before");
    const names = [`class-${maskClass}`, shown ? "shown" : "site", sameKey(key, selected) && "selected"];
    const name = names.filter(Boolean).join(" ");
    const path = make("path", { d: paths[side], class: name, "data-key": JSON.stringify(key) });
    if (look) path.style.setProperty("--colour", look.colour);
    return path;
  });
  return [make("path", { d: view.unseen?.[side] ?? "", class: "class-3 unseen" }), ...drawn];
}
