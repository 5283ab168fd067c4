// One GET of the controller's JSON API.

import type * as api from "tenantry-api";

export interface Replies {
  activity: api.ActivityReply;
  decisions: api.DecisionsReply;
  explain: api.ExplainReply;
  hosts: api.HostsReply;
  incidents: api.IncidentsReply;
  jobs: api.JobsReply;
  latency: api.LatencyReply;
  limits: api.LimitsReply;
  policy: api.PolicyReply;
  resources: api.ResourcesReply;
  series: api.SeriesReply;
  store: api.StoreReply;
  summary: api.SummaryReply;
  timeline: api.TimelineReply;
  usage: api.UsageReply;
}

export type Route = keyof Replies;
export type Parameters = Record<string, string | number | boolean | null>;
export type Outcome = { reply: unknown } | { problem: string; canRetry: boolean };

const SUMMARY_TIMEOUT_MS = 8000;
const DETAIL_TIMEOUT_MS = 30_000;
/**
 * A browser opens six connections to a host. Slow queries must leave one for the summary, whose
 * timeout is taken for an outage.
 */
const MAX_CONCURRENT = 5;

let running = 0;
const queue: (() => void)[] = [];

export function urlOf(route: Route, parameters: Parameters): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== null) query.set(name, String(value));
  }
  return query.size > 0 ? `v1/${route}?${query.toString()}` : `v1/${route}`;
}

export async function request(url: string, signal: AbortSignal): Promise<Outcome> {
  if (url === urlOf("summary", {})) return get(url, signal, SUMMARY_TIMEOUT_MS);
  if (running < MAX_CONCURRENT) running += 1;
  else await new Promise<void>((resolve) => queue.push(resolve));
  const outcome = await get(url, signal, DETAIL_TIMEOUT_MS);
  const next = queue.shift();
  if (next) next();
  else running -= 1;
  return outcome;
}

async function get(url: string, cancel: AbortSignal, timeoutMs: number): Promise<Outcome> {
  try {
    const signal = AbortSignal.any([cancel, AbortSignal.timeout(timeoutMs)]);
    const response = await fetch(url, { signal, cache: "no-store" });
    if (response.ok) return { reply: await response.json() };
    const { error } = (await response.json().catch(() => ({}))) as { error?: string };
    const problem = `The controller answers “${error ?? response.status}”.`;
    return { problem, canRetry: response.status !== 400 };
  } catch {
    return { problem: "The controller is not answering.", canRetry: true };
  }
}
