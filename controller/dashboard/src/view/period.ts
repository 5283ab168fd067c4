// The period on show, and the ways of moving it. Times are milliseconds since 1970.

export type Period =
  /** The last so many seconds, moving with the clock. */
  | { kind: "last"; seconds: number }
  /** From a fixed time until now. */
  | { kind: "since"; from: number }
  | { kind: "between"; from: number; to: number };

export interface Span {
  from: number;
  to: number;
}

const UNIT_SECONDS: Record<string, number> = { d: 86_400, h: 3600, m: 60, s: 1 };
/** The controller keeps nothing for longer. */
const LONGEST_MS = 400 * 86_400_000;

export const PRESETS = [120, 300, 900, 3600, 21_600, 86_400, 604_800, 2_592_000];
export const DEFAULT_PERIOD: Period = { kind: "last", seconds: 300 };

/** The seconds in text such as "90s" or "7d". */
export function parseLength(text: string): number | null {
  const [, number, unit = ""] = /^(\d{1,8}) ?([dhms])$/.exec(text) ?? [];
  return Number(number) * (UNIT_SECONDS[unit] ?? 0) || null;
}

export function formatLength(seconds: number): string {
  if (seconds === 86_400) return "24h";
  const [unit, size] = Object.entries(UNIT_SECONDS).find(([, it]) => seconds % it === 0) ?? [
    "s",
    1,
  ];
  return `${seconds / size}${unit}`;
}

export const formatUtc = (time: number) => new Date(time).toISOString().replace(".000Z", "Z");

export const isLive = (period: Period) => period.kind !== "between";

export function spanOf(period: Period, now: number): Span {
  if (period.kind === "last") return { from: now - 1000 * period.seconds, to: now };
  return { from: period.from, to: period.kind === "since" ? now : period.to };
}

export function secondsIn(period: Period, now: number): number {
  const { from, to } = spanOf(period, now);
  return (to - from) / 1000;
}

const wholeSecond = (time: number) => Math.round(time / 1000) * 1000;

/** Whole seconds, one at least, and none in the future. */
export function between(one: number, other: number, now: number): Period {
  const to = Math.min(wholeSecond(Math.max(one, other)), now - (now % 1000));
  return { kind: "between", from: Math.min(wholeSecond(Math.min(one, other)), to - 1000), to };
}

/** A period that would reach the present is live. */
function endingAt(to: number, length: number, now: number): Period {
  if (to < now) return between(to - length, to, now);
  return { kind: "last", seconds: Math.max(1, Math.round(length / 1000)) };
}

/** The period of the same length just before, or just after. Near the present it is live. */
export function step(period: Period, direction: -1 | 1, now: number): Period {
  const { from, to } = spanOf(period, now);
  const [length, end] = [to - from, to + direction * (to - from)];
  return endingAt(now - end < length / 2 ? now : end, length, now);
}

/** Three times as long, around the same middle. */
export function zoomOut(period: Period, now: number): Period {
  const { from, to } = spanOf(period, now);
  return endingAt(to + (to - from), Math.min(3 * (to - from), LONGEST_MS), now);
}

/** Stops a live period where it is, or moves a past one to the present. */
export function toggleLive(period: Period, now: number): Period {
  const { from, to } = spanOf(period, now);
  return isLive(period) ? between(from, to, now) : endingAt(now, to - from, now);
}

/** The period as the API takes it. */
export function parametersOf(period: Period): Record<string, string | number | null> {
  if (period.kind === "last") return { since_seconds: period.seconds };
  return {
    from: formatUtc(period.from),
    to: period.kind === "since" ? null : formatUtc(period.to),
  };
}
