// Each SLO's latency against its target.

import { colourOf } from "../colours.js";
import { element, fill } from "../dom.js";
import { duration } from "../format.js";
import { badge, bar, figure, line, row, text, workflow } from "../parts.js";

/** @type {Record<string, import("../parts.js").Tone>} */
const TONES = { met: "good", missed: "bad", unattainable: "bad", unmeasured: "warn" };

/** @param {Summary} summary */
export function showSlos({ slos, slo_count }) {
  fill("slos", {
    note: slos.length > 0 ? "the mark is the target" : "",
    rows: slos.map(sloRow),
    total: slo_count,
    command: "policy show",
    empty: "No target is set.",
    hint: "policy apply FILE",
  });
}

/** @param {Slo} slo */
function sloRow({
  workflow: name,
  statistic,
  target_seconds,
  latency_seconds,
  host,
  state,
  reason,
}) {
  const latencyBar = bar({
    part: (latency_seconds ?? 0) / target_seconds / 2,
    colour: colourOf(name),
  });
  const target = `${statistic}${host ? ` on ${host}` : ""}, against ${duration(target_seconds)}`;
  return row(
    line(
      workflow(name),
      badge(TONES[state] ?? "quiet", state),
      figure(text("large", duration(latency_seconds))),
    ),
    element("div", "halfway-mark", latencyBar),
    text("detail", target),
    reason ? text("detail reason", reason) : "",
  );
}
