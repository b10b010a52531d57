// Draw each section's chart to fit the page, save it, and copy its SQL.
const EMBEDDING = { actions: false, renderer: "svg", logLevel: 1 };
const TWO_PANELS = 900;
const NARROWEST_PANEL = 130;
const NARROW_TITLE = 34;

const specOf = (section) => JSON.parse(section.querySelector("script").textContent);

/** Break the long titles in a spec into lines. */
function wrapTitles(part) {
  for (const [key, value] of Object.entries(part)) {
    if (key === "title" && typeof value === "string" && value.length > NARROW_TITLE) {
      part[key] = value.match(new RegExp(`\\S.{0,${NARROW_TITLE}}(?=\\s|$)`, "g"));
    } else if (key !== "datasets" && value && typeof value === "object") {
      wrapTitles(value);
    }
  }
}

/** Narrow the panels, and not the text, until the chart fits. One that is laid out in pixels scrolls instead. */
async function drawChart(section) {
  const [holder, spec] = [section.querySelector(".chart"), specOf(section)];
  const [panel, room] = [spec.spec ?? spec, document.body.clientWidth - 32];
  delete spec.title; // the section says it
  if (room < TWO_PANELS) {
    spec.columns &&= 1;
    Object.assign(spec.config.legend, { orient: "bottom", direction: "vertical", layout: { direction: "vertical" } });
    spec.config.header.labelLimit = Math.min(room - 40, 420);
    wrapTitles(spec);
  }
  await vegaEmbed(holder, spec, EMBEDDING);
  const excess = holder.querySelector("svg").width.baseVal.value - room;
  if (excess > 0 && panel.name !== "unscaled") {
    panel.width = Math.max(NARROWEST_PANEL, panel.width - excess / (spec.columns ?? 1));
    await vegaEmbed(holder, spec, EMBEDDING);
  }
  section.dataset.drawn = "";
}

async function saveChart(section, format) {
  const { view } = await vegaEmbed(element("div"), specOf(section), EMBEDDING);
  const href = await view.toImageURL(format, format === "png" ? 3 : 1);
  element("a", { href, download: `${section.id}.${format}` }).click();
  view.finalize();
}

async function copyQuery(section) {
  const copied = await copy(section.querySelector(".sql").textContent);
  announce(section.querySelector("[role=status]"), copied ? "Copied." : "The browser refused. The SQL is below.");
}

async function drawCharts(sections) {
  for (const section of sections) {
    await new Promise(setTimeout); // the page stays responsive between charts
    await drawChart(section);
    linked?.scrollIntoView(); // each chart above it pushes it down
  }
}

let linked = document.getElementById(location.hash.slice(1));
for (const type of ["wheel", "pointerdown", "keydown", "hashchange"]) addEventListener(type, () => { linked = null; });

const questions = document.querySelectorAll("section.question");
for (const section of questions) {
  section.querySelector("[data-copy]").onclick = () => copyQuery(section);
  for (const button of section.querySelectorAll("[data-save]")) {
    button.onclick = () => saveChart(section, button.dataset.save);
  }
}
let drawing = drawCharts(questions).then(() => { linked = null; });
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  drawing = drawing.then(() => {
    if (drawnWidth !== (drawnWidth = innerWidth)) return drawCharts(questions);
  });
});
