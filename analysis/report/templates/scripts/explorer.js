// The explorer's state: a collection, a view of it, a search and a pick. The address keeps them.
const { pieces, collections } = JSON.parse(document.getElementById("explorer-data").textContent);
const ui = new Proxy({}, { get: (_, name) => document.getElementById(`explorer-${name}`) });
const table = new Table(ui.table, ui.previous, ui.next, ui.status, pick);
const scatter = new Scatter(ui.plot, pick, select);
let collection, rows, picked;

/** Text as a search sees it: without case, the bar between tokens, or kinds of quotes and spaces. */
const plain = (text) => text.normalize("NFKC").toLowerCase()
  .replace(/[‘’ʼ]/g, "'").replace(/[“”]/g, '"').replace(/[·\s]+/g, " ").replace(/(?<=.)\|(?=.)/, "");

function offer(menu, choices, wanted) {
  menu.replaceChildren(...choices.map(([title, value]) => element("option", { value }, title)));
  if (choices.some(([, value]) => `${value}` === `${wanted}`)) menu.value = wanted;
  menu.parentNode.hidden = choices.length < 2;
}

function found() {
  const wanted = plain(ui.search.value).trim();
  return rows.filter((row) => row.searched.includes(wanted) || row.name.includes(ui.search.value));
}

const isExact = (row) => row.searched.trim() === plain(ui.search.value).trim();

function complain(text) {
  table.mark(-1);
  scatter.mark(-1);
  ui.detail.replaceChildren(element("h3", { tabindex: -1 }, "Not found"), element("p", { class: "warning" }, text));
}

function openCollection(view) {
  collection = collections.find((own) => own.key === ui.kind.value);
  table.order = null;
  scatter.select(null);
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
}

function showPlot() {
  scatter.setAxes(rows, ui.x.value, ui.y.value, collection.columns);
  showFound();
}

function showFound() {
  const matches = found();
  scatter.show(matches);
  table.show(matches.filter((row) => scatter.selects(row)), rows.length, isExact);
  ui.clear.hidden = !scatter.selected;
  showPanel();
}

function select(box) {
  scatter.select(box);
  showFound();
}

/** The entry that was picked, or else the table's first. */
function shownIndex() {
  return picked ? collection.entries.findIndex((entry) => entry.name === picked) : (table.rows[0] ?? rows[0]).index;
}

function showPanel() {
  const index = shownIndex();
  if (index < 0) return complain(`This report has no “${picked}” among its ${collection.title.toLowerCase()}.`);
  if (!found().length) return complain(`No name here holds “${ui.search.value}”.`);
  table.mark(index);
  scatter.mark(index);
  const actions = { onPick: pick, onBack: () => table.focus(), onCopy: copyLink };
  ui.detail.replaceChildren(...panel(collection, collection.entries[index], ui.view.value, pieces, actions));
}

const state = () => ({ kind: ui.kind.value, view: ui.view.value, search: ui.search.value, pick: picked });
const remember = () => history.replaceState(null, "", addressOf(state()));

async function copyLink(status) {
  const link = addressOf({ ...state(), search: "", pick: collection.entries[shownIndex()].name });
  status.textContent = (await copy(link)) ? "Copied." : link;
}

function revealPanel() {
  const heading = ui.detail.querySelector("h3");
  heading.focus({ preventScroll: true });
  const { top } = heading.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) heading.scrollIntoView();
}

function pick(index) {
  const isNew = picked !== (picked = collection.entries[index].name);
  showPanel();
  history[isNew ? "pushState" : "replaceState"](null, "", addressOf(state()));
  revealPanel();
}

/** Show what an address names. It keeps the order and the selection if the kind stays. */
function restore({ kind, view, search = "", pick: name }) {
  const alike = (own) => collections.filter((other) => other.title === own.title).length > 1;
  offer(ui.kind, collections.map((own) => [alike(own) ? `${own.title} (${own.about})` : own.title, own.key]), kind);
  [picked, ui.search.value] = [name, search];
  if (collection?.key === ui.kind.value) {
    ui.view.value = collection.views.includes(view) ? view : collection.views[0];
    openView();
  } else openCollection(view);
  if (kind && kind !== ui.kind.value) complain(`This report has nothing of the kind “${kind}”.`);
  else if (view && view !== ui.view.value) complain(`This report has nothing that was read at “${view}”.`);
  if (name) revealPanel();
  else if (kind) document.getElementById("explorer").scrollIntoView();
}

ui.kind.onchange = () => { [picked, ui.search.value] = [undefined, ""]; openCollection(); remember(); };
ui.view.onchange = () => { openView(); remember(); };
ui.search.oninput = () => { picked = undefined; showFound(); };
ui.search.onchange = remember;
ui.search.onkeydown = ({ key }) => {
  const [first, second] = table.rows;
  if (key === "Enter" && first && (!second || isExact(first))) pick(first.index);
};
ui.x.onchange = ui.y.onchange = showPlot;
ui.clear.onclick = () => { select(null); ui.y.focus(); };

restore(addressed() ?? {});
addEventListener("popstate", () => addressed() && restore(addressed()));
let plotWidth = ui.plot.clientWidth;
addEventListener("resize", () => plotWidth !== (plotWidth = ui.plot.clientWidth) && showPlot());
