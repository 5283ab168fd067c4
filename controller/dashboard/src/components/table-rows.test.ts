import assert from "node:assert/strict";
import { test } from "node:test";

import { filterRows, pageOf, sortRows } from "./table-rows";

test("what is not measured sorts last in both directions", () => {
  assert.deepEqual(
    sortRows([2, null, 10], (it) => it, true),
    [10, 2, null],
  );
  assert.deepEqual(
    sortRows([2, null, 10], (it) => it, false),
    [2, 10, null],
  );
});

test("numbers in names sort as numbers", () => {
  assert.deepEqual(
    sortRows(["a10", "a9"], (it) => it, false),
    ["a9", "a10"],
  );
});

test("a filter needs all its words, in any order and case", () => {
  assert.deepEqual(filterRows(["web a1", "web a2", "db a1"], "A1 web", String), ["web a1"]);
});

test("a page that does not exist is the nearest that does", () => {
  assert.deepEqual(pageOf("9", 12, 5), { page: 3, last: 3, start: 10, end: 12 });
  for (const asked of ["-1", "x", undefined]) assert.equal(pageOf(asked, 12, 5).page, 1);
});
