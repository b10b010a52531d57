// The explorer's state: a collection, a view of it, a search and a pick. The address keeps them.
const { pieces, collections } = JSON.parse(document.getElementById("explorer-data").textContent);
const ui = new Proxy({}, { get: (_, name) => document.getElementById(`explorer-${name}`) });
const table = new Table(ui.table, ui.previous, ui.next, ui.status, pick);
const scatter = new Scatter(ui.plot, pick, showTable);
let collection, rows, picked;

/** Text as a search sees it: without case, the bar between tokens, or kinds of quotes and spaces. */
const plain = (text) => text.normalize("NFKC").toLowerCase()
  .replace(/[‘’ʼ]/g, "'").replace(/[“”]/g, '"').replace(/[·\s]+/g, " ").replace(/(?<=.)\|(?=.)/, "");

function offer(select, choices, wanted) {
  select.replaceChildren(...choices.map(([title, value]) => element("option", { value }, title)));
  if (choices.some(([, value]) => `${value}` === `${wanted}`)) select.value = wanted;
  select.parentNode.hidden = choices.length < 2;
}

function found() {
  const wanted = plain(ui.search.value).trim();
  return rows.filter((row) => row.searched.includes(wanted) || row.name.includes(ui.search.value));
}

function openCollection(view, name) {
  collection = collections[ui.kind.value];
  picked = collection.entries.findIndex((entry) => entry.name === name);
  offer(ui.view, collection.views.map((own) => [own, own]), view);
  ui.about.textContent = `${collection.about}. ${collection.note}`;
  ui.terms.replaceChildren(...Object.entries(collection.terms).map(([term, meaning]) =>
    element("div", {}, element("dt", {}, term), " ", element("dd", {}, meaning))));
  ui.x.value = ui.y.value = "";
  openView();
}

function openView() {
  rows = collection.entries.flatMap(({ name, views }, index) =>
    (views[ui.view.value] ? [{ index, name, searched: plain(name), ...views[ui.view.value] }] : []));
  const columns = collection.columns.map((title, place) => [title, place])
    .filter(([, place]) => rows.some((row) => row.cells[place] !== null));
  offer(ui.x, columns, ui.x.value || 0);
  offer(ui.y, columns, ui.y.value || 1);
  table.setColumns(columns);
  showPlot();
  showPanel();
}

function showPlot() {
  scatter.setAxes(rows, ui.x.value, ui.y.value);
  showFound();
}

function showFound() {
  scatter.show(found());
  showTable();
}

function showTable() {
  table.show(found().filter((row) => scatter.selects(row)), rows.length);
  ui.clear.hidden = !scatter.box;
}

function showPanel() {
  const index = picked < 0 ? rows[0].index : picked;
  table.mark(index);
  scatter.mark(index);
  ui.detail.replaceChildren(...panel(collection, collection.entries[index], ui.view.value, pieces, pick, () => table.focus()));
}

function remember() {
  const state = { kind: ui.kind.value, view: ui.view.value, search: ui.search.value, pick: collection.entries[picked]?.name ?? "" };
  history.replaceState(null, "", `?${new URLSearchParams(state)}${location.hash}`);
}

function pick(index) {
  picked = index;
  showPanel();
  remember();
  const heading = ui.detail.querySelector("h3");
  heading.focus({ preventScroll: true });
  const { top } = heading.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) heading.scrollIntoView();
}

ui.kind.onchange = () => { ui.search.value = ""; openCollection(); remember(); };
ui.view.onchange = () => { openView(); remember(); };
ui.search.oninput = showFound;
ui.search.onchange = remember;
ui.x.onchange = ui.y.onchange = showPlot;
ui.clear.onclick = () => { scatter.setBox(null); showTable(); ui.y.focus(); };

const saved = new URLSearchParams(location.search);
const alike = (own) => collections.filter((other) => other.title === own.title).length > 1;
offer(ui.kind, collections.map((own, index) => [alike(own) ? `${own.title} (${own.about})` : own.title, index]), saved.get("kind"));
ui.search.value = saved.get("search") ?? "";
openCollection(saved.get("view"), saved.get("pick"));
let plotWidth = ui.plot.clientWidth;
addEventListener("resize", () => plotWidth !== (plotWidth = ui.plot.clientWidth) && showPlot());
