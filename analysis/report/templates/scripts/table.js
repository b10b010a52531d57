// The explorer's table, which sorts and pages. A row is { index, name, cells, weak }.
class Table {
  static PAGE = 20;

  constructor(table, previous, next, status, onPick) {
    Object.assign(this, { table, previous, next, status, onPick });
    previous.onclick = () => this.turnTo(this.page - 1);
    next.onclick = () => this.turnTo(this.page + 1);
  }

  /** `columns` pairs each title with its place among a row's cells. */
  setColumns(columns) {
    Object.assign(this, { columns, order: null });
    const headings = [["Name", null], ...columns].map(([title, place]) => {
      const heading = element("th", {}, element("button", { onclick: () => this.sortBy(heading, place) }, title));
      return heading;
    });
    this.table.tHead.replaceChildren(element("tr", {}, ...headings));
  }

  sortBy(heading, place) {
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    this.order = place === null
      ? (a, b) => sign * a.name.localeCompare(b.name, "en", { numeric: true })
      : (a, b) => (a.cells[place] === null) - (b.cells[place] === null) || sign * (a.cells[place] - b.cells[place]);
    this.show(this.rows, this.total);
  }

  show(rows, total) {
    Object.assign(this, { rows: this.order ? rows.toSorted(this.order) : rows, total });
    this.turnTo(0);
  }

  turnTo(page) {
    const pages = Math.max(1, Math.ceil(this.rows.length / Table.PAGE));
    this.page = Math.min(Math.max(page, 0), pages - 1);
    this.previous.hidden = this.next.hidden = pages === 1;
    this.status.textContent =
      `${number(this.rows.length)} of ${number(this.total)}${pages > 1 ? `, page ${this.page + 1} of ${pages}` : ""}`;
    const shown = this.rows.slice(this.page * Table.PAGE, (this.page + 1) * Table.PAGE);
    this.table.tBodies[0].replaceChildren(...shown.map((row) => element(
      "tr", { class: row.weak && "weak", "data-index": row.index },
      element("td", {}, element("button", { onclick: () => this.onPick(row.index) }, row.name)),
      ...this.columns.map(([, place]) => element("td", {}, number(row.cells[place]))),
    )));
    this.mark(this.picked);
  }

  mark(index) {
    this.picked = index;
    for (const row of this.table.tBodies[0].rows) row.setAttribute("aria-current", row.dataset.index === `${index}`);
  }

  focus() {
    (this.table.querySelector("[aria-current=true] button") ?? this.table.querySelector("button")).focus();
  }
}
