// The explorer's table, which sorts and pages. A row is { index, name, cells, weak }.
class Table {
  static PAGE = 20;

  constructor(table, previous, next, status, onPick, onSort) {
    Object.assign(this, { table, previous, next, status, onPick, onSort });
    previous.onclick = () => this.turnTo(this.page - 1);
    next.onclick = () => this.turnTo(this.page + 1);
  }

  /** `columns` pairs each title with its place among a row's cells. The order lasts while its column does. */
  setColumns(columns) {
    this.columns = columns;
    if (this.order?.place !== null && !columns.some(([, place]) => place === this.order?.place)) this.order = null;
    this.headings = new Map([["Name", null], ...columns].map(([title, place]) =>
      [place, element("th", {}, element("button", { onclick: () => this.sortBy(place) }, title))]));
    this.table.tHead.replaceChildren(element("tr", {}, ...this.headings.values()));
  }

  sortBy(place) {
    this.order = { place, sign: this.order?.place === place ? -this.order.sign : -1 };
    this.onSort();
    this.show(this.rows, this.total, this.exactness);
  }

  compare(a, b) {
    if (!this.order) return 0;
    const { place, sign } = this.order;
    if (place === null) return sign * a.name.localeCompare(b.name, "en", { numeric: true });
    return (a.cells[place] === null) - (b.cells[place] === null) || sign * (a.cells[place] - b.cells[place]);
  }

  /** The rows whose name is what was typed come first, in any order. */
  show(rows, total, exactness) {
    Object.assign(this, { total, exactness, rows: rows.toSorted((a, b) => exactness(b) - exactness(a) || this.compare(a, b)) });
    for (const [place, heading] of this.headings) {
      heading.ariaSort = this.order?.place !== place ? null : this.order.sign > 0 ? "ascending" : "descending";
    }
    this.turnTo(0);
  }

  turnTo(page) {
    const pages = Math.max(1, Math.ceil(this.rows.length / Table.PAGE));
    this.page = Math.min(Math.max(page, 0), pages - 1);
    this.previous.hidden = this.next.hidden = pages === 1;
    this.status.textContent =
      `${number(this.rows.length)} of ${number(this.total)}${pages > 1 ? `, page ${this.page + 1} of ${pages}` : ""}`;
    const shown = this.rows.slice(this.page * Table.PAGE, (this.page + 1) * Table.PAGE);
    this.table.tBodies[0].replaceChildren(...shown.map((row) => this.line(row)));
    this.mark(this.picked, this.isPinned);
  }

  line(row) {
    return element(
      "tr", { class: row.weak && "weak", "data-index": row.index },
      element("td", {}, element("button", { onclick: () => this.onPick(row.index) }, row.name)),
      ...this.columns.map(([, place]) => element("td", {}, number(row.cells[place]))),
    );
  }

  /** Turn to the page that has this entry, if the table has it. */
  turnToRow(index) {
    const place = this.rows.findIndex((row) => row.index === index);
    if (place >= 0) this.turnTo(Math.floor(place / Table.PAGE));
  }

  /** Highlight a row. One that is pinned stays in sight, below any page that lacks it. */
  mark(index, isPinned = false) {
    Object.assign(this, { picked: index, isPinned });
    const isOnPage = this.table.tBodies[0].querySelector(`[data-index="${index}"]`);
    const pinned = isPinned && !isOnPage ? this.rows.filter((row) => row.index === index) : [];
    this.table.createTFoot().replaceChildren(...pinned.map((row) => this.line(row)));
    for (const row of this.table.querySelectorAll("[data-index]")) row.setAttribute("aria-current", row.dataset.index === `${index}`);
  }

  focus() {
    (this.table.querySelector("[aria-current=true] button") ?? this.table.querySelector("button")).focus();
  }
}
