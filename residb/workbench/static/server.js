// Requests to the server, and the heartbeat that notices when it is lost and when it is back.

/** A user's mistake, in the words that a shell would print. */
export class Mistake extends Error {}

/** Has the events `status` for each heartbeat, `store` when the runs change, and `back`. */
export const server = Object.assign(new EventTarget(), { status: {} });
const banner = document.getElementById("lost");

function lose(isRefused) {
  banner.textContent = isRefused
    ? "The server does not know this browser. Open the address that residb serve printed, and this page goes on."
    : "The server does not answer. Start residb serve again, and this page goes on where it is.";
  banner.hidden = false;
}

/** POST a request. If the server is lost, wait until it is back and ask again. */
async function post(route, body, signal, isRepeated = true) {
  for (;;) {
    const settings = { method: "POST", body: JSON.stringify(body), signal };
    const response = await fetch(`api/${route}`, settings).catch(() => null);
    signal?.throwIfAborted();
    if (response?.ok) return response;
    if (response && response.status !== 403) {
      const fault = await response.json().catch(() => ({ error: "residb has a fault. The server's terminal has more." }));
      throw new Mistake(fault.error);
    }
    lose(Boolean(response));
    if (!isRepeated) throw new Mistake("The server does not answer.");
    await new Promise((resolve) => server.addEventListener("back", resolve, { once: true }));
  }
}

export const ask = async (route, body = {}, signal = undefined) => (await post(route, body, signal)).json();

/** As `ask`, for a request that must not be repeated behind the user's back. */
export const order = (route, body = {}) => post(route, body, undefined, false);

let beats = 0;

export async function beat() {
  const number = ++beats;
  const status = await order("status").then((response) => response.json(), () => null);
  if (!status || number !== beats) return;
  const [wasLost, earlier] = [!banner.hidden, server.about?.stamp];
  [banner.hidden, server.status] = [true, status];
  if (wasLost) server.dispatchEvent(new Event("back"));
  if (earlier && earlier !== status.stamp) server.dispatchEvent(new Event("store"));
  server.dispatchEvent(new Event("status"));
}

/** Make a function that starts some work, and aborts the work that it started before. */
export function latestOnly() {
  let controller;
  return async (work) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      await work(signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
}

/** Do some work, and put a mistake's message into an element. */
export async function reporting(fault, work) {
  fault.textContent = "";
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Mistake)) throw error;
    fault.textContent = error.message;
  }
}
