// Divides the waits that `explain` lists among their causes.

import type { Wait } from "tenantry-api";

import { GREYS, colourOf } from "./colours";
import { total } from "./text/figures";
import { isWithin } from "./view/scope";

export interface Cause {
  label: string;
  /** The culprit, if it is another workflow. */
  workflow: string | null;
  colour: string;
  seconds: number;
  /** Of all the waits. */
  share: number;
}

export const CAUSE_LABELS = {
  limit: "its own limit",
  itself: "its own threads",
  memory: "memory reclaim",
  rest: "other causes",
};

/** Largest first. The shares add up to one. */
export function causesOf(waits: Wait[]): Cause[] {
  const all = total(waits.map((wait) => wait.seconds));
  const causes = new Map<string, Cause>();
  const add = (label: string, workflow: string | null, colour: string, seconds: number) => {
    if (seconds <= all * 1e-6) return;
    const sum = seconds + (causes.get(label)?.seconds ?? 0);
    causes.set(label, { label, workflow, colour, seconds: sum, share: sum / all });
  };
  const addKind = (kind: keyof typeof CAUSE_LABELS, seconds: number) =>
    add(CAUSE_LABELS[kind], null, GREYS[kind], seconds);

  for (const wait of waits) {
    for (const { workflow, share } of wait.behind) {
      if (isWithin(workflow, wait.workflow)) addKind("itself", share * wait.seconds);
      else add(workflow, workflow, colourOf(workflow), share * wait.seconds);
    }
    const unblamed = wait.seconds * (1 - total(wait.behind.map((culprit) => culprit.share)));
    if (wait.resource === "throttle") addKind("limit", unblamed);
    else addKind(wait.resource === "memory" ? "memory" : "rest", unblamed);
  }
  return [...causes.values()].sort((one, other) => other.seconds - one.seconds);
}
