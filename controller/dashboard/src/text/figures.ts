// Figures as text. One that is not measured is "n/a".

export type Figure = number | null;

const UNKNOWN = "n/a";
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SIGNIFICANT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

const ifMeasured = (show: (value: number) => string) => (figure: Figure) =>
  figure === null ? UNKNOWN : show(figure);

const short = (value: number) => (value >= 100 ? WHOLE : SIGNIFICANT).format(value);

export const sum = (one: Figure, other: Figure) =>
  one === null || other === null ? null : one + other;

export const total = (values: number[]) => values.reduce((all, value) => all + value, 0);

export const count = ifMeasured((value) => WHOLE.format(value));
export const plain = ifMeasured(short);
export const factor = ifMeasured((value) => `${value.toFixed(value < 10 ? 1 : 0)}×`);

export const percent = ifMeasured((part) =>
  part > 0 && part < 0.005 ? "<1%" : `${Math.round(part * 100)}%`,
);

export const counted = (number: number, noun: string) =>
  `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const cores = ifMeasured((value) => {
  const figure = value > 0 && value < 0.001 ? "<0.001" : short(Number(value.toFixed(3)));
  return `${figure} ${figure === "1" ? "core" : "cores"}`;
});

export const bytes = ifMeasured((value) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  return `${short(Math.round(value) / 1024 ** power)} ${BYTE_UNITS[power] ?? ""}`;
});

export const bandwidth = ifMeasured((value) => `${bytes(value)}/s`);

export const duration = ifMeasured((seconds) => {
  if (seconds === 0) return "0 s";
  if (seconds < 0.001) return `${short(seconds * 1e6)} µs`;
  if (seconds < 1) return `${short(seconds * 1e3)} ms`;
  if (seconds < 600) return `${short(seconds)} s`;
  return seconds < 7200 ? `${short(seconds / 60)} min` : `${short(seconds / 3600)} h`;
});

/** Seconds of waiting in each second. */
export const waitRate = ifMeasured((seconds) => `${duration(seconds)}/s`);

/** A length of time, in its two largest whole units. */
export function elapsed(length: number): string {
  const seconds = Math.round(length);
  const parts = [
    [Math.floor(seconds / 86_400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "min"],
    [seconds % 60, "s"],
  ] as const;
  const first = parts.findIndex(([number]) => number > 0);
  if (first < 0) return "0 s";
  const shown = parts.slice(first, first + 2).filter(([number]) => number > 0);
  return shown.map(([number, unit]) => `${number} ${unit}`).join(" ");
}

/** A rate at a control point. */
export function rate(figure: Figure, unit: string | null): string {
  if (unit === "cores") return cores(figure);
  if (unit === "bytes") return bandwidth(figure);
  if (unit === "size") return bytes(figure);
  return figure === null ? UNKNOWN : `${short(figure)}/s`;
}
