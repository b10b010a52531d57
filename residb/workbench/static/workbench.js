// Start the page, and show whichever part of it the address names.
import { showPrompt } from "./prompt.js";
import { ask, beat, server } from "./server.js";
import { showSql } from "./sql.js";
import { showStore } from "./store.js";
import { addressed, byId } from "./widgets.js";

const PAGES = { prompt: showPrompt, store: showStore, sql: showSql };
const root = document.documentElement;

root.dataset.theme = localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
byId("theme").onclick = () => {
  localStorage.theme = root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
};

function show({ detail } = {}) {
  const [named, state] = addressed();
  const page = Object.hasOwn(PAGES, named) ? named : "prompt";
  for (const link of document.querySelectorAll("[data-page]")) {
    const isShown = link.dataset.page === page;
    byId(`page-${link.dataset.page}`).hidden = !isShown;
    link.setAttribute("aria-current", isShown);
    if (isShown) link.href = location.hash || "#prompt"; // its tab leads back to this state
  }
  document.title = `${state.prompt?.slice(0, 40) ?? page} · residb`;
  PAGES[page](state, detail?.isForced);
}

async function learnAbout() {
  server.about = await ask("about");
  const { model, versus } = server.about;
  byId("model").textContent = versus ? `${model} against ${versus}` : model;
  document.querySelector("label.wide").hidden = Boolean(versus); // the other model is the counterfactual
  server.dispatchEvent(new Event("about"));
}

server.addEventListener("status", () => {
  const { isLoading, busy } = server.status;
  byId("activity").textContent = isLoading ? "Loading the model…" : busy ? `The model is busy with: ${busy}` : "";
});
for (const change of ["store", "back"]) server.addEventListener(change, learnAbout);

(async () => {
  for (;;) {
    await beat();
    await new Promise((resolve) => setTimeout(resolve, server.status.job?.state === "running" ? 300 : 1000));
  }
})();
await learnAbout();
for (const change of ["popstate", "went"]) addEventListener(change, show);
show();
