// "Test on a task": the page's edits as a job of `behaviour`, its progress, and its findings.
import { ask, beat, order, reporting, server } from "./server.js";
import { addressOf, button, byId, linesOf, note, offer } from "./widgets.js";

const MOST_BYTES = 500_000;
let edits, drawn = null;

/** Take the edits that a test would make. A task's own default would ablate to the mean. */
export function offerTest(given, { counterfactual }) {
  edits = given.ablate ? { to: counterfactual || server.about.versus ? "counterfactual" : "zero", ...given } : given;
}

server.addEventListener("about", () => {
  const tasks = server.about.corpora.filter((corpus) => corpus.isTask).map((corpus) => corpus.name);
  const known = [...byId("task").options].map((option) => option.value);
  offer(byId("task"), tasks, known.length ? tasks.find((name) => !known.includes(name)) : undefined);
  [byId("test-row").hidden, byId("new-task").open] = [!tasks.length, !tasks.length];
});

const act = (route, body) => reporting(byId("test-fault"), () => order(route, body).then(beat));
byId("test-form").onsubmit = (event) => {
  event.preventDefault();
  act("test", { edits, corpus: byId("task").value });
};

function addTask(control, body) {
  control.disabled = true;
  return reporting(byId("test-fault"), async () => {
    const { notes, lines } = await (await order("add_task", body)).json();
    byId("job").replaceChildren(...notes.map(note), linesOf(lines));
    await beat();
  }).finally(() => { control.disabled = false; });
}

byId("add-task").onclick = ({ target }) => addTask(target, {});
byId("task-file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (file.size > MOST_BYTES) byId("test-fault").textContent = "This file is too large for the page. Use residb ingest.";
  else await addTask(target, { name: file.name, content: new Uint8Array(await file.arrayBuffer()).reduce((hex, byte) => hex + byte.toString(16).padStart(2, "0"), "") });
  target.value = "";
};

const [bar, progress] = [element("progress"), element("p", { class: "note", role: "status" })];

server.addEventListener("status", async () => {
  const { job } = server.status;
  byId("test").disabled = job?.state === "running";
  if (job?.state === "running") {
    const [, done, total] = job.progress ?? [];
    if (done && total) bar.value = done / total;
    else bar.removeAttribute("value");
    progress.textContent = [total > 1 && `${done} of ${total} shards,`, `${Math.round(job.seconds)} s.`, job.said.at(-1)].filter(Boolean).join(" ");
  }
  const key = job && `${job.started} ${job.state}`;
  if (drawn === (drawn = key)) return;
  const parts = job ? [...await partsOf(job), linesOf(job.lines)] : [];
  if (drawn !== key) return;
  byId("job").replaceChildren(...parts);
  if (job && Date.now() - openedAt > 2000) byId("job").scrollIntoView({ block: "nearest" });
});
const openedAt = Date.now();

async function partsOf(job) {
  if (job.state === "running") return [element("p", { class: "row" }, bar, button("Cancel", () => act("cancel"))), progress];
  if (job.state === "cancelled") return [note("Cancelled. The same test goes on from the last finished shard.")];
  if (job.state === "failed") return [element("p", { class: "fault", role: "alert" }, job.error)];
  const runs = job.runs.map((run) => `'${run}'`).join(", ");
  const query = `SELECT verdict, sentence, lead, low, high\nFROM findings WHERE run IN (${runs}) ORDER BY subject = 'intact', rank`;
  const { table } = await ask("sql", { query, turn: `${job.started}` });
  const finding = ([verdict, sentence, lead, low, high]) =>
    element("p", { class: "verdict", "data-verdict": verdict }, sentence, low === null ? "" : element("span", { class: "note" }, ` The lead is ${lead} (95% interval ${low} to ${high}).`));
  return [
    element("h3", {}, `On ${job.corpus}`),
    ...table.rows.map(finding),
    ...job.said.filter((line) => !line.startsWith("behaviour: ") && !line.startsWith("Waiting")).map(note),
    element("p", { class: "row" },
      element("a", { href: addressOf("sql", { query }) }, "These findings in SQL"),
      element("a", { href: addressOf("sql", { query: `FROM behaviour_summary WHERE run IN (${runs})` }) }, "The figures behind them")),
  ];
}
