import assert from "node:assert/strict";
import { test } from "node:test";

import { intervalFor } from "../api/intervals";
import { type Period, between, step, zoomOut } from "./period";

const NOW = 1_800_000_000_400;
const MINUTE: Period = { kind: "last", seconds: 60 };

test("a drag in either direction gives whole seconds that are past", () => {
  const period = { kind: "between", from: NOW - 5400, to: NOW - 400 };
  assert.deepEqual(between(NOW + 900, NOW - 5200, NOW), period);
  assert.deepEqual(between(NOW, NOW, NOW), { ...period, from: NOW - 1400 });
});

test("a step back and a step forward return to the live period", () => {
  const earlier = step(MINUTE, -1, NOW);
  assert.deepEqual(earlier, { kind: "between", from: NOW - 120_400, to: NOW - 60_400 });
  assert.deepEqual(step(earlier, 1, NOW + 10_000), MINUTE);
});

test("zooming out keeps the middle, and never reaches the future", () => {
  const past: Period = { kind: "between", from: 100_000, to: 110_000 };
  assert.deepEqual(zoomOut(past, NOW), { kind: "between", from: 90_000, to: 120_000 });
  assert.deepEqual(zoomOut(MINUTE, NOW), { kind: "last", seconds: 180 });
});

test("a period is polled until its last reports are in, and a long one seldom", () => {
  assert.equal(intervalFor(MINUTE, NOW, 2000), 2000);
  assert.equal(intervalFor({ kind: "last", seconds: 86_400 }, NOW, 2000), 60_000);
  assert.equal(intervalFor(between(NOW - 9000, NOW, NOW), NOW, 2000), 2000);
  assert.equal(intervalFor(step(MINUTE, -1, NOW), NOW, 2000), null);
});
