// The report's bigram explorer. Tokens only ever reach the page as text nodes.
(() => {
  const LISTED = 50;
  const { bigrams, x, specs } = JSON.parse(document.getElementById("explorer-data").textContent);
  const [search, measure, status, list, detail] = ["search", "measure", "status", "list", "detail"]
    .map((name) => document.getElementById(`explorer-${name}`));
  let view = null;
  let brush = {};

  const element = (tag, ...children) => {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  };
  const name = (bigram) => `${bigram.a_text}|${bigram.b_text}`;
  const number = (value) => (value === null ? "–" : value.toLocaleString("en"));
  const link = (bigram) =>
    Object.assign(element("button", name(bigram)), { onclick: () => pick(bigram) });

  function pick(bigram) {
    const near = bigram.neighbours.map(([i, cosine]) => element("li", link(bigrams[i]), ` ${cosine}`));
    const seen = bigram.examples.map(([before, own, after]) =>
      element("li", before, element("mark", own), after));
    const following = bigram.consequents?.join("  ") ?? "Run residb advantage to find them.";
    detail.replaceChildren(
      element("h3", name(bigram)),
      element("p", `Rank ${number(bigram.rank)}. F1 is from ${number(bigram.positives)} test positives.`),
      element("h4", "Nearest probes, by cosine"), element("ul", ...near),
      element("h4", "Consequents"), element("p", following || "None."),
      element("h4", "Examples"), element("ul", ...seen),
    );
  }

  function found() {
    const wanted = search.value.toLowerCase().replaceAll(" ", "·");
    return bigrams.filter((bigram) =>
      [name(bigram), bigram.a_text + bigram.b_text].some((text) => text.toLowerCase().includes(wanted)));
  }

  function showList() {
    const inside = (bigram) => Object.entries(brush).every(([key, ends]) =>
      bigram[key] !== null && bigram[key] >= Math.min(...ends) && bigram[key] <= Math.max(...ends));
    const kept = found().filter(inside);
    const cut = kept.length > LISTED ? `; the ${LISTED} commonest are listed` : "";
    status.textContent = `${number(kept.length)} of ${number(bigrams.length)} bigrams${cut}`;
    list.replaceChildren(...kept.slice(0, LISTED).map((bigram) => element(
      "tr",
      element("td", link(bigram)),
      ...["count", "advantage", "f1", "dimensionality"].map((key) => element("td", number(bigram[key]))),
    )));
  }

  function showPoints() {
    const points = found().map((bigram) =>
      ({ [x]: bigram[x], [measure.value]: bigram[measure.value], bigram: () => bigram }));
    view?.data("points", points).resize().runAsync();
  }

  async function draw() {
    view?.finalize();
    brush = {};
    if (measure.value) {
      // The axes are those of all bigrams, so that a brush keeps its meaning during a search.
      const spec = structuredClone(specs[measure.value]);
      for (const axis of [spec.encoding.x, spec.encoding.y]) {
        const values = bigrams.map((bigram) => bigram[axis.field]).filter((value) => value !== null);
        axis.scale = { ...axis.scale, domain: [Math.min(...values), Math.max(...values)], padding: 8 };
      }
      const settings = { actions: false, renderer: "canvas", logLevel: 1 };
      ({ view } = await vegaEmbed("#explorer-plot", spec, settings));
      view.addSignalListener("brush", (_, ranges) => {
        brush = ranges ?? {};
        showList();
      });
      view.addEventListener("click", (_, item) => item?.datum?.bigram && pick(item.datum.bigram()));
    }
    showPoints();
    showList();
  }

  search.oninput = () => {
    showPoints();
    showList();
  };
  measure.onchange = draw;
  draw();
})();
