// The page of SQL: the views and their columns, a query's rows, its chart and its file.
import { ask, latestOnly, order, reporting } from "./server.js";
import { addressOf, byId, go, linesOf, note, offer, pager, tableOf } from "./widgets.js";

const FIRST = "SELECT corpus, subject, verdict, sentence FROM findings";
const CHANNELS = ["x", "y", "color", "mark"];
const ENDINGS = { "exact-csv": "csv", latex: "tex", markdown: "md" };
const [form, chartForm] = [byId("sql-form"), byId("chart-form")];
const [answer, describe] = [latestOnly(), latestOnly()];
let state, turn, views = [];

export function showSql(given, isForced) {
  if (isForced || given.query !== state?.query || !turn) {
    turn = `${Math.random()}`;
    form.query.value = given.query ?? FIRST;
  }
  state = { query: FIRST, ...given };
  ask("views").then((listed) => { views = listed; listViews(); });
  describe(showColumns);
  answer(async (signal) => {
    await reporting(byId("sql-fault"), () => showRows(signal));
    await reporting(byId("chart-fault"), () => showChart(signal));
  });
}

function listViews() {
  const sought = byId("view-search").value.toLowerCase();
  const fitting = views.filter(({ name, summary }) => `${name} ${summary}`.toLowerCase().includes(sought));
  const link = ({ name, summary }) => element("a", { href: addressOf("sql", { query: `FROM ${name}`, view: name }), title: summary }, name);
  const focused = document.activeElement.closest("#views a")?.textContent;
  byId("views").replaceChildren(...[...Map.groupBy(fitting, (view) => view.area)].sort()
    .flatMap(([area, listed]) => [element("h3", {}, area), ...listed.map(link)]));
  [...byId("views").children].find((item) => item.textContent === focused)?.focus();
}

async function showColumns(signal) {
  const holder = byId("columns");
  const described = state.view && await ask("describe", { name: state.view }, signal).catch(() => null);
  signal.throwIfAborted();
  holder.hidden = !described;
  if (described) holder.replaceChildren(element("summary", {}, element("b", {}, `The columns of ${state.view}. `), described.summary), tableOf(described.table));
}

async function showRows(signal) {
  const [holder, page] = [byId("result"), Math.max(0, parseInt(state.page) || 0)];
  holder.toggleAttribute("data-stale", true);
  chartForm.hidden = true;
  const { table, count, hasMore, pageSize, notes, lines } = await ask("sql", { query: state.query, page, turn }, signal);
  const pressed = holder.contains(document.activeElement) && document.activeElement.textContent;
  holder.replaceChildren(
    ...notes.map(note),
    pager(page, pageSize, count, (next) => go("sql", { ...state, page: next })),
    hasMore ? note("The query has more rows than these, which a download gives.") : "",
    tableOf(table),
    linesOf(lines),
  );
  [...holder.querySelectorAll("button")].find((item) => item.textContent === pressed)?.focus();
  holder.removeAttribute("data-stale");
  [holder.hidden, chartForm.hidden] = [false, !count];
  const numbers = table.columns.filter((_, column) => table.numeric[column] && table.rows.some((row) => row[column] !== null));
  offer(chartForm.x, table.columns, state.x);
  offer(chartForm.y, table.columns, state.y ?? numbers.at(-1));
  offer(chartForm.color, ["", ...table.columns], state.color ?? "");
  chartForm.mark.value = state.mark ?? "";
}

async function showChart(signal) {
  const holder = byId("chart");
  holder.replaceChildren();
  if (!state.x || chartForm.hidden) return;
  holder.append(note("Drawing…"));
  const chart = Object.fromEntries(CHANNELS.filter((name) => state[name]).map((name) => [name, state[name]]));
  const { svg, lines } = await ask("chart", { query: state.query, chart }, signal).finally(() => signal.aborted || holder.replaceChildren());
  const src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  holder.append(element("img", { src, alt: `${state.y} against ${state.x}` }), element("p", {}, element("a", { href: src, download: "chart.svg" }, "Save as SVG")), linesOf(lines));
}

function run(event) {
  event.preventDefault();
  go("sql", { query: form.query.value, view: state.view }, { isForced: true });
}

form.onsubmit = run;
form.onkeydown = (event) => { if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(event); };
chartForm.onsubmit = (event) => {
  event.preventDefault();
  go("sql", { ...state, ...Object.fromEntries(CHANNELS.map((name) => [name, chartForm[name].value])) });
};
byId("view-search").oninput = listViews;
byId("download").onclick = () => reporting(byId("sql-fault"), async () => {
  const format = byId("format").value;
  const href = URL.createObjectURL(await (await order("download", { query: form.query.value, format })).blob());
  element("a", { href, download: `rows.${ENDINGS[format] ?? format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
