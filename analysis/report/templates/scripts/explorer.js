// The explorer's state: a collection, a view of it, a search and a pick. The address keeps them.
const { pieces, collections } = JSON.parse(document.getElementById("explorer-data").textContent);
const ui = new Proxy({}, { get: (_, name) => document.getElementById(`explorer-${name}`) });
const table = new Table(ui.table, ui.previous, ui.next, ui.status, pick, () => { kept = shown; });
const scatter = new Scatter(ui.plot, pick, select);
let collection, rows, picked, shown;
let kept; // the entry that was shown unpicked when the table was sorted, and that stays shown

/** Text as a search sees it: without case, the colon of a name, the bar between tokens, or kinds of quotes and spaces. */
const plain = (text) => text.normalize("NFKC").toLowerCase().replace(/^([a-z]{3,}):\s*(?=\w)/, "$1 ")
  .replace(/[‘’ʼ]/g, "'").replace(/[“”]/g, '"').replace(/[·\s]+/g, " ").replace(/(?<=.)\|(?=.)/, "");

function offer(menu, choices, wanted) {
  menu.replaceChildren(...choices.map(([title, value]) => element("option", { value }, title)));
  if (choices.some(([, value]) => `${value}` === `${wanted}`)) menu.value = wanted;
  menu.parentNode.hidden = choices.length < 2;
}

const fits = (name) => plain(name).includes(plain(ui.search.value).trim()) || name.includes(ui.search.value);
const found = () => rows.filter((row) => (ui.search.value ? fits(row.name) : true));

/** 2 if a name is just what was typed, with every space, and 1 if it is so but for case and spaces. */
function exactness({ name }) {
  const typed = ui.search.value.replaceAll(" ", "·");
  if (!typed) return 0;
  if (name === typed || name.replace(/(?<=.)\|(?=.)/, "") === typed) return 2;
  return Number(plain(name).trim() === plain(typed).trim());
}

/** The entries of other kinds that the search finds, the exact ones first. */
function foundElsewhere() {
  return collections.filter((item) => item !== collection)
    .flatMap((item) => item.entries.filter(({ name }) => fits(name)).map(({ name }) => ({ kind: item.key, title: item.title, name })))
    .toSorted((a, b) => exactness(b) - exactness(a));
}

function go(wanted) {
  restore(wanted);
  history.pushState(null, "", addressOf(state()));
}

const openElsewhere = ({ kind, name }) => go({ kind, pick: name });

function complain(text, others = [], heading = "Not found") {
  table.mark(-1);
  scatter.mark(-1);
  const offered = others.slice(0, Table.PAGE).map((item) =>
    element("li", {}, element("button", { onclick: () => openElsewhere(item) }, item.name), ` (${item.title})`));
  ui.detail.replaceChildren(
    element("h3", { tabindex: -1 }, offered.length ? "Found among other kinds" : heading),
    offered.length ? element("ul", {}, ...offered) : element("p", { class: "warning" }, text),
  );
}

function openCollection(view) {
  collection = collections.find((item) => item.key === ui.kind.value);
  table.order = kept = null;
  scatter.select(null);
  offer(ui.view, collection.views.map((item) => [item, item]), view ?? collection.start);
  ui.about.textContent = `${collection.about}. ${collection.note}`;
  ui.terms.replaceChildren(...Object.entries(collection.terms).map(([term, meaning]) =>
    element("div", {}, element("dt", {}, term), " ", element("dd", {}, meaning))));
  ui.x.value = ui.y.value = "";
  openView();
}

function openView() {
  rows = collection.entries.flatMap(({ name, views }, index) =>
    (views[ui.view.value] ? [{ index, name, ...views[ui.view.value] }] : []));
  const columns = collection.columns.map((title, place) => [title, place])
    .filter(([, place]) => rows.some((row) => row.cells[place] !== null));
  offer(ui.x, columns, ui.x.value || 0);
  offer(ui.y, columns, ui.y.value || 1);
  table.setColumns(columns);
  showPlot();
}

function showPlot() {
  scatter.setAxes(rows, ui.x.value, ui.y.value, collection.columns);
  showFound();
}

function showFound() {
  const matches = found();
  scatter.show(matches);
  table.show(matches.filter((row) => scatter.selects(row)), rows.length, exactness);
  ui.clear.hidden = !scatter.selected;
  showPanel();
}

function select(box) {
  kept = null;
  scatter.select(box);
  showFound();
}

/** Show the entry that was picked, or else the table's first. */
function showPanel() {
  shown = picked ? collection.entries.findIndex((entry) => entry.name === picked) : kept ?? table.rows[0]?.index;
  if (shown < 0) return complain(`This report has no “${picked}” among its ${collection.title.toLowerCase()}.`);
  if (!found().length) return complain(`No name here holds “${ui.search.value}”.`, foundElsewhere());
  if (!table.rows.length) return complain("Clear the selection, or drag over some dots.", [], "No dot is selected");
  table.mark(shown, Boolean(picked));
  scatter.mark(shown);
  const actions = { onPick: pick, onBack: () => table.focus(), onCopy: copyLink };
  ui.detail.replaceChildren(...panel(collection, collection.entries[shown], ui.view.value, pieces, actions));
}

const state = () => ({ kind: ui.kind.value, view: ui.view.value, search: ui.search.value, pick: picked });

/** Put the state into the address. Leaving a pick adds a step, so that Back returns to it. */
function remember(isSearch) {
  const earlier = addressed()?.pick;
  if (earlier && earlier !== picked) history.pushState({ isSearch }, "", addressOf(state()));
  else history.replaceState(history.state, "", addressOf(state()));
}

async function copyLink(status) {
  const address = addressOf({ ...state(), search: "", pick: collection.entries[shown].name });
  // The folders of a file are the sender's own, and mean nothing to whoever gets the link.
  const isFile = location.protocol === "file:";
  const link = isFile ? location.pathname.split("/").pop() + new URL(address).hash : address;
  if (await copy(link)) announce(status, isFile ? "Copied. Paste it into the search of any copy of this report." : "Copied.");
  else status.textContent = link;
}

function revealPanel() {
  const heading = ui.detail.querySelector("h3");
  heading.focus({ preventScroll: true });
  const { top } = heading.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) heading.scrollIntoView();
}

function pick(index) {
  const isNew = picked !== (picked = collection.entries[index].name);
  table.turnToRow(index);
  showPanel();
  // A search that led from one pick to this one is no step of its own.
  history[isNew && !history.state?.isSearch ? "pushState" : "replaceState"](null, "", addressOf(state()));
  revealPanel();
}

/** Show what an address names. It keeps the order and the selection if the kind stays. */
function restore({ kind, view, search = "", pick: name }) {
  const alike = (item) => collections.filter((other) => other.title === item.title).length > 1;
  offer(ui.kind, collections.map((item) => [alike(item) ? `${item.title} (${item.about})` : item.title, item.key]), kind);
  [picked, ui.search.value] = [name, search];
  if (collection?.key === ui.kind.value) {
    ui.view.value = collection.views.includes(view) ? view : collection.start ?? collection.views[0];
    openView();
  } else openCollection(view);
  if (kind && kind !== ui.kind.value) complain(`This report has nothing of the kind “${kind}”.`);
  else if (view && view !== ui.view.value) complain(`This report has nothing that was read at “${view}”.`);
  if (name) table.turnToRow(shown);
  if (name) revealPanel();
  else if (kind) document.getElementById("explorer").scrollIntoView();
}

ui.kind.onchange = () => { [picked, ui.search.value] = [undefined, ""]; openCollection(); remember(); };
ui.view.onchange = () => { openView(); remember(); };
ui.search.oninput = () => {
  const pasted = stateIn(ui.search.value.trim().replace(/^[^#]*/, ""));
  if (pasted) return go(pasted);
  picked = undefined;
  select(null);
};
ui.search.onchange = () => remember(true);
ui.search.onkeydown = ({ key }) => {
  const [first, second] = table.rows;
  if (key !== "Enter") return;
  if (first && (!second || exactness(first))) return pick(first.index);
  const [other] = foundElsewhere();
  if (other && exactness(other)) openElsewhere(other);
};
ui.x.onchange = ui.y.onchange = showPlot;
ui.clear.onclick = () => { select(null); ui.y.focus(); };

restore(addressed() ?? {});
addEventListener("popstate", () => addressed() && restore(addressed()));
let plotWidth = ui.plot.clientWidth;
addEventListener("resize", () => plotWidth !== (plotWidth = ui.plot.clientWidth) && showPlot());
