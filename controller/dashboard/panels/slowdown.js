// Each resource's slowdown on each host, and whose load is on it.

import { fill } from "../dom.js";
import { factor } from "../format.js";
import { badge, figure, line, row, sharesBar, text } from "../parts.js";

/** @param {Summary} summary */
export function showSlowdown({ resources, resource_count }) {
  fill("slowdown", {
    note: resources.length > 0 ? "bars show whose load it is" : "",
    rows: resources.map(resourceRow),
    total: resource_count,
    command: "resources",
    empty: "No resource is in use.",
  });
}

/** @param {Resource} resource */
function resourceRow({ name, host, slowdown, threshold, overloaded, workflows }) {
  const verdict = figure(overloaded ? badge("warn", "overloaded") : "", factor(slowdown));
  verdict.title = `Overloaded above ${factor(threshold)}`;
  return row(line(text("", name), text("quiet", host), verdict), sharesBar(workflows));
}
