// Draws a chart's axes and layers with uPlot.

import uPlot from "uplot";

import type { Figure } from "../text/figures";
import { clock, day } from "../text/times";
import { type ChartData, type Layer, spanOfStep, stack } from "./data";

/** The room around the plot, in CSS pixels. */
export const MARGINS = { top: 12, right: 8, bottom: 26, left: 72 };

export interface Axis {
  /** For a tick. */
  format: (value: number) => string;
  /** The axis reaches at least this high, so that noise does not look like load. */
  least: number;
  /** Whether ticks are round in powers of two. */
  binary?: boolean;
}

const FONT = "11px system-ui, sans-serif";
const POWERS_OF_TWO = Array.from({ length: 56 }, (_, power) => 2 ** power);
const DAY_SECONDS = 86_400;
const TICK_SECONDS = [
  ...[1, 60].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((hours) => hours * 3600),
  ...[1, 2, 5, 10, 30, 90, 180, 365].map((days) => days * DAY_SECONDS),
];

function stripes(colour: string): CanvasPattern | string {
  const size = Math.round(6 * devicePixelRatio);
  const tile = Object.assign(document.createElement("canvas"), { width: size, height: size });
  const context = tile.getContext("2d");
  if (!context) return colour;
  context.fillStyle = colour;
  context.fillRect(0, 0, size, size);
  context.fillStyle = "rgb(255 255 255 / 55%)";
  context.fillRect(0, 0, size, size / 3);
  return context.createPattern(tile, "repeat") ?? colour;
}

/** A value is the mean of its whole step, so it is drawn flat across it. */
function pathOf(plot: uPlot, data: ChartData, values: Figure[], filled: boolean): Path2D {
  const path = new Path2D();
  const pixel = (value: number, scale: string) => Math.round(plot.valToPos(value, scale, true));
  values.forEach((value, step) => {
    if (value === null) return;
    const { from, to } = spanOfStep(data, step);
    const [left, right, y] = [pixel(from / 1000, "x"), pixel(to / 1000, "x"), pixel(value, "y")];
    if (filled) {
      path.rect(left, y, right - left, pixel(0, "y") - y);
    } else {
      if (typeof values[step - 1] === "number") path.lineTo(left, y);
      else path.moveTo(left, y);
      path.lineTo(right, y);
    }
  });
  return path;
}

function timeTick(seconds: number, interval: number): string {
  const time = clock(1000 * seconds);
  if (interval >= DAY_SECONDS || time === "00:00:00") return day(1000 * seconds);
  return interval < 60 ? time : time.slice(0, -":00".length);
}

/** Fills `parent`. The caller destroys the plot. */
export function draw(parent: HTMLElement, data: ChartData, axis: Axis, stacked: boolean): uPlot {
  const theme = getComputedStyle(parent);
  const grid = { stroke: theme.getPropertyValue("--border"), width: 1 };
  const common = { stroke: theme.getPropertyValue("--quiet"), font: FONT, ticks: { show: false } };
  const heights = stacked ? stack(data) : data.layers.map((layer) => layer.values);
  const highest = Math.max(axis.least, ...heights.flat().map((value) => value ?? 0));

  const seriesOf = ({ colour, striped }: Layer, values: Figure[]): uPlot.Series => ({
    ...(stacked
      ? { fill: striped ? stripes(colour) : colour, width: 0 }
      : { stroke: colour, width: 2 }),
    points: { show: false },
    paths: (plot) => ({ [stacked ? "fill" : "stroke"]: pathOf(plot, data, values, stacked) }),
  });
  // Each layer is filled down to zero, so the highest is drawn first.
  const series = data.layers.map((layer, at) => seriesOf(layer, heights[at] ?? [])).reverse();
  const times = data.measured.map((_, step) => (data.start + step * data.stepMs) / 1000);

  const options: uPlot.Options = {
    width: parent.clientWidth,
    height: parent.clientHeight,
    padding: [MARGINS.top, MARGINS.right, 0, 0],
    cursor: { show: false },
    legend: { show: false },
    scales: {
      x: { range: [data.span.from / 1000, data.span.to / 1000] },
      y: { range: [0, highest * 1.05] },
    },
    axes: [
      {
        ...common,
        size: MARGINS.bottom,
        space: 64,
        gap: 7,
        incrs: TICK_SECONDS,
        grid: { show: false },
        filter: (plot, ticks) =>
          // A label at the very edge would be cut off.
          ticks.map((it) => (plot.valToPos(it, "x") < plot.width - MARGINS.left - 28 ? it : null)),
        values: (_plot, ticks: Figure[], _axis, _space, interval) =>
          ticks.map((it) => (it === null || it % 1 !== 0 ? "" : timeTick(it, interval))),
      },
      {
        ...common,
        size: MARGINS.left,
        space: 32,
        grid,
        incrs: axis.binary ? POWERS_OF_TWO : undefined,
        values: (_plot, ticks) => ticks.map((it) => (it === 0 ? "0" : axis.format(it))),
      },
    ],
    series: [{}, ...series],
  };
  return new uPlot(options, [times, ...heights.toReversed()], parent);
}
