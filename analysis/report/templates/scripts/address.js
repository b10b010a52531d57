// The explorer's state as the end of the page's address: #explorer?kind=...&view=...&pick=...
const EXPLORER = "#explorer?";

/** The state that the address names, or null if it names a chart. No ending is the first state. */
function addressed() {
  if (location.hash.startsWith(EXPLORER)) return Object.fromEntries(new URLSearchParams(location.hash.slice(EXPLORER.length)));
  return location.hash ? null : {};
}

function addressOf(state) {
  const given = Object.entries(state).filter(([, value]) => value);
  // Mail and chat programs take a closing full stop for the end of the sentence.
  const ending = `${new URLSearchParams(given)}`.replace(/[.*_-]$/, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
  return new URL(EXPLORER + ending, location.href).href;
}
