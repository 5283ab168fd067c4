// What the policy has done, with its evidence.

import { fill } from "../dom.js";
import { plain, rate, timestamp } from "../format.js";
import { badge, figure, line, row, text, workflow } from "../parts.js";

/** @type {Record<string, import("../parts.js").Tone>} */
const TONES = { throttle: "warn", release: "good", refuse: "bad", "give-up": "bad" };

/**
 * A decision has no units. Those of the kernel's points are fixed, and a daemon's is known from
 * any limit at it.
 * @type {Record<string, string>}
 */
const KERNEL_UNITS = {
  cpu: "cores",
  "disk-read": "bytes",
  "disk-write": "bytes",
  "disk-iops": "operations",
  "net-out": "bytes",
  "net-in": "bytes",
};

/** @param {Summary} summary */
export function showDecisions({ decisions, limits, policy }) {
  /** @param {Decision["limits"][number]} limit */
  const describe = ({ point, rate: figure }) => {
    const unit = KERNEL_UNITS[point] ?? limits.find((one) => one.point === point)?.unit;
    const amount = unit ? rate(figure, unit) : `${plain(figure)} units/s`;
    return point === "cpu" ? amount : `${amount} at ${point}`;
  };
  fill("decisions", {
    note: decisions.length > 0 ? "newest first" : "",
    rows: decisions.map((one) => decisionRow(one, one.limits.map(describe).join(", "))),
    command: "decisions",
    empty: policy ? "The policy has had nothing to do." : "No policy is running.",
  });
}

/**
 * @param {Decision} decision
 * @param {string} rates
 */
function decisionRow({ time, shadow, action, workflow: name, host, resource, reason }, rates) {
  return row(
    line(
      badge(TONES[action] ?? "quiet", shadow ? `${action}, in shadow` : action),
      workflow(name),
      text("quiet", resource ? `${resource} on ${host}` : host),
      text("", rates && `to ${rates}`),
      figure(text("quiet", timestamp(Date.parse(time)))),
    ),
    text("detail reason", reason),
  );
}
