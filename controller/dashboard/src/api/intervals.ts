// How often each kind of query is repeated, in milliseconds.

import { type Period, secondsIn } from "../view/period";

export const FASTEST_MS = 2000;
export const SLOWEST_MS = 60_000;
/** With more hosts, a query that goes to every agent is made on request, and seldom repeated. */
export const LARGE_CLUSTER = 50;

/** A chart has about this many steps, so asking more often would show nothing new. */
const REFRESHES_IN_A_PERIOD = 150;
/** Reports about a period may arrive until this long after its end. */
const SETTLING_MS = 5000;

/** Null for a period whose data can no longer change. */
export function intervalFor(period: Period, now: number, shortest: number): number | null {
  if (period.kind === "between" && period.to < now - SETTLING_MS) return null;
  const interval = (1000 * secondsIn(period, now)) / REFRESHES_IN_A_PERIOD;
  return Math.max(shortest, Math.min(interval, SLOWEST_MS));
}
