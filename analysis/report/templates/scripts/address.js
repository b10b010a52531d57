// The explorer's state as the end of the page's address: #explorer?kind=...&view=...&pick=...
const EXPLORER = "#explorer?";

const stateIn = (ending) =>
  (ending.startsWith(EXPLORER) ? Object.fromEntries(new URLSearchParams(ending.slice(EXPLORER.length))) : null);

/** The state that the address names, or null if it names a chart. No ending is the first state. */
const addressed = () => (location.hash ? stateIn(location.hash) : {});

function addressOf(state) {
  const given = Object.entries(state).filter(([, value]) => value);
  // Mail and chat programs take a closing full stop for the end of the sentence.
  const ending = `${new URLSearchParams(given)}`.replace(/[.*_-]$/, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
  return new URL(EXPLORER + ending, location.href).href;
}
