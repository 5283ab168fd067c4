// Usage over time: one chart for each resource, stacked by workflow.

import { chartOptions } from "../chart-options.js";
import { GREY, colourOf } from "../colours.js";
import { byId, element } from "../dom.js";
import { bandwidth, cores, counted, plain } from "../format.js";
import { figure, line, text, workflow } from "../parts.js";
import { cpu, disk, network } from "../rates.js";

const USUAL_PERIOD = "#5m";
/** In hexadecimal. */
const FILL_OPACITY = "8c";
/** Pixels beyond the plot, for a dot at its edge. */
const DOT_ROOM = 4;

const IN_BYTES = { show: bandwidth, tick: bandwidth, least: 1024 ** 2, base: 1024 };
/** @type {import("../chart-options.js").Measure[]} */
const MEASURES = [
  { title: "CPU", note: "", of: cpu, show: cores, tick: plain, least: 0.2, base: 10 },
  { title: "Disk", note: "read and written", of: disk, ...IN_BYTES },
  { title: "Network", note: "sent and received", of: network, ...IN_BYTES },
];

const links = [...byId("usage").querySelectorAll("a")];

const plots = MEASURES.map((measure) => {
  const canvas = Object.assign(document.createElement("canvas"), {
    role: "img",
    ariaLabel: `${measure.title} over time, by workflow`,
  });
  const total = figure();
  const caption = line(element("h3", "", measure.title), text("quiet", measure.note), total);
  byId("charts").append(element("div", "plot", caption, element("div", "canvas", canvas)));
  /** @type {import("chart.js").Chart<"line", Figure[], number>} */
  const chart = new Chart(canvas, {
    type: "line",
    data: { datasets: [] },
    options: chartOptions(measure),
  });
  return { measure, chart, total };
});

/** What the charts show, so that they are drawn only when that changes. */
let drawn = "";

/** The period is in the address, so that a bookmark keeps it. */
const period = () =>
  links.some((link) => link.hash === location.hash) ? location.hash : USUAL_PERIOD;

export function periodSeconds() {
  return parseInt(period().slice(1)) * (period().endsWith("h") ? 3600 : 60);
}

/** @param {Series} series */
export function showUsage(series) {
  for (const link of links) link.ariaCurrent = String(link.hash === period());
  // By name, so that layers do not change places.
  const layers = series.workflows
    .map((row) => ({ ...row, colour: colourOf(row.name) }))
    .sort((a, b) => a.name.localeCompare(b.name));
  if (series.rest_count > 0) {
    layers.push({ name: counted(series.rest_count, "other"), steps: series.rest, colour: GREY });
  }
  const picture = JSON.stringify([series.start, series.step_seconds, layers]);
  if (picture === drawn) return;
  drawn = picture;

  const keys = layers.map(({ name, colour }) => workflow(name, colour));
  byId("legend").replaceChildren(
    ...(keys.length ? keys : [text("quiet", "No usage is recorded for this period.")]),
  );
  const times = Array.from(
    { length: layers[0]?.steps.length ?? periodSeconds() / series.step_seconds },
    (_, step) => Date.parse(series.start) + 1000 * step * series.step_seconds,
  );
  for (const { measure, chart, total } of plots) {
    const datasets = layers.map(({ name, steps, colour }) => ({
      label: name,
      data: steps.map(measure.of),
      fill: "stack",
      clip: DOT_ROOM,
      borderColor: colour,
      backgroundColor: colour + FILL_OPACITY,
    }));
    const latest = datasets.flatMap(({ data }) => data.at(-1) ?? []);
    total.textContent = measure.show(latest.length ? latest.reduce((a, b) => a + b) : null);
    // Chart.js keeps what it has built for a dataset that is still the same object.
    const kept = chart.data.datasets;
    chart.data.datasets = datasets.map((dataset, index) =>
      Object.assign(kept[index] ?? {}, dataset),
    );
    chart.data.labels = times;
    Object.assign(chart.options.scales?.x ?? {}, { min: times[0], max: times.at(-1) });
    chart.update();
  }
}
