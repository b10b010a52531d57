// The explorer's dots. A click picks one, and a drag selects a rectangle of them.
class Scatter {
  static MARGIN = { left: 52, right: 14, top: 24, bottom: 38 };
  static LEAST_DRAG = 5;

  constructor(svg, onPick, onSelect) {
    Object.assign(this, { svg, onPick, onSelect, box: null, selected: null });
    svg.onpointerdown = (down) => this.follow(down);
    // A pick scrolls the page. Before the click, that would put something else under the finger.
    svg.onclick = () => this.tapped && this.onPick(Number(this.tapped));
  }

  /** The axes span `all` rows, whatever is searched for. A selection outlasts them, but its box does not. */
  setAxes(all, x, y, titles) {
    const { left, right, top, bottom } = Scatter.MARGIN;
    const { width, height } = this.svg.getBoundingClientRect();
    const across = axis(all.map((row) => row.cells[x]), left + 6, width - right);
    const up = axis(all.map((row) => row.cells[y]), height - bottom - 6, top);
    this.place = (row) => (row.cells[x] === null || row.cells[y] === null ? null : [across(row.cells[x]), up(row.cells[y])]);
    const title = (scale, column) => `${titles[column]}${scale.isLog ? " (log scale)" : ""}`;
    this.all = all;
    this.axes = [
      shape("text", { x: (left + width) / 2, y: height - 4, "text-anchor": "middle" }, title(across, x)),
      shape("text", { x: 0, y: 11 }, title(up, y)),
      ...across.ticks.flatMap((tick) => [
        shape("line", { x1: across(tick), x2: across(tick), y1: top, y2: height - bottom }),
        shape("text", { x: across(tick), y: height - bottom + 14, "text-anchor": "middle" }, number(tick)),
      ]),
      ...up.ticks.flatMap((tick) => [
        shape("line", { y1: up(tick), y2: up(tick), x1: left, x2: width - right }),
        shape("text", { x: left - 4, y: up(tick) + 4, "text-anchor": "end" }, number(tick)),
      ]),
    ];
    this.tooltip = (row) => `${row.name}: ${number(row.cells[x])}, ${number(row.cells[y])}`;
    this.box = null;
  }

  show(rows) {
    const dots = rows.filter(this.place).map((row) => {
      const [cx, cy] = this.place(row);
      const attributes = { cx, cy, r: 4, class: row.weak && "weak", "data-left-out": !this.selects(row), "data-index": row.index };
      return shape("circle", attributes, shape("title", {}, this.tooltip(row)));
    });
    this.frame = shape("rect");
    this.svg.replaceChildren(...this.axes, ...dots, this.frame);
    this.setBox(this.box);
    this.mark(this.picked);
  }

  mark(index) {
    this.picked = index;
    this.svg.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const dot = this.svg.querySelector(`[data-index="${index}"]`);
    dot?.setAttribute("aria-current", true);
    if (dot) this.frame.before(dot); // on top of the others
  }

  setBox(box) {
    this.box = box;
    filled(this.frame, box ?? { width: 0, height: 0 }, []);
  }

  selects(row) {
    return this.selected?.has(row.index) ?? true;
  }

  /** Select the dots in a box, or with none, let go of the selection. */
  select(box) {
    const isInside = ([x, y]) => x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height;
    this.selected = box && new Set(this.all.filter((row) => isInside(this.place(row) ?? [])).map((row) => row.index));
    this.box = box;
  }

  follow(down) {
    const { left, top } = this.svg.getBoundingClientRect();
    const before = this.box;
    let dragged = false;
    this.tapped = null;
    this.svg.setPointerCapture(down.pointerId);
    this.svg.onpointermove = ({ clientX, clientY }) => {
      const [width, height] = [Math.abs(clientX - down.clientX), Math.abs(clientY - down.clientY)];
      dragged ||= Math.max(width, height) > Scatter.LEAST_DRAG;
      const [x, y] = [Math.min(clientX, down.clientX) - left, Math.min(clientY, down.clientY) - top];
      if (dragged) this.setBox({ x, y, width, height });
    };
    this.svg.onpointerup = this.svg.onpointercancel = (end) => {
      this.svg.onpointermove = this.svg.onpointerup = this.svg.onpointercancel = null;
      if (end.type === "pointercancel") this.setBox(before); // the finger scrolls the page
      else if (dragged) this.onSelect(this.box);
      else this.tapped = down.target.dataset.index;
    };
  }
}
