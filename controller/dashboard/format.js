// Figures as text. One that is not measured is "n/a".

const UNKNOWN = "n/a";
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SIGNIFICANT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/**
 * @param {(value: number) => string} show
 * @returns {(figure: Figure) => string}
 */
const ifMeasured = (show) => (figure) => (figure === null ? UNKNOWN : show(figure));

/** @param {number} value */
const short = (value) => (value >= 100 ? WHOLE : SIGNIFICANT).format(value);

export const count = ifMeasured((value) => WHOLE.format(value));
export const plain = ifMeasured(short);
export const hundredths = ifMeasured((value) =>
  value > 0 && value < 0.005 ? "<0.01" : value.toFixed(2),
);
export const percent = ifMeasured((part) => `${Math.round(part * 100)}%`);
export const factor = ifMeasured((value) => `${value.toFixed(value < 10 ? 2 : 0)}×`);

export const cores = ifMeasured((value) => {
  const figure = value > 0 && value < 0.001 ? "<0.001" : short(Number(value.toFixed(3)));
  return `${figure} ${figure === "1" ? "core" : "cores"}`;
});

export const bytes = ifMeasured((value) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  return `${short(Math.round(value) / 1024 ** power)} ${BYTE_UNITS[power]}`;
});

export const bandwidth = ifMeasured((value) => `${bytes(value)}/s`);

export const duration = ifMeasured((seconds) => {
  if (seconds < 0.001) return `${short(seconds * 1e6)} µs`;
  return seconds < 1 ? `${short(seconds * 1e3)} ms` : `${short(seconds)} s`;
});

/**
 * A length of time, in whole units.
 * @param {number} seconds
 */
export function elapsed(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  return minutes > 0 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(seconds)} s`;
}

/**
 * A rate at a control point.
 * @param {Figure} figure
 * @param {string | null} unit
 */
export function rate(figure, unit) {
  if (unit === "cores") return cores(figure);
  if (unit === "bytes") return bandwidth(figure);
  return figure === null ? UNKNOWN : `${short(figure)}/s`;
}

/**
 * The local time of day.
 * @param {number} time Milliseconds since 1970.
 */
export const clock = (time) => CLOCK.format(time);

/**
 * Likewise, with the day unless that is today.
 * @param {number} time
 */
export function timestamp(time) {
  const day = DAY.format(time);
  return day === DAY.format(Date.now()) ? clock(time) : `${day} ${clock(time)}`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
