// Who waits for what, and who is in the way.

import { fill } from "../dom.js";
import { duration, percent } from "../format.js";
import { figure, line, row, sharesBar, text, workflow } from "../parts.js";

const NAMED_CULPRITS = 3;

/** @param {Summary} summary */
export function showWaits({ waits, wait_count }) {
  fill("waits", {
    note: waits.length > 0 ? "wait in each second" : "",
    rows: waits.map(waitRow),
    total: wait_count,
    command: "resources",
    empty: "Nobody is waiting.",
  });
}

/** @param {Wait} wait */
function waitRow({ workflow: waiter, resource, host, wait, behind }) {
  const culprits = behind
    .filter(({ share }, rank) => rank === 0 || (rank < NAMED_CULPRITS && share >= 0.005))
    .map((one) => `${one.workflow === waiter ? "itself" : one.workflow} ${percent(one.share)}`);
  return row(
    line(workflow(waiter), text("quiet", `${resource} on ${host}`), figure(duration(wait))),
    sharesBar(behind),
    text("detail", culprits.length > 0 ? `behind ${culprits.join(", ")}` : "cause unknown"),
  );
}
