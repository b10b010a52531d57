// What the pages share: the address, tables, a panel's command, and moving by arrow keys.

export const byId = (id) => document.getElementById(id);

/** The page and its state, from an address that ends as #prompt?answer=... does. */
export function addressed() {
  const [page, ...rest] = location.hash.slice(1).split("?");
  return [page || "prompt", Object.fromEntries(new URLSearchParams(rest.join("?")))];
}

export function addressOf(page, state = {}) {
  const given = new URLSearchParams(Object.entries(state).filter(([, value]) => value || value === 0));
  return `#${page}${given.size ? `?${given}` : ""}`;
}

/** Show a state of a page. Unless it `replaces` the present one, Back returns to that. */
export function go(page, state, { replaces = false, isForced = false } = {}) {
  const address = addressOf(page, state);
  history[replaces || address === location.hash ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new CustomEvent("went", { detail: { isForced } }));
}

export const button = (text, onclick, attributes = {}) => element("button", { type: "button", onclick, ...attributes }, text);
export const note = (text) => element("p", { class: "note" }, text);

export function tableOf({ columns, numeric, rows }) {
  const kind = (text, column) => (text === null ? "null" : numeric[column] ? "number" : text.length > 60 ? "long" : "");
  const head = element("tr", {}, ...columns.map((name, column) => element("th", { class: numeric[column] ? "number" : "" }, name)));
  const body = rows.map((row) => element("tr", {}, ...row.map((text, column) => element("td", { class: kind(text, column) }, text ?? "null"))));
  return element("div", { class: "scrolling", tabindex: 0 }, element("table", { class: "rows" }, head, ...body));
}

/** The command and the Python line that give a panel's numbers. */
export function linesOf({ shell, python }) {
  const line = (text, language) => {
    const copying = button(`Copy ${language}`, async () => {
      copying.textContent = (await copy(text)) ? "Copied" : "Select it";
      setTimeout(() => { copying.textContent = `Copy ${language}`; }, 1500);
    });
    return element("div", {}, element("pre", { "data-language": language }, text), copying);
  };
  return element("details", { class: "lines" }, element("summary", {}, shell), line(shell, "shell"), line(python, "Python"));
}

export function pager(page, size, count, turnTo) {
  const last = Math.min(count, (page + 1) * size);
  return element(
    "span", { class: "row" },
    button("Previous", () => turnTo(page - 1), { disabled: page === 0 }),
    button("Next", () => turnTo(page + 1), { disabled: last >= count }),
    count ? `${number(page * size + 1)} to ${number(last)} of ${number(count)}` : "No rows",
  );
}

export function offer(menu, values, wanted = menu.value) {
  menu.replaceChildren(...values.map((value) => element("option", { value }, value || "none")));
  if (values.includes(wanted)) menu.value = wanted;
}

export const CHOOSABLE = "[data-component], [data-position]";

/** Make each table or text of a picture one stop for Tab, inside which arrows move and Enter chooses. */
export function byArrows(picture) {
  for (const group of picture.querySelectorAll("table, p.tokens")) {
    const items = [...group.querySelectorAll(CHOOSABLE)];
    items.forEach((item, place) => { item.tabIndex = place ? -1 : 0; });
    group.onkeydown = (event) => {
      const [item, cell] = [event.target, event.target.closest("td, th")];
      if (!items.includes(item)) return;
      const inRow = (row) => {
        const found = row?.cells[cell.cellIndex];
        return found?.matches(CHOOSABLE) ? found : found?.querySelector(CHOOSABLE);
      };
      const moves = {
        ArrowLeft: () => items[items.indexOf(item) - 1],
        ArrowRight: () => items[items.indexOf(item) + 1],
        ArrowUp: () => cell && inRow(cell.parentNode.previousElementSibling),
        ArrowDown: () => cell && inRow(cell.parentNode.nextElementSibling),
        Enter: () => item.click(),
      };
      if (!(event.key in moves)) return;
      event.preventDefault();
      const next = moves[event.key]();
      if (next) [item.tabIndex, next.tabIndex] = [-1, 0];
      next?.focus();
    };
  }
}
