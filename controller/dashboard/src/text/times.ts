// Times as text, in the browser's time zone.

const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });
const ZONE = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" });

type Time = number | string;

const isSameDay = (one: Time, other: Time) =>
  new Date(one).toDateString() === new Date(other).toDateString();

export const clock = (time: Time) => CLOCK.format(new Date(time));
export const day = (time: Time) => DAY.format(new Date(time));

export const zone = (time: number) =>
  ZONE.formatToParts(time).find((part) => part.type === "timeZoneName")?.value ?? "";

/** With the year unless that is this one. */
function dayAndClock(time: Time): string {
  const date = new Date(time);
  const isThisYear = date.getFullYear() === new Date().getFullYear();
  return `${(isThisYear ? DAY : DATE).format(date)} ${clock(time)}`;
}

/** With the day unless that is today. */
export const timestamp = (time: Time) =>
  isSameDay(time, Date.now()) ? clock(time) : dayAndClock(time);

export const range = (from: Time, to: Time) =>
  `${timestamp(from)} to ${isSameDay(from, to) ? clock(to) : dayAndClock(to)}`;
