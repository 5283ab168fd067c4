// The queries that panels make, each repeated as often as its cost allows.

import { useDashboard } from "../context";
import { type Period, parametersOf } from "../view/period";
import { FASTEST_MS, SLOWEST_MS, intervalFor } from "./intervals";
import type { Parameters, Route } from "./request";
import { usePoll } from "./use-poll";

/** Without a host, these go to every agent. */
const FAN_OUT: Route[] = ["explain", "latency", "resources", "timeline"];
/** In a large cluster, nothing but the summary is asked for more often. */
const LARGE_CLUSTER_MS = 10_000;

interface Options {
  enabled?: boolean;
  /** In place of the one on show. */
  period?: Period;
  shortestMs?: number;
}

/** About the period, the host and the workflow on show, unless `parameters` name others. */
export function usePeriodQuery<R extends Route>(
  route: R,
  parameters: Parameters = {},
  options: Options = {},
) {
  const { view, isLarge, now, generation } = useDashboard();
  const { enabled = true, period = view.period, shortestMs = FASTEST_MS } = options;
  const all: Parameters = {
    ...parametersOf(period),
    workflow: view.workflow,
    host: view.host,
    ...parameters,
  };
  const asksEveryAgent = all.host === null && (FAN_OUT.includes(route) || "by" in all);
  const floor = asksEveryAgent ? SLOWEST_MS : LARGE_CLUSTER_MS;
  const interval = () => intervalFor(period, now(), Math.max(shortestMs, isLarge ? floor : 0));
  return usePoll(route, enabled ? all : null, interval, generation);
}

/** About the present. With null for `parameters`, it asks nothing. */
export function usePresentQuery<R extends Route>(route: R, parameters: Parameters | null = {}) {
  const { isLarge, generation } = useDashboard();
  const slow = route === "hosts" ? SLOWEST_MS : LARGE_CLUSTER_MS;
  return usePoll(route, parameters, () => (isLarge ? slow : FASTEST_MS), generation);
}

/** Whether to make the overview's queries whose cost grows with the cluster. */
export function useWantsDetail(): boolean {
  const { view, isLarge } = useDashboard();
  return !isLarge || view.host !== null || view.options.detail === "all";
}
