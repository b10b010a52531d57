// The explorer's page for one entry: its scores, its text and its neighbours.
const MOST_SCORES = 12;

function scoreTable(scores) {
  return element("table", { class: "scores" }, ...scores.map(([place, what, value, low, high], row) => element(
    "tr", {},
    element("td", {}, place === scores[row - 1]?.[0] ? "" : place),
    element("td", {}, what),
    element("td", {}, value !== null && !place.includes("nats") ? element("meter", { value }) : ""),
    element("td", {}, number(value), low === null ? "" : ` (${number(low)} to ${number(high)})`),
  )));
}

/** Many scores as a row for each place and a column for each reader. */
function scoreGrid(scores) {
  const [places, readers] = [0, 1].map((part) => [...new Set(scores.map((score) => score[part]))]);
  const value = (place, reader) => scores.find((score) => score[0] === place && score[1] === reader)?.[2] ?? null;
  return element("div", { class: "scrolls" }, element(
    "table", { class: "grid" },
    element("tr", {}, element("th"), ...readers.map((reader) => element("th", {}, reader))),
    ...places.map((place) => element(
      "tr", {}, element("td", {}, place.replace(/^blocks\.|hook_/g, "")),
      ...readers.map((reader) => element("td", {}, number(value(place, reader)))),
    )),
  ));
}

function snippet([note, numbers, shades, marked, [corpus, sequence, position]], pieces) {
  const tokens = numbers.map((item, place) =>
    element(place === marked ? "mark" : "span", { style: `--shade: ${shades[place] ?? 0}` }, pieces[item]));
  const source = { "data-corpus": pieces[corpus], "data-sequence": sequence, "data-position": position };
  return element("li", {}, element("span", { class: "about" }, `${note} `), element("div", { class: "window", ...source }, element("span", { class: "snippet" }, ...tokens)));
}

function panel(collection, entry, viewName, pieces, { onPick, onBack, onCopy }) {
  const view = entry.views[viewName];
  const part = (title, content) => [element("h4", {}, title), content];
  const neighbour = ([index, cosine]) =>
    element("li", {}, element("button", { onclick: () => onPick(index) }, collection.entries[index].name), ` ${cosine}`);
  const here = entry.scores.filter(([place]) => place === viewName);
  const isLong = entry.scores.length > MOST_SCORES && here.length > 0;
  const status = element("span", { role: "status" });
  return [
    element("h3", { tabindex: -1 }, entry.name),
    element("p", { class: "controls" }, element("button", { onclick: () => onCopy(status) }, "Copy the link"), status),
    element("p", { class: "summary" }, view ? `${viewName && `At ${viewName}. `}${view.summary}` : `It was not measured at ${viewName}.`),
    ...(view?.weak ? [element("p", { class: "warning" }, "This rests on too few test rows to count.")] : []),
    ...entry.facts.map((fact) => element("p", {}, fact)),
    ...(entry.scores.length ? part(collection.scores, scoreTable(isLong ? here : entry.scores)) : []),
    ...(isLong ? [element("details", {}, element("summary", {}, "The scores everywhere else"), scoreGrid(entry.scores))] : []),
    ...Object.entries(view?.lists ?? {}).flatMap(([title, snippets]) =>
      part(view.totals?.[title] > snippets.length ? `${title} (${snippets.length} of ${number(view.totals[title])})` : title, element("ul", { "aria-label": title }, ...snippets.map((item) => snippet(item, pieces))))),
    ...(view?.near.length ? part(collection.near, element("ul", { class: "near" }, ...view.near.map(neighbour))) : []),
    element("p", { class: "controls" }, element("button", { onclick: onBack }, "Back to the table")),
  ];
}
