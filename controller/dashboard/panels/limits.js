// The limits, how much of each is used, and why each is there.

import { colourOf } from "../colours.js";
import { fill } from "../dom.js";
import { rate } from "../format.js";
import { badge, bar, figure, line, row, text, workflow } from "../parts.js";

/** @param {Summary} summary */
export function showLimits({ limits, limit_count }) {
  fill("limits", {
    rows: limits.map(limitRow),
    total: limit_count,
    command: "limit list",
    empty: "Nobody is limited.",
    hint: "limit set NAME --cpu CORES",
  });
}

/** @param {Limit} limit */
function limitRow(limit) {
  const { measured, unit, enforced, caveat, reason } = limit;
  const use = figure(text("quiet", `${rate(measured, unit)} of`), rate(limit.rate, unit));
  const why = [limit.source, caveat, reason].filter(Boolean).join(" · ");
  const place = limit.scope.replace(/^(host|device):/, "");
  const where = limit.scope === "cluster" ? limit.point : `${limit.point} on ${place}`;
  return row(
    line(workflow(limit.workflow), text("quiet", where), use),
    bar({ part: (measured ?? 0) / limit.rate, colour: colourOf(limit.workflow) }),
    line(enforced ? "" : badge("warn", "not enforced"), text("detail reason", why)),
  );
}
