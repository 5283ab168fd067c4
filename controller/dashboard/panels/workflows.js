// The busiest workflows' rates in the last second.

import { element, fill } from "../dom.js";
import { bandwidth, hundredths } from "../format.js";
import { workflow } from "../parts.js";
import { cpu, disk, network } from "../rates.js";

/** @param {Summary} summary */
export function showWorkflows({ workflows, workflow_count, host_count }) {
  const headings = ["", "cores", "disk", "network"].map((word) => element("span", "", word));
  fill("workflows", {
    lead: workflows.length > 0 ? element("div", "columns quiet", ...headings) : "",
    rows: workflows.map(ratesRow),
    total: workflow_count,
    command: "top",
    empty: host_count > 0 ? "Nothing is running." : "No host is reporting.",
    hint: host_count > 0 ? "run -w NAME -- CMD" : "agent",
  });
}

/** @param {Activity} activity */
function ratesRow(activity) {
  /** @type {(figure: Figure, show: (figure: Figure) => string) => HTMLElement} */
  const cell = (figure, show) => element("span", figure ? "" : "quiet", show(figure));
  return element(
    "div",
    "columns",
    workflow(activity.name),
    cell(cpu(activity), hundredths),
    cell(disk(activity), bandwidth),
    cell(network(activity), bandwidth),
  );
}
