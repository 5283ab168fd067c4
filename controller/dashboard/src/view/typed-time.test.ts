import assert from "node:assert/strict";
import { test } from "node:test";

import { formatTime, parsePeriod, parseTime } from "./typed-time";

process.env.TZ = "Europe/Berlin";
const NOW = Date.parse("2026-11-01T10:00:00+01:00");

test("times are read in the local zone", () => {
  for (const [typed, meant] of [
    ["03:12", "2026-11-01T03:12:00+01:00"],
    ["23:00:05", "2026-10-31T23:00:05+01:00"],
    ["2026-07-01", "2026-07-01T00:00:00+02:00"],
    ["2026-07-01 3:12", "2026-07-01T03:12:00+02:00"],
    ["2026-07-01T03:12:00Z", "2026-07-01T03:12:00Z"],
    [" 10m ago", "2026-11-01T09:50:00+01:00"],
  ] as const) {
    assert.equal(parseTime(typed, NOW), Date.parse(meant), typed);
  }
});

test("a time that does not exist is not moved to one that does", () => {
  for (const typed of ["", "25:00", "2026-02-30", "2026-03-29 02:30", "yesterday", "ago"]) {
    assert.equal(parseTime(typed, NOW), null, typed);
  }
});

test("both passes through a repeated hour can be written and read back", () => {
  for (const text of ["2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00"]) {
    assert.equal(parseTime(formatTime(Date.parse(text)), NOW), Date.parse(text));
  }
});

test("a period that ends now is live", () => {
  assert.deepEqual(parsePeriod("90s ago", "now", NOW + 300), { kind: "last", seconds: 90 });
  assert.deepEqual(parsePeriod("09:00", "", NOW), { kind: "since", from: NOW - 3_600_000 });
});

test("a period may cross midnight", () => {
  const from = Date.parse("2026-10-31T23:50:00+01:00");
  const period = { kind: "between", from, to: from + 1_200_000 };
  assert.deepEqual(parsePeriod("23:50", "00:10", NOW), period);
});

test("a reversed, future or unreadable period is refused", () => {
  for (const [from, to, problem] of [
    ["1m ago", "2m ago", /must begin before/],
    ["09:00", "08:00", /must begin before/],
    ["2027-01-01", "now", /begins in the future/],
    ["2026-11-01", "2027-01-01", /ends in the future/],
    ["soon", "now", /“soon” is not a time/],
  ] as const) {
    assert.match(JSON.stringify(parsePeriod(from, to, NOW)), problem);
  }
});
