// Draws each view of `look` from its data, as `view_data` in page.py makes it.
// `pictures.section(view, data, prompt)` returns an element. Whatever stands for a part of the model
// has its name in `data-component`, and whatever stands for a token has `data-position`.
// `pictures.attending(data, head, prompt)` draws one head's attention on the prompt's own text.
const pictures = (() => {
  const BLUE = "0 114 178", ORANGE = "213 94 0";

  function make(tag, attributes, ...children) {
    const element = document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children.flat());
    return element;
  }

  const number = (value) => (value === null ? "" : String(Number(value.toPrecision(3))));
  const note = (text) => make("p", { class: "note" }, text);
  const label = (prompt, position) => `${position} ${prompt.tokens[position]}`;
  const largest = (values) => values.reduce((most, v) => Math.max(most, Math.abs(v ?? 0)), 0) || 1;

  function shade(share, colour = BLUE) {
    const alpha = Math.min(Math.abs(share), 1);
    return `background: rgb(${colour} / ${alpha.toFixed(2)}); color: ${alpha > 0.75 ? "white" : "inherit"}`;
  }

  const signed = (value, scale) => shade((value ?? 0) / scale, value > 0 ? ORANGE : BLUE);

  function table(kind, headings, rows) {
    const head = make("tr", {}, headings.map((heading) => make("th", {}, String(heading))));
    const body = rows.map((cells) => make("tr", {}, cells));
    return make("div", { class: "scrolling" }, make("table", { class: kind }, head, body));
  }

  function groupBy(rows, key) {
    const groups = new Map();
    for (const row of rows) groups.has(key(row)) ? groups.get(key(row)).push(row) : groups.set(key(row), [row]);
    return groups;
  }

  function shaded(prompt, values, scale) {
    const spans = prompt.pieces.map((piece, position) => {
      const title = `${label(prompt, position)}: ${number(values[position] ?? null)}`;
      const attributes = { title, style: signed(values[position], scale), "data-position": position };
      return make("span", attributes, piece.replaceAll("\n", "\\n\n"));
    });
    return make("p", { class: "tokens" }, spans);
  }

  function next({ rows, scores, isEdited }, { versus }) {
    const bar = (p, colour) =>
      make("td", {}, make("span", { class: "bar", style: `width: ${10 * p}rem; background: ${colour}` }), number(p));
    const lines = rows.map((row) => [
      make("td", {}, row.text),
      bar(row.prob, `rgb(${BLUE})`),
      ...(isEdited ? [bar(row.intact_prob, "#999")] : []),
      ...(versus ? [bar(row.versus_prob, `rgb(${ORANGE})`)] : []),
    ]);
    const headings = isEdited ? ["Token", "Probability with the edit", "Without it"] : ["Token", "Probability"];
    if (versus) headings.push(`In ${versus}`);
    const cell = (v) => (typeof v === "number" ? make("td", { class: "number" }, number(v)) : make("td", {}, v ?? ""));
    const about = "margin" in (scores[0] ?? {}) ? note("The margin is its log-probability, less any foil's.") : "";
    const scored = scores.length
      ? [make("div", {}, make("h3", {}, "The answer"), table("", Object.keys(scores[0]), scores.map((row) => Object.values(row).map(cell))), about)]
      : [];
    return [make("div", { class: "beside" }, table("bars", headings, lines), scored)];
  }

  function tokens({ rows, columns }, prompt) {
    const about = {
      loss: "loss, in predicting the token after each",
      entropy: "entropy, of that prediction",
      kl: `KL divergence of that prediction from that of ${prompt.versus}`,
    };
    const parts = columns.slice(3).flatMap((name) => {
      const values = rows.map((row) => row[name]);
      // Position 0 is often an outlier, and would wash out the rest.
      const scale = largest(values.slice(values.length > 2 ? 1 : 0));
      return [make("h3", {}, `${about[name] ?? name} (full colour from ${number(scale)})`), shaded(prompt, values, scale)];
    });
    return [note("Orange is above 0, and blue below. Point at a token for its value."), ...parts];
  }

  function lens({ rows, columns }, prompt) {
    const about = note("Each cell is the likeliest next token, as read from the residual stream there. A stronger colour is likelier. The last column is the model's own output.");
    if (!columns.includes("versus_prob")) return [about, lensTable(rows, prompt)];
    const theirs = rows.map((row) => ({ ...row, text: row.versus_text, prob: row.versus_prob }));
    return [about, lensTable(rows, prompt), make("h3", {}, `In ${prompt.versus}`), lensTable(theirs, prompt)];
  }

  function lensTable(all, prompt) {
    const rows = all.filter((row) => row.prob !== null);
    const depths = [...new Set(rows.map((row) => row.depth))];
    const lines = [...groupBy(rows, (row) => row.position)].map(([position, members]) => [
      make("th", { "data-position": position }, label(prompt, position)),
      ...[...groupBy(members, (row) => row.depth).values()].map((ranked) => {
        const title = ranked.map((row) => `${row.text} ${number(row.prob)}`).join("\n");
        return make("td", { title, style: shade(ranked[0].prob) }, ranked[0].text);
      }),
    ]);
    return table("lens", ["After", `Depth ${depths[0]}`, ...depths.slice(1)], lines);
  }

  // Lays heads out as blocks by indices. `cell` gets a head's name, and returns a table's cell.
  function headGrid(kind, names, cell, extra = () => []) {
    const place = (name) => name.slice("head:".length).split(".").map(Number);
    const sorted = (axis) => [...new Set(names.map((name) => place(name)[axis]))].sort((a, b) => a - b);
    const [known, indices] = [new Set(names), sorted(1)];
    const lines = sorted(0).map((block) => [
      make("th", {}, String(block)),
      ...indices.map((index) => (known.has(`head:${block}.${index}`) ? cell(`head:${block}.${index}`) : make("td", {}))),
      ...extra(block),
    ]);
    const headings = ["Block", ...indices, ...(extra(0).length ? ["MLP"] : [])];
    const grid = table(kind, headings, lines);
    grid.style.setProperty("--cell", `${Math.round(Math.max(20, Math.min(34, 640 / indices.length)))}px`);
    return grid;
  }

  const decoded = new WeakMap();

  // One head's weights by row and column, each as a byte.
  function patternOf(data, name) {
    if (!decoded.has(data)) decoded.set(data, Uint8Array.from(atob(data.weights), (character) => character.charCodeAt(0)));
    const size = data.queries * data.keys;
    return decoded.get(data).subarray(data.heads.indexOf(name) * size).subarray(0, size);
  }

  function image(data, name) {
    const canvas = make("canvas", { width: data.keys, height: data.queries });
    const pixels = new ImageData(data.keys, data.queries);
    patternOf(data, name).forEach((weight, cell) => {
      // A root keeps the small weights of a long prompt visible.
      pixels.data.set([30, 140, 210, data.queries > 30 ? 16 * Math.sqrt(weight) : weight], 4 * cell);
    });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas;
  }

  function attending(data, name, prompt) {
    const [pattern, offset] = [patternOf(data, name), data.keys - prompt.tokens.length];
    const holder = make("div", { class: "attending" });
    const from = make("input", { type: "range", min: 0, max: prompt.tokens.length - 1, value: prompt.tokens.length - 1, "aria-label": "The token that looks" });
    function draw() {
      const position = Number(from.value);
      const weights = [...pattern.subarray(position * data.keys, (position + 1) * data.keys)].map((byte) => byte / 255);
      const most = weights.map((weight, key) => [weight, key - offset]).sort((a, b) => b[0] - a[0]).slice(0, 3).filter(([weight]) => weight > 0);
      const listed = most.map(([weight, key]) => `${key < 0 ? "BOS" : label(prompt, key)} (${weight.toFixed(2)})`).join(", ");
      const spans = prompt.pieces.map((piece, key) =>
        make("span", { title: `${label(prompt, key)}: ${weights[key + offset].toFixed(2)}`, style: shade(weights[key + offset]), class: key === position ? "looking" : "" }, piece.replaceAll("\n", "\\n\n")));
      holder.replaceChildren(make("p", {}, make("b", {}, label(prompt, position)), ` looks most at ${listed}.`), make("p", { class: "tokens" }, spans));
    }
    from.addEventListener("input", draw);
    draw();
    return make("div", {}, holder, make("label", { class: "note" }, "The token that looks ", from));
  }

  function attention(data, prompt) {
    const labels = prompt.tokens.map((_, position) => label(prompt, position));
    const columns = data.keys > labels.length ? ["BOS", ...labels] : labels;
    const detail = make("div", { class: "detail" });

    function open(name) {
      const weights = patternOf(data, name);
      const line = (from, position) => [
        make("th", {}, from),
        ...columns.map((to, key) => {
          const weight = weights[position * data.keys + key] / 255;
          return make("td", { title: `${from} → ${to}: ${weight.toFixed(2)}`, style: shade(weight) });
        }),
      ];
      const isSmall = data.isWhole && labels.length <= 64;
      const drawn = isSmall ? [table("matrix pattern", ["", ...columns], labels.map(line))] : [image(data, name)];
      if (data.isWhole && !isSmall) drawn.push(attending(data, name, prompt));
      detail.replaceChildren(make("h3", {}, `Attention of ${name}`), ...drawn);
      for (const button of grid.querySelectorAll("button")) {
        button.setAttribute("aria-pressed", button.dataset.component === name);
      }
    }

    const grid = headGrid("heads", data.heads, (name) => {
      const button = make("button", { title: name, "aria-label": name, "data-component": name }, image(data, name));
      button.addEventListener("click", () => open(name));
      return make("td", {}, button);
    });
    open(data.heads[0]);
    const shrunk = data.isWhole ? "" : ` The patterns are shrunk to ${data.queries} stretches of tokens.`;
    return [
      note(`Choose a head. Each row of its pattern is a token, and the coloured cells are the tokens that it attends to.${shrunk}`),
      make("div", { class: "beside" }, grid, detail),
    ];
  }

  function units({ rows }, prompt) {
    const later = rows.filter((row) => row.position > 0);
    const scale = largest((later.length ? later : rows).map((row) => row.value));
    const lines = [...groupBy(rows, (row) => row.position)].map(([position, members]) => [
      make("th", { "data-position": position }, label(prompt, position)),
      ...members.map((row) =>
        make("td", { style: signed(row.value / 2, scale), "data-component": row.component }, `${row.component} `, make("b", {}, number(row.value))),
      ),
    ]);
    const ranks = [...new Set(rows.map((row) => row.rank))];
    return [table("", ["Token", ...ranks.map((rank) => (rank === 1 ? "Strongest" : rank))], lines)];
  }

  function parts({ rows, about }, prompt) {
    const inputs = rows.filter((row) => row.position !== null);
    const whole = rows.filter((row) => row.position === null);
    const effects = new Map(whole.map((row) => [row.component, row.effect]));
    const heads = [...effects.keys()].filter((name) => /^head:\d+\.\d+$/.test(name));
    const scale = largest(heads.map((name) => effects.get(name)));
    const cell = (name) =>
      make("td", { title: `${name}: ${number(effects.get(name) ?? null)}`, style: signed(effects.get(name), scale), "aria-label": name, "data-component": name });
    const strongest = whole.toSorted((a, b) => Math.abs(b.effect) - Math.abs(a.effect)).slice(0, 12);
    const listed = strongest.map((row) => [
      make("td", { "data-component": row.component }, row.component),
      make("td", { class: "number" }, number(row.effect)),
    ]);
    const byToken = Object.fromEntries(inputs.map((row) => [row.position, row.effect]));
    const reach = largest(Object.values(byToken));
    const mlp = (block) => (effects.has(`mlp:${block}`) ? [cell(`mlp:${block}`)] : []);
    const titled = (title, element) => make("div", {}, make("h3", {}, title), element);
    return [
      note(`${about} Blue is below 0, and orange above.`),
      ...(inputs.length ? [titled(`Input tokens (full colour from ${number(reach)})`, shaded(prompt, byToken, reach))] : []),
      make(
        "div",
        { class: "beside" },
        heads.length ? [titled(`Heads (full colour from ${number(scale)})`, headGrid("matrix", heads, cell, mlp))] : [],
        listed.length ? [titled("The strongest", table("", ["Part", "Effect"], listed))] : [],
      ),
    ];
  }

  const STEP = 15, ROW = 30, MARGIN = 64, LETTER = 7.5, FIRST_SHOWN = 100, MOST_LINES = 250;

  // Gives each node an x by its position and a y by its level. The biases lie below the tokens' row.
  function placed(nodes, prompt) {
    const levelOf = (node) => node.level ?? -1;
    const levels = [...groupBy(nodes, levelOf)].sort(([a], [b]) => b - a);
    const widthOf = (node) => (node.kind === "output" ? LETTER * node.label.length + 14 : STEP);
    const places = new Map(), tokens = [], top = (level) => ROW * (0.5 + levels.findIndex(([own]) => own === level));
    let left = MARGIN;
    for (const [position, members] of [...groupBy(nodes, (node) => node.position)].sort(([a], [b]) => a - b)) {
      const text = position < 0 ? "BOS" : prompt.tokens[position], cells = [...groupBy(members, levelOf).values()];
      const spans = cells.map((cell) => cell.reduce((sum, node) => sum + widthOf(node), 0));
      const width = Math.max(LETTER * text.length, ...spans) + 14;
      cells.forEach((cell, index) => {
        const gap = (width - spans[index]) / cell.length;
        let x = left;
        for (const node of cell) places.set(node, [(x += widthOf(node) + gap) - (widthOf(node) + gap) / 2, top(levelOf(node))]);
      });
      tokens.push({ position, text, left, width });
      left += width;
    }
    const names = { output: "Output", embedding: "Token", bias: "Bias" };
    const rows = levels.map(([level, [node]]) => [names[node.kind] ?? `Block ${node.depth}`, top(level)]);
    return { places, tokens, rows, width: left, height: ROW * levels.length };
  }

  function graph({ nodes, edges, about }, prompt) {
    const [drawing, detail, count] = [make("div", { class: "scrolling" }), make("div", { class: "beside" }), make("span", {})];
    const slider = make("input", { type: "range", min: 1, max: nodes.length, value: FIRST_SHOWN, "aria-label": "The number of nodes" });
    const named = (node) => `${node.label} at ${node.position < 0 ? "BOS" : label(prompt, node.position)}`;
    const into = groupBy(edges.filter(([source]) => nodes[source].kind !== "bias"), ([, target]) => target);
    const shareOf = ([, target, weight]) => Math.min(1, Math.abs(weight) / largest((into.get(target) ?? []).map((edge) => edge[2])));
    const strength = (edge) => shareOf(edge) * nodes[edge[1]].influence;
    const ranked = edges.toSorted((a, b) => strength(b) - strength(a));
    const scale = largest(nodes.slice(0, FIRST_SHOWN).map((node) => node.attribution));
    let chosen, lines, places;

    function drawLines() {
      const drawn = ranked.filter(([source, target]) => places.has(nodes[source]) && places.has(nodes[target]));
      const own = drawn.filter((edge) => edge.slice(0, 2).includes(chosen));
      const usual = drawn.filter(([source]) => nodes[source].kind !== "bias").slice(0, MOST_LINES);
      lines.replaceChildren(...[...new Set([...usual, ...own])].reverse().map((edge) => {
        const line = document.createElementNS(lines.namespaceURI, "line");
        const [[x1, y1], [x2, y2]] = edge.slice(0, 2).map((end) => places.get(nodes[end]));
        const opacity = own.includes(edge) ? 0.95 : (own.length ? 0.12 : 0.5) * (0.25 + 0.75 * shareOf(edge));
        const stroke = `rgb(${edge[2] > 0 ? ORANGE : BLUE} / ${opacity})`;
        for (const [name, value] of Object.entries({ x1, y1, x2, y2, stroke, "stroke-width": 0.5 + 2 * shareOf(edge) })) line.setAttribute(name, value);
        return line;
      }));
    }

    function choice(index, attributes, text) {
      const { component, position, kind } = nodes[index];
      const part = kind === "embedding" ? { "data-position": position } : { "data-component": component, "data-at": position };
      const button = make("button", { type: "button", ...attributes, ...(["bias", "output"].includes(kind) || position < 0 ? {} : part) }, text);
      button.addEventListener("click", () => open(index));
      return button;
    }

    function open(index) {
      const node = nodes[(chosen = index)];
      const listed = (title, end) => {
        const rows = edges.filter((edge) => edge[1 - end] === index).sort((a, b) => Math.abs(b[2]) - Math.abs(a[2])).slice(0, 6);
        const cells = (edge) => [make("td", {}, choice(edge[end], { class: "link" }, named(nodes[edge[end]]))), make("td", { class: "number" }, number(edge[2]))];
        return rows.length ? [table("", [title, "Weight"], rows.map(cells))] : [];
      };
      const figures = ["activation", "attribution", "influence"].filter((name) => node[name] !== null);
      const said = make("div", {}, make("h3", {}, named(node)), note(figures.map((name) => `${name} ${number(node[name])}`).join(", ")));
      detail.replaceChildren(said, ...listed("Largest edges from", 0), ...listed("Largest edges to", 1));
      for (const button of drawing.querySelectorAll(".node")) button.setAttribute("aria-pressed", Number(button.value) === index);
      drawLines();
    }

    function draw() {
      const shown = nodes.slice(0, Number(slider.value)), layout = placed(shown, prompt);
      places = layout.places;
      lines = document.createElementNS("http://www.w3.org/2000/svg", "svg");
      const buttons = shown.map((node, index) => {
        const [x, y] = places.get(node), colour = `rgb(${node.attribution > 0 ? ORANGE : BLUE})`;
        const fill = node.attribution === null ? "" : `background: color-mix(in srgb, ${colour} ${25 + 75 * Math.min(1, Math.abs(node.attribution) / scale)}%, var(--paper))`;
        const attributes = { class: `node ${node.kind}`, value: index, title: named(node), "aria-label": named(node), "aria-pressed": index === chosen, style: `left: ${x}px; top: ${y}px; ${fill}` };
        return choice(index, attributes, node.kind === "output" ? node.label : "");
      });
      const tokens = layout.tokens.map(({ text, left, width }) => make("span", { class: "token", style: `left: ${left}px; width: ${width}px` }, text));
      const rows = layout.rows.map(([name, y]) => make("span", { class: "level note", style: `top: ${y}px` }, name));
      drawing.replaceChildren(make("div", { class: "graph", style: `width: ${layout.width}px; height: ${layout.height + 24}px` }, tokens, rows, lines, buttons));
      count.textContent = ` the ${shown.length} strongest nodes, which hold ${Math.round(100 * shown.at(-1).cumulative)}% of the influence`;
      drawLines();
      fit();
    }

    /** Shrinks a wide graph a little, and otherwise shows its end, where the outputs are. */
    function fit() {
      const { style } = drawing.firstChild;
      style.zoom = Math.max(0.7, Math.min(1, (drawing.clientWidth - 2) / parseFloat(style.width)));
      drawing.scrollLeft = drawing.scrollWidth;
    }

    slider.addEventListener("input", draw);
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(drawing);
    draw();
    return [
      note(`${about} Circles are units, squares are tokens and biases, and diamonds are errors. Orange raises what it leads to, and blue lowers it. Choose a node for its edges, also those from the biases.`),
      make("p", {}, make("label", {}, "Show ", slider, count)),
      drawing,
      detail,
    ];
  }

  function text({ rows }) {
    return rows.flatMap((row) => [
      make("h3", {}, row.condition),
      make("p", { class: "written" }, row.text || make("i", {}, "It writes nothing.")),
    ]);
  }

  const views = {
    next: ["What comes next?", next],
    tokens: ["Where is it surprised?", tokens],
    lens: ["What would it say at each depth?", lens],
    attention: ["Where do its heads look?", attention],
    units: ["Which units fire?", units],
    parts: ["Which parts make the answer?", parts],
    graph: ["How do its units feed each other?", graph],
    text: ["What does it write?", text],
  };

  function section(view, data, prompt) {
    const [question, draw] = views[view];
    return make("section", { id: view }, make("h2", {}, question), data.reason ? note(data.reason) : draw(data, prompt));
  }

  return { section, attending, number };
})();
