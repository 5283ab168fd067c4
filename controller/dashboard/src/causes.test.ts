import assert from "node:assert/strict";
import { test } from "node:test";
import type { Wait } from "tenantry-api";

import { causesOf } from "./causes";

function wait(resource: string, seconds: number, shares: Record<string, number> = {}): Wait {
  const behind = Object.entries(shares).map(([workflow, share]) => ({ workflow, share }));
  const absent = { service_seconds: null, point: null, remedy: null, busiest: null };
  return { workflow: "web", host: "a1", resource, seconds, behind, ...absent };
}

test("a culprit's share is of all the waits, those at a limit included", () => {
  const causes = causesOf([wait("throttle", 90), wait("cpu", 10, { reports: 0.6, "web/a": 0.3 })]);
  assert.deepEqual(
    causes.map(({ label, share }) => [label, Math.round(100 * share)]),
    [
      ["its own limit", 90],
      ["reports", 6],
      ["its own threads", 3],
      ["other causes", 1],
    ],
  );
});

test("with no waiting there is no cause", () => {
  assert.deepEqual(causesOf([wait("cpu", 0, { reports: 1 })]), []);
});
