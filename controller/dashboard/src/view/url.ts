// All that is on show, and its form in the URL's fragment: `#1h&host=a1&workflow=web`.

import { DEFAULT_PERIOD, type Period, formatLength, formatUtc, parseLength } from "./period";
import { parseTime } from "./typed-time";

export interface View {
  period: Period;
  host: string | null;
  workflow: string | null;
  /** The ID of the incident that was opened. */
  incident: string | null;
  /** Each table's order, filter and page, and the like. */
  options: Record<string, string>;
}

export interface ParsedView extends View {
  /** Why the period is not the one that the URL asks for. */
  problem: string | null;
}

const NAMES = ["host", "workflow", "incident"] as const;

function readPeriod(length: string | null, from?: string, to?: string): Period | null {
  if (from === undefined) {
    if (to !== undefined) return null;
    if (length === null) return DEFAULT_PERIOD;
    const seconds = parseLength(length);
    return seconds === null ? null : { kind: "last", seconds };
  }
  // A query string reads the plus sign of an offset as a space.
  const read = (text: string) => parseTime(text.replace(/(T\S+) /, "$1+"), Date.now());
  const start = read(from);
  if (start === null) return null;
  if (to === undefined || to === "now") return { kind: "since", from: start };
  const end = read(to);
  return end !== null && start < end ? { kind: "between", from: start, to: end } : null;
}

export function parseView(fragment: string): ParsedView {
  const parts = fragment.replace(/^#/, "").split("&");
  const length = parts[0] && !parts[0].includes("=") ? (parts.shift() ?? null) : null;
  const fields: Partial<Record<string, string>> = Object.fromEntries(
    new URLSearchParams(parts.join("&")),
  );
  const { from, to, host, workflow, incident, ...options } = fields;
  const period = readPeriod(length, from, to);
  return {
    period: period ?? DEFAULT_PERIOD,
    host: host || null,
    workflow: workflow || null,
    incident: incident || null,
    options: options as Record<string, string>,
    problem: period
      ? null
      : "The period in the URL is unreadable or reversed, so the last 5 minutes are shown.",
  };
}

/** Leaves the colons of times and the slashes of names readable. */
const escape = (text: string) => encodeURIComponent(text).replace(/%3A|%2F/g, decodeURIComponent);

export function formatView(view: View): string {
  const { period } = view;
  const parts = [
    period.kind === "last" ? formatLength(period.seconds) : `from=${formatUtc(period.from)}`,
  ];
  if (period.kind === "between") parts.push(`to=${formatUtc(period.to)}`);
  const fields = [...NAMES.map((it) => [it, view[it]] as const), ...Object.entries(view.options)];
  for (const [name, value] of fields) if (value) parts.push(`${escape(name)}=${escape(value)}`);
  return `#${parts.join("&")}`;
}

/** The same period for another host or workflow, whose tables start afresh. */
export function withScope(view: View, scope: Partial<Pick<View, "host" | "workflow">>): View {
  return { ...view, ...scope, incident: null, options: {} };
}

/** Tables keep their order and filter, and go back to their first page. */
export function withPeriod(view: View, period: Period): View {
  const options = Object.entries(view.options).filter(([name]) => !name.endsWith(".page"));
  return { ...view, period, options: Object.fromEntries(options) };
}
