// The page of one prompt: its panels, which are asked for one by one, the cheapest first.
import { inspect } from "./inspector.js";
import { EDITS, TEXTS, clearMistakes, fieldOf, fill, only, read, showMistake } from "./prompt_form.js";
import { Mistake, ask, latestOnly, server } from "./server.js";
import { offerTest } from "./testing.js";
import { CHOOSABLE, button, byArrows, byId, go, linesOf, offer, tableOf } from "./widgets.js";

const LABELS = { next: "Next token", parts: "Parts", attention: "Attention", lens: "Lens", tokens: "Surprise", units: "Units", graph: "Graph", text: "Text" };
const BY_COST = ["next", "tokens", "attention", "units", "lens", "text", "parts", "graph"];
/** The most tokens for which a slow view is computed unasked. */
const MOST_TOKENS = { parts: 64, lens: 256, graph: 0 };
const METHODS = ["exact", "attribution", "integrated", "relevance", "direct"];

const refresh = latestOnly();
let state = {};
let turn, askedFor, lastGood;
/** By view: the `key` of the request that it shows, and the `answer`. */
const shown = {};

const change = (changes, settings) => go("prompt", { ...state, ...changes }, settings);
const controls = {
  tokens: ["Also show the signals ", element("input", { placeholder: "neuron:2.100,label:number@3", size: 36 }), "signals"],
  units: ["Latents of ", element("select"), "sae"],
  graph: ["Over ", element("select"), "graphed"],
  parts: ["Method ", element("select"), "method"],
};
const panels = Object.fromEntries(Object.keys(LABELS).map((view) => {
  const [label, control, key] = controls[view] ?? [];
  control?.addEventListener("change", () => change({ [key]: control.value }));
  const parts = {
    state: element("span", { class: "state", role: "status" }),
    picture: element("div", {}, pictures.section(view, { reason: " " })),
    control: element("p", { class: "row", hidden: !control }, control ? element("label", {}, label, control) : ""),
    fault: element("p", { class: "fault", role: "alert" }),
    lines: element("div"),
  };
  const card = element("div", { class: "card panel", id: `panel-${view}` }, ...Object.values(parts));
  byId("panels").append(card);
  byId("jumps").append(button(LABELS[view], () => card.scrollIntoView(), { class: "quiet" }));
  return [view, { card, ...parts }];
}));

const editsOf = () => {
  const edits = only(state, EDITS);
  if (!edits.ablate) delete edits.to;
  if (!edits.add) delete edits.norms;
  return edits.ablate || edits.add ? edits : {};
};
const textsOf = () => only(state, TEXTS.filter((name) => name !== "counterfactual" || !server.about.versus));
const promptOf = () => ({ ...textsOf(), ...(state.intact ? {} : editsOf()) });

function viewOf(show, length) {
  const settings = { tokens: { of: state.signals }, units: { sae: state.sae }, graph: { sae: state.graphed }, parts: { method: state.method, at: promptOf().at ? undefined : state.at || undefined } };
  return { show, ...settings[show], ...(show === "lens" && length > MOST_TOKENS.lens ? { k: 1 } : {}) };
}

export function showPrompt(given, isForced) {
  if (!given.prompt && !Object.keys(given).length) return go("prompt", server.about.example, { replaces: true });
  const isSame = (names) => JSON.stringify(only(given, names)) === JSON.stringify(only(state, names));
  if (isForced || !turn || !isSame([...TEXTS, ...EDITS, "intact"])) fill(given);
  state = given;
  offer(controls.units[1], ["", ...server.about.saes], state.sae ?? "");
  offer(controls.parts[1], METHODS, state.method ?? "exact");
  controls.graph[1].replaceChildren(...[["neurons", ""], ...server.about.dictionarySets].map(([label, names]) => new Option(label, names, false, names === (state.graphed ?? ""))));
  panels.units.control.hidden = panels.graph.control.hidden = !server.about.saes.length;
  controls.tokens[1].value = state.signals ?? "";
  [byId("norm").hidden, byId("edited").hidden] = [!state.add, !state.add && !state.ablate];
  offerTest(editsOf(), state);
  const key = JSON.stringify([promptOf(), only(state, ["signals", "sae", "graphed", "method", "at", "slow"])]);
  if (isForced || key !== askedFor) {
    if (isForced || !turn) turn = `${Math.random()}`;
    askedFor = key;
    refresh(drawPanels);
  }
  showChosen();
}

async function drawPanels(signal) {
  const prompt = promptOf();
  const keyOf = (view) => JSON.stringify([turn, prompt, viewOf(view, 0)]);
  const stale = BY_COST.filter((view) => shown[view]?.key !== keyOf(view));
  for (const view of BY_COST) mark(view, stale.includes(view) ? "Waiting" : "", stale.includes(view));
  byId("before-after").toggleAttribute("data-stale", stale.includes("next"));
  clearMistakes();
  for (const view of stale) {
    const [panel, length] = [panels[view], shown.next?.answer.prompt.tokens.length];
    mark(view, view === "parts" ? "Running the prompt once for each part" : "Working", true);
    panel.fault.textContent = "";
    if (length > MOST_TOKENS[view] && !state.slow?.split(",").includes(view)) {
      const slow = [state.slow, view].filter(Boolean).join(",");
      drawNothing(view, view === "graph" ? "The graph takes a backward pass for each of its nodes." : `This view is slow for ${length} tokens.`, button("Compute it", () => change({ slow }, { replaces: true })));
      continue;
    }
    try {
      const answer = await ask("look", { turn, prompt, view: viewOf(view, length) }, signal);
      signal.throwIfAborted();
      shown[view] = { key: keyOf(view), answer };
      draw(view, answer);
    } catch (error) {
      if (!(error instanceof Mistake) || signal.aborted) throw error;
      if (view === "next") {
        for (const other of stale) mark(other, "", true);
        showChosen();
        return showMistake(error.message, state, lastGood);
      }
      const isOwnField = view === "tokens" || (view === "parts" && state.method);
      drawNothing(view, isOwnField ? " " : error.message);
      if (isOwnField) panel.fault.textContent = error.message;
    }
  }
}

function mark(view, doing, isStale) {
  const { card, state: status } = panels[view];
  status.textContent = doing;
  status.classList.toggle("working", Boolean(doing) && doing !== "Waiting");
  card.setAttribute("aria-busy", Boolean(doing));
  card.toggleAttribute("data-stale", isStale);
}

function drawNothing(view, reason, ...more) {
  delete shown[view];
  panels[view].picture.replaceChildren(pictures.section(view, { reason }), ...more);
  panels[view].lines.replaceChildren();
  mark(view, "", false);
}

function draw(view, answer) {
  const panel = panels[view];
  panel.picture.replaceChildren(pictures.section(view, answer.data, answer.prompt));
  panel.lines.replaceChildren(linesOf(answer.lines));
  byArrows(panel.picture);
  mark(view, "", false);
  if (view === "next") {
    lastGood = state;
    byId("notes").textContent = answer.notes.join("\n");
    showBeforeAndAfter(answer);
  }
  showChosen();
}

function showBeforeAndAfter({ data, prompt }) {
  const holder = byId("before-after");
  holder.removeAttribute("data-stale");
  if (!data.isEdited) return holder.replaceChildren();
  const [before, after] = data.scores;
  const metrics = Object.keys(before ?? {}).filter((name) => name !== "condition");
  const rows = [
    ...metrics.map((name) => [name === "margin" ? "The answer's margin" : name, before[name], after[name]]),
    ...data.rows.toSorted((a, b) => Math.max(b.prob, b.intact_prob) - Math.max(a.prob, a.intact_prob)).slice(0, 3).map((row) => [`P(${row.text})`, row.intact_prob, row.prob]),
  ].map(([name, ...values]) => [name, ...values.map(pictures.number)]);
  holder.replaceChildren(
    element("p", { class: "condition" }, prompt.condition),
    tableOf({ columns: ["", "Before", "After"], numeric: [false, true, true], rows }),
  );
  if (prompt.norm === null) return;
  const slider = byId("norm-slider");
  if (!state.norms || Math.abs(prompt.norm) > Number(slider.max)) [slider.min, slider.max] = [-4, 4].map((times) => times * Math.abs(prompt.norm));
  if (!slider.matches(":active")) slider.value = prompt.norm;
  if (!state.norms) fieldOf("norms").value = prompt.norm;
  offerTest({ ...editsOf(), norms: prompt.norm }, state);
}

function showChosen() {
  for (const item of document.querySelectorAll(".chosen")) item.classList.remove("chosen");
  const key = /^\d+$/.test(state.pick ?? "") ? "position" : "component";
  for (const item of byId("panels").querySelectorAll(`[data-${key}="${CSS.escape(state.pick ?? "")}"]`)) item.classList.add("chosen");
  panels.attention.picture.querySelector('.chosen[aria-pressed="false"]')?.click();
  const isCurrent = (view) => shown[view] && !panels[view].card.hasAttribute("data-stale");
  const answers = Object.fromEntries(BY_COST.filter(isCurrent).map((view) => [view, shown[view].answer]));
  inspect(state, answers, { change, request: { turn, prompt: promptOf() }, isWorking: Boolean(byId("panels").querySelector("[aria-busy=true]")) });
}

byId("panels").onclick = ({ target }) => {
  const { component, position, at = "" } = target.closest(CHOOSABLE)?.dataset ?? {};
  const pick = component ?? position;
  if (pick && (pick !== state.pick || at !== (state.pickAt ?? ""))) change({ pick, pickAt: at });
};

byId("panels").addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  if (key !== "a" || ctrlKey || metaKey || altKey || !target.dataset.component) return;
  target.click();
  byId("inspector").querySelector("[data-action=ablate]").click();
});

function submit(event) {
  event.preventDefault();
  const fields = read();
  // A new prompt is not tested with the last one's answers, unless the user has seen to them.
  const others = ["answer", "foil", "counterfactual"];
  const words = (text) => new Set(text?.split(/\W+/));
  const kept = [...words(fields.prompt)].filter((word) => words(state.prompt).has(word)).length / words(fields.prompt).size;
  if (kept < 0.5) {
    for (const name of others) if (fields[name] === state[name]) fields[name] = "";
  }
  change({ ...fields, slow: "", pick: fields.prompt === state.prompt || !/^\d+$/.test(state.pick) ? state.pick : "" }, { isForced: true });
}

for (const form of [byId("prompt-form"), byId("edit-form")]) form.onsubmit = submit;
for (const name of ["to", "intact"]) fieldOf(name).onchange = submit;
byId("prompt-form").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.tagName === "TEXTAREA") submit(event);
};
byId("clear-edits").onclick = () => change(Object.fromEntries([...EDITS, "intact"].map((name) => [name, ""])));
byId("norm-slider").oninput = ({ target }) => change({ norms: `${Number(Number(target.value).toPrecision(3))}` }, { replaces: true });
