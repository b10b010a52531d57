// The fields of the page of a prompt: from the address into them, back, and their mistakes.
import { button, byId } from "./widgets.js";

export const EDITS = ["ablate", "add", "norms", "to", "at"];
export const TEXTS = ["prompt", "answer", "foil", "counterfactual", "chat_template", "special_tokens"];
export const fieldOf = (name) => document.querySelector(`#page-prompt [name="${name}"]`);
export const only = (state, names) => Object.fromEntries(names.filter((name) => state[name]).map((name) => [name, state[name]]));

const FIELDS = [...TEXTS, ...EDITS, "intact"];
/** What each field was given. An input drops a text's line breaks, which must not change the prompt. */
const filled = new Map();

export function fill(state) {
  for (const name of FIELDS) {
    const field = fieldOf(name);
    if (field.type === "checkbox") field.checked = Boolean(state[name]);
    else field.value = state[name] ?? "";
    filled.set(name, [field.value, state[name] ?? ""]);
  }
  showTurns();
}

export function read() {
  if (fieldOf("chat_template").checked) turnsToPrompt();
  return Object.fromEntries(FIELDS.map((name) => {
    const [field, [shown, given]] = [fieldOf(name), filled.get(name)];
    return [name, field.type === "checkbox" ? (field.checked ? "true" : "") : field.value === shown ? given : field.value];
  }));
}

function turnsOf(text) {
  try {
    const turns = JSON.parse(text);
    if (turns.every((turn) => typeof turn.content === "string" && turn.role)) return turns;
  } catch { /* any other text is one turn of the user's */ }
  return [{ role: "user", content: text }];
}

function turnRow(turn) {
  const roles = [...new Set(["system", "user", "assistant", turn.role])];
  const role = element("select", { "aria-label": "Role" }, ...roles.map((name) => element("option", { selected: name === turn.role }, name)));
  const text = element("textarea", { rows: 1, "aria-label": "Turn" }, turn.content);
  const row = element("div", {}, role, text, button("Remove", () => row.remove()));
  row.turn = () => ({ ...turn, role: role.value, content: text.value });
  return row;
}

function turnsToPrompt() {
  const turns = [...byId("turns").children].map((row) => row.turn());
  const isPlain = turns.length <= 1 && (turns[0]?.role ?? "user") === "user";
  fieldOf("prompt").value = isPlain ? turns[0]?.content ?? "" : JSON.stringify(turns);
}

function showTurns() {
  const isChat = fieldOf("chat_template").checked;
  [byId("plain").hidden, byId("conversation").hidden] = [isChat, !isChat];
  const turns = isChat ? turnsOf(fieldOf("prompt").value) : [];
  const shown = [...byId("turns").children].map((row) => row.turn());
  if (JSON.stringify(turns) !== JSON.stringify(shown)) byId("turns").replaceChildren(...turns.map(turnRow));
}

fieldOf("chat_template").onchange = ({ target }) => {
  if (!target.checked) turnsToPrompt();
  showTurns();
};
byId("add-turn").onclick = () => {
  const role = byId("turns").lastChild?.turn().role === "user" ? "assistant" : "user";
  byId("turns").appendChild(turnRow({ role, content: "" })).querySelector("textarea").focus();
};

export function clearMistakes() {
  for (const fault of document.querySelectorAll("[data-fault]")) {
    fault.textContent = "";
    fieldOf(fault.dataset.fault).removeAttribute("aria-invalid");
  }
}

/** Put a message beside its field: the only one that has changed, or else one that it names. */
export function showMistake(message, state, lastGood) {
  const names = [...document.querySelectorAll("[data-fault]")].map((fault) => fault.dataset.fault);
  const changed = lastGood ? FIELDS.filter((name) => (state[name] ?? "") !== (lastGood[name] ?? "")) : [];
  const given = names.filter((name) => state[name] && name !== "prompt");
  const flags = [...message.matchAll(/(?:--|^)(\w+)/g)].map((found) => found[1]);
  const name = (changed.length === 1 && names.find((other) => other === changed[0] && other !== "prompt"))
    || given.find((other) => message.includes(`'${state[other]}'`))
    || flags.find((flag) => given.includes(flag))
    || given.find((other) => EDITS.includes(other) && (changed.includes(other) || message.includes(state[other])))
    || "prompt";
  const fault = document.querySelector(`[data-fault="${name}"]`);
  fault.textContent = message;
  fieldOf(name).setAttribute("aria-invalid", true);
  fault.closest("details")?.toggleAttribute("open", true);
  fault.scrollIntoView({ block: "nearest" });
}
