// The side panel for whatever was clicked: what it does on this prompt, and what the store knows of it.
import { Mistake, ask, latestOnly, server } from "./server.js";
import { openExample } from "./store.js";
import { button, byId, linesOf, note, tableOf } from "./widgets.js";

const HAS_DIRECTION = /^(neuron|latent|probe|label|vector|unit|das):/;
const working = () => element("p", { class: "note waiting" }, "Working…");
const TOPICS = ["examples", "habits", "statistics", "effects", "findings"];
const [lookUp, fetchAttention] = [latestOnly(), latestOnly()];
const [here, known] = [element("div"), byId("known")];
let knownOf, drawnFor, picked;
server.addEventListener("about", () => knownOf && showKnown(knownOf[0]));

/** Draw `state.pick`, a part's name or a token's number, from the panels' `answers` so far. */
export function inspect(state, answers, { change, request, isWorking }) {
  const { pick } = state;
  const key = JSON.stringify([state, request, Object.keys(answers), isWorking]);
  if (key === drawnFor) return;
  drawnFor = key;
  const card = byId("inspector");
  const focused = card.contains(document.activeElement) && document.activeElement.dataset.action;
  if (picked !== (picked = pick)) card.parentNode.scrollTo(0, 0);
  known.hidden = !pick || /^\d+$/.test(pick);
  if (!pick) {
    card.replaceChildren(
      element("h2", { class: "plain" }, "Click a head, a unit or a token"),
      note("“Which parts make the answer?” shows what matters most. Click one of those to see where it looks, and to ablate it. With the keyboard, Enter chooses a part and A ablates it."),
    );
  } else card.replaceChildren(...(/^\d+$/.test(pick) ? token(Number(pick), answers, change) : part(state, answers, change, request)));
  if (!isWorking) for (const waiting of card.querySelectorAll(".waiting")) waiting.remove();
  if (focused) card.querySelector(`[data-action="${focused}"]`)?.focus();
}

function token(position, answers, change) {
  const units = answers.units?.data.rows.filter((row) => row.position === position);
  const choices = units?.map((row) => element("li", {}, button(`${row.component}  ${pictures.number(row.value)}`, () => change({ pick: row.component, pickAt: "" }))));
  return [
    element("h2", {}, `Token ${position} ${answers.next?.prompt.tokens[position] ?? ""}`),
    element("p", { class: "row" },
      button("Edit only here", () => change({ at: `${position}` })),
      button("Ablate its embedding", () => change({ ablate: "embedding", at: `${position}`, intact: "" }))),
    element("h3", {}, "The units that fire most here"),
    ...(units ? [element("ul", { class: "examples" }, ...choices), linesOf(answers.units.lines)] : [working()]),
  ];
}

function part(state, answers, change, request) {
  const name = state.pick;
  const toggle = (edit, [doing, undoing]) => {
    const names = state[edit]?.split(",") ?? [];
    const isOn = names.includes(name);
    const changed = isOn ? names.filter((other) => other !== name) : [...names, name];
    const act = () => change({ [edit]: changed.join(","), intact: "", ...(edit === "add" ? { norms: "" } : {}) });
    return button(isOn ? undoing : doing, act, { class: isOn ? "" : "primary", "data-action": edit });
  };
  const effect = answers.parts?.data.rows.find((row) => row.component === name && row.position === null)?.effect;
  showKnown(name);
  showAttention(name, answers.attention, request);
  return [
    element("h2", {}, name),
    element("p", { class: "row" }, toggle("ablate", ["Ablate it", "Restore it"]), HAS_DIRECTION.test(name) ? toggle("add", ["Add it", "Stop adding it"]) : "",
      state.pickAt ? button(`Ablate it at token ${state.pickAt} alone`, () => change({ ablate: name, at: state.pickAt, intact: "" })) : ""),
    effect === undefined ? "" : element("p", { title: answers.parts.data.about }, effectInWords(name, effect, answers.parts, state)),
    here,
  ];
}

function effectInWords(name, effect, { data, prompt }, state) {
  const isEdited = prompt.condition !== "intact";
  if (isEdited && state.ablate?.split(",").includes(name) && !state.at) return "It is ablated now. The card below shows what that changed.";
  const largest = Math.max(...data.rows.map((row) => Math.abs(row.effect)));
  const meaning = Math.abs(effect) <= 0.01 * largest ? "It hardly matters here."
    : (effect < 0) !== (state.method === "direct") ? "It supports the answer." : "It works against the answer.";
  return `Its effect on this prompt is ${pictures.number(effect)}${isEdited ? ", in the edited model" : ""}. ${prompt.versus ? "" : meaning}`;
}

let attentionOf;

function showAttention(name, answer, request) {
  const key = JSON.stringify([name, request, Boolean(answer)]);
  if (attentionOf === (attentionOf = key)) return;
  fetchAttention(async (signal) => {
    const isHead = /^head:\d+\.\d+$/.test(name) && (!answer || answer.data.heads.includes(name));
    here.replaceChildren(isHead && !answer ? working() : "");
    if (!isHead || !answer) return;
    const { data, prompt, lines } = answer.data.isWhole ? answer : await ask("look", { ...request, view: { show: "attention", of: name } }, signal);
    here.replaceChildren(element("h3", {}, "Where it looks"), pictures.attending(data, name, prompt), linesOf(lines));
  });
}

function showKnown(name) {
  if (`${knownOf}` === `${(knownOf = [name, server.about.stamp])}`) return;
  const block = ({ title, table, examples, lines }) => [
    element("h3", {}, title),
    table ? tableOf(table) : element("ul", { class: "examples" }, ...examples.map(example)),
    linesOf(lines),
  ];
  lookUp(async (signal) => {
    const status = note("Reading the store…");
    known.replaceChildren(element("h2", {}, `What is known of ${name}`), status);
    const measuring = { head: "residb patch and residb heads measure", mlp: "residb patch measures" }[name.split(":")[0]];
    try {
      for (const topic of TOPICS) status.before(...(await ask("part", { name, topic }, signal)).flatMap(block));
      status.textContent = known.querySelector("h3") ? "" : `The store has nothing on it yet. ${measuring ?? "residb top and residb trace measure"} such parts.`;
      if (!HAS_DIRECTION.test(name)) return;
      const { table, lines } = await ask("promotes", { name }, signal);
      const kept = ["raised_text", "lowered_text"].map((column) => table.columns.indexOf(column));
      const texts = { columns: ["Raises", "Lowers"], numeric: [], rows: table.rows.map((row) => kept.map((column) => row[column])) };
      status.after(...block({ title: "The tokens that it promotes", table: texts, lines }));
    } catch (error) {
      if (!(error instanceof Mistake) || signal.aborted) throw error;
      status.textContent = error.message;
    }
  });
}

function example(row) {
  const opening = button(row.before, () => openExample(row), { title: "Open this text" });
  opening.append(element("mark", {}, row.text), row.after, element("span", { class: "note" }, ` ${pictures.number(row.value)}`));
  return element("li", {}, opening);
}
