// Times as people type them, in the browser's time zone.

import { type Period, parseLength } from "./period";

const LOCAL = /^(?:(\d{4})-(\d\d)-(\d\d))?[ t]?(?:(\d\d?):(\d\d)(?::(\d\d))?)?$/;
const RFC_3339 = /^\d{4}-\d\d-\d\d[ t]\d\d:\d\d(:\d\d(\.\d+)?)?(z|[+-]\d\d:\d\d)$/;

const pad = (number: number) => String(number).padStart(2, "0");

function fieldsOf(date: Date) {
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()] as const;
  return [...day, date.getHours(), date.getMinutes(), date.getSeconds()] as const;
}

/** Null for a day or a time that the calendar or daylight saving skips. */
function localTime(fields: readonly number[]): number | null {
  const [year = 0, month = 1, ...rest] = fields;
  const date = new Date(year, month - 1, ...rest);
  return fieldsOf(date).every((field, at) => field === fields[at]) ? date.getTime() : null;
}

/** Reads RFC 3339, a date, a time of day, both, an age, or "now". A time of day is the last such. */
export function parseTime(typed: string, now: number): number | null {
  const text = typed.trim().toLowerCase();
  if (text === "now") return now;
  if (text.endsWith(" ago")) {
    const seconds = parseLength(text.slice(0, -" ago".length));
    return seconds === null ? null : now - (now % 1000) - 1000 * seconds;
  }
  if (RFC_3339.test(text)) return Date.parse(text.toUpperCase().replace(" ", "T")) || null;

  const [, year, month, day, hour, minute, second] = LOCAL.exec(text) ?? [];
  const clock = [hour, minute, second].map((field) => Number(field ?? 0));
  if (year) return localTime([Number(year), Number(month), Number(day), ...clock]);
  if (!hour) return null;
  const date = new Date(now);
  const onDate = () => localTime([...fieldsOf(date).slice(0, 3), ...clock]);
  const sameDay = onDate();
  if (sameDay === null || sameDay <= now) return sameDay;
  date.setDate(date.getDate() - 1);
  return onDate();
}

/** Text that `parseTime` reads as the same second. It has an offset only in an hour that repeats. */
export function formatTime(time: number): string {
  const date = new Date(time - (time % 1000));
  const fields = fieldsOf(date);
  const text = `${fields.slice(0, 3).map(pad).join("-")} ${fields.slice(3).map(pad).join(":")}`;
  if (localTime(fields) === date.getTime()) return text;
  const east = -date.getTimezoneOffset();
  const offset = `${pad(Math.floor(Math.abs(east) / 60))}:${pad(Math.abs(east) % 60)}`;
  return `${text}${east < 0 ? "-" : "+"}${offset}`;
}

/** The period between two typed times, or what is wrong with them. */
export function parsePeriod(fromText: string, toText: string, now: number): Period | string {
  const unreadable = (text: string) =>
    `“${text}” is not a time. Type 03:12, 2026-11-01 03:12, 10m ago or now.`;
  const to = parseTime(toText.trim() || "now", now);
  if (to === null) return unreadable(toText);
  const from = parseTime(fromText, now);
  if (from === null) return unreadable(fromText);
  if (from > now) return "The period begins in the future.";
  if (from >= to) return "The period must begin before it ends.";
  if (to > now) return "The period ends in the future. Type “now” to follow the present.";
  if (to < now) return { kind: "between", from, to };
  const isAge = /ago\s*$/i.test(fromText);
  return isAge
    ? { kind: "last", seconds: Math.floor((now - from) / 1000) }
    : { kind: "since", from };
}
