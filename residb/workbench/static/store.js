// The page of the store: the report as it is now, the corpora's prompts, and the runs.
import { ask, latestOnly, server } from "./server.js";
import { addressed, button, byId, go, linesOf, note, offer, pager, tableOf } from "./widgets.js";

const PAGE_SIZE = 10;
const LEADING = "SELECT verdict, sentence FROM findings WHERE rank = 1";
const [frame, load, list] = [byId("report"), latestOnly(), latestOnly()];
let state, reported;

function openPrompt(fields) {
  go("prompt", fields);
  scrollTo(0, 0);
}

/** Show a stored sequence on the page of a prompt, up to a position if it has one. */
export async function openExample({ corpus, sequence, position }) {
  const fields = await ask("passage", { corpus, sequence: Number(sequence), position: position === undefined ? null : Number(position) });
  const [page, { pick }] = addressed();
  const kept = page === "prompt" && pick ? { pick, signals: pick } : {};
  openPrompt({ ...fields, ...kept });
}

export function showStore(given) {
  state = given;
  const tab = ["prompts", "runs"].includes(state.tab) ? state.tab : "";
  for (const link of document.querySelectorAll("[data-tab]")) {
    link.setAttribute("aria-current", link.dataset.tab === tab);
    byId(`tab-${link.dataset.tab || "report"}`).hidden = link.dataset.tab !== tab;
  }
  byId("store-path").textContent = server.about.store;
  if (tab) list(tab === "runs" ? showRuns : showPrompts);
  else if (reported !== (reported = server.about.stamp)) load(showReport);
}

server.addEventListener("about", () => addressed()[0] === "store" && state && showStore(state));

async function showReport(signal) {
  const status = byId("report-state");
  [status.hidden, status.textContent] = [false, "Drawing the charts of the store as it is now…"];
  try {
    if (frame.hidden) {
      const { table } = await ask("sql", { query: LEADING, turn: reported }, signal);
      byId("first-findings").replaceChildren(...table.rows.map(([verdict, sentence]) => element("p", { class: "verdict", "data-verdict": verdict }, sentence)));
    }
    byId("report-lines").replaceChildren(linesOf((await ask("report_lines", {}, signal))));
  } catch (error) {
    if (signal.aborted) throw error;
    [status.textContent, frame.hidden] = [`${error.message} A test on a task, on the first page, also adds findings.`, true];
    return;
  }
  frame.hidden = false;
  byId("first-findings").replaceChildren();
  frame.contentWindow.location.replace(`report?${new URLSearchParams({ stamp: reported })}${state.place ?? ""}`);
}

frame.onload = () => {
  const inside = frame.contentDocument;
  if (!inside?.querySelector("header")) return;
  byId("report-state").hidden = true;
  const offerOpening = () => {
    for (const window of inside.querySelectorAll(".window[data-sequence]:not([role])")) {
      filled(window, { role: "link", tabindex: 0, title: "Open this text on the first page", style: "cursor: pointer" }, []);
      window.onclick = () => openExample(window.dataset);
      window.onkeydown = ({ key }) => key === "Enter" && window.click();
    }
  };
  new MutationObserver(offerOpening).observe(inside.body, { childList: true, subtree: true });
  offerOpening();
  for (const type of ["click", "change"]) inside.addEventListener(type, () => setTimeout(keepPlace));
};

/** Put the report's own address into ours, so that a bookmark leads to the same chart or feature. */
function keepPlace() {
  if (addressed()[0] === "store") go("store", { place: frame.contentWindow.location.hash }, { replaces: true });
}

async function showRuns(signal) {
  const { table, lines } = await ask("runs", {}, signal);
  byId("tab-runs").replaceChildren(table.rows.length ? tableOf(table) : note("The store has no runs yet."), linesOf(lines));
}

async function showPrompts(signal) {
  const { corpora } = server.about;
  offer(byId("corpus"), corpora.map(({ name }) => name), state.corpus);
  const [corpus, page] = [corpora.find(({ name }) => name === byId("corpus").value), Math.max(0, parseInt(state.page) || 0)];
  if (!corpus) return byId("listed-prompts").replaceChildren(note("The store has no corpus. residb ingest adds one."));
  const rows = await ask("prompts", { corpus: corpus.name, page }, signal);
  const item = (row) => {
    const opening = button(row.prompt, () => (corpus.isTask ? openPrompt(row) : openExample(row)), { title: "Open it on the first page" });
    opening.append(row.answer ? element("mark", {}, row.answer) : "…");
    return element("li", {}, opening);
  };
  byId("listed-prompts").replaceChildren(...rows.map(item));
  byId("prompt-pages").replaceChildren(pager(page, PAGE_SIZE, corpus.size, (next) => go("store", { ...state, corpus: corpus.name, page: next })));
}

byId("corpus").onchange = ({ target }) => go("store", { tab: "prompts", corpus: target.value });
