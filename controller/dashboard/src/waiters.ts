// Sums the waits at all of a host's resources into one row for each workflow.

import type { Culprit, ResourcesReply, SummaryReply } from "tenantry-api";

import { total } from "./text/figures";
import { isWithin } from "./view/scope";

export interface Waiter {
  workflow: string;
  host: string;
  /** Seconds, whatever the cause. */
  waited: number;
  behindOthers: number;
  /** Where it waited longest behind others. */
  resource: string;
}

/** In seconds a second. A shorter wait is noise. */
const NEGLIGIBLE = 0.001;
const SUMMARY_SECONDS = 10;

const shareOfOthers = (workflow: string, behind: Culprit[]) =>
  total(behind.filter((it) => !isWithin(it.workflow, workflow)).map((it) => it.share));

function merge(parts: Waiter[]): Waiter[] {
  const rows = new Map<string, Waiter>();
  for (const part of parts.sort((one, other) => other.behindOthers - one.behindOthers)) {
    const key = `${part.workflow} ${part.host}`;
    const row = rows.get(key) ?? { ...part, waited: 0, behindOthers: 0 };
    row.waited += part.waited;
    row.behindOthers += part.behindOthers;
    rows.set(key, row);
  }
  return [...rows.values()];
}

function usersIn({ resources }: ResourcesReply) {
  return resources.flatMap(({ name: resource, host, workflows }) =>
    workflows.map(({ name: workflow, wait_seconds: waited, wait_at_limit_seconds, behind }) => {
      return { workflow, host, resource, waited, behind, blamed: waited - wait_at_limit_seconds };
    }),
  );
}

/** A short stall must not vanish from a long period, so a second of waiting always counts. */
const isNotable = (seconds: number, reply: ResourcesReply) =>
  seconds > 0 && seconds >= Math.min(NEGLIGIBLE * reply.seconds, 1);

export function waitersIn(reply: ResourcesReply): Waiter[] {
  const parts = usersIn(reply).map((user) => ({
    ...user,
    behindOthers: user.blamed * shareOfOthers(user.workflow, user.behind),
  }));
  return merge(parts).filter((row) => isNotable(row.waited, reply));
}

/** The others that waited behind `culprit`, with only that part of their waits. */
export function victimsOf(culprit: string, reply: ResourcesReply): Waiter[] {
  const parts = usersIn(reply).map((user) => {
    const shares = user.behind.filter((it) => isWithin(it.workflow, culprit));
    return { ...user, behindOthers: user.blamed * total(shares.map((it) => it.share)) };
  });
  return merge(parts).filter((it) => it.workflow !== culprit && isNotable(it.behindOthers, reply));
}

export function waitersOfSummary({ waits }: SummaryReply): Waiter[] {
  return merge(
    waits.map(({ wait, behind, ...row }) => ({
      ...row,
      waited: wait * SUMMARY_SECONDS,
      behindOthers: wait * SUMMARY_SECONDS * shareOfOthers(row.workflow, behind),
    })),
  );
}
