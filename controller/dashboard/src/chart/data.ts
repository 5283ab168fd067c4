// What a chart shows, and the sums that it needs.

import { type Figure, total } from "../text/figures";
import type { Span } from "../view/period";

export interface Layer {
  label: string;
  /** The workflow that the legend links to, if it is one. */
  workflow: string | null;
  colour: string;
  /** Tells it from another layer that has the same colour. */
  striped?: boolean;
  /** One for each step. */
  values: Figure[];
}

export interface ChartData {
  /** What the time axis covers. */
  span: Span;
  start: number;
  stepMs: number;
  /** For each step, whether anything was recorded. */
  measured: boolean[];
  layers: Layer[];
}

/** Stripes each layer whose colour is also that of a name before it in the alphabet. */
export function withStripes(layers: Layer[]): Layer[] {
  return layers.map((layer) => ({
    ...layer,
    striped: layers.some((it) => it.colour === layer.colour && it.label < layer.label),
  }));
}

/** The top edge of each layer, when each lies on the one before. */
export function stack({ layers, measured }: ChartData): Figure[][] {
  let below = measured.map(() => 0);
  return layers.map(({ values }) => {
    below = below.map((height, step) => height + (values[step] ?? 0));
    return below.map((height, step) => (measured[step] ? height : null));
  });
}

/** Steps that were not measured are left out, and not taken for zero. */
export function meanAndPeak(values: Figure[]): { mean: Figure; peak: Figure } {
  const known = values.filter((value) => value !== null);
  if (known.length === 0) return { mean: null, peak: null };
  return { mean: total(known) / known.length, peak: Math.max(...known) };
}

export function spanOfStep({ start, stepMs, span }: ChartData, step: number): Span {
  const from = start + step * stepMs;
  return { from: Math.max(from, span.from), to: Math.min(from + stepMs, span.to) };
}

/** The step at this time, or the nearest one on the time axis. */
export function stepAt({ start, stepMs, span, measured }: ChartData, time: number): number {
  const onAxis = Math.min(Math.max(time, span.from), span.to - 1);
  return Math.max(0, Math.min(Math.floor((onAxis - start) / stepMs), measured.length - 1));
}

/** The parts of the time axis for which no step has data. */
export function unmeasuredSpans(data: ChartData): Span[] {
  const gaps: Span[] = [];
  let from = data.span.from;
  data.measured.forEach((isMeasured, step) => {
    if (!isMeasured) return;
    const known = spanOfStep(data, step);
    if (known.from > from) gaps.push({ from, to: known.from });
    from = Math.max(from, known.to);
  });
  return from < data.span.to ? [...gaps, { from, to: data.span.to }] : gaps;
}
