import assert from "node:assert/strict";
import { test } from "node:test";

import { DEFAULT_PERIOD } from "./period";
import { type View, formatView, parseView, withPeriod } from "./url";

test("a bookmark with only a length is a live period", () => {
  assert.deepEqual(parseView("#1h").period, { kind: "last", seconds: 3600 });
  assert.equal(formatView(parseView("#24h")), "#24h");
});

test("a view survives its URL, whatever is in its names", () => {
  const view: View = {
    period: { kind: "between", from: 1_800_000_000_250, to: 1_800_000_060_000 },
    host: "a1",
    workflow: "docker:a+b=c/d",
    incident: "x#1",
    options: { "waits.filter": "50% & more" },
  };
  assert.deepEqual(parseView(formatView(view)), { ...view, problem: null });
});

test("an offset's plus sign needs no escape", () => {
  const from = Date.parse("2026-11-01T01:00:00Z");
  assert.deepEqual(parseView("#from=2026-11-01T03:00:00+02:00").period, { kind: "since", from });
});

test("an unreadable or reversed period is reported, and the rest of the view is kept", () => {
  for (const period of ["soon", "0m", "from=x", "to=2026-11-01", "from=2026-11-02&to=2026-11-01"]) {
    const view = parseView(`#${period}&host=a1`);
    assert.deepEqual([view.period, view.host], [DEFAULT_PERIOD, "a1"]);
    assert.ok(view.problem, period);
  }
});

test("another period keeps a table's order but not its page", () => {
  const view = withPeriod(parseView("#1h&waits.sort=host&waits.page=3"), DEFAULT_PERIOD);
  assert.equal(formatView(view), "#5m&waits.sort=host");
});
