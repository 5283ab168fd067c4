import assert from "node:assert/strict";
import { test } from "node:test";

import { type ChartData, meanAndPeak, stack, unmeasuredSpans, withStripes } from "./data";

const layer = (label: string, values: (number | null)[]) => ({
  label,
  workflow: label,
  colour: "red",
  values,
});

const DATA: ChartData = {
  span: { from: 500, to: 5000 },
  start: 0,
  stepMs: 1000,
  measured: [true, false, true, true],
  layers: [layer("b", [1, null, 0, 2]), layer("a", [2, null, 0, 4])],
};

test("a step that was not measured is a gap, and counts in no mean", () => {
  const top = stack(DATA)[1] ?? [];
  assert.deepEqual(top, [3, null, 0, 6]);
  assert.deepEqual(meanAndPeak(top), { mean: 3, peak: 6 });
  assert.deepEqual(meanAndPeak([null]), { mean: null, peak: null });
});

test("time after the last step is not measured either", () => {
  assert.deepEqual(unmeasuredSpans(DATA), [
    { from: 1000, to: 2000 },
    { from: 4000, to: 5000 },
  ]);
  assert.deepEqual(unmeasuredSpans({ ...DATA, measured: [] }), [DATA.span]);
});

test("of two layers with one colour, the later name is striped", () => {
  assert.deepEqual(
    withStripes(DATA.layers).map((it) => it.striped),
    [true, false],
  );
});
