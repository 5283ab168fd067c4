// How Chart.js draws a stack of rates over time.

import { clock } from "./format.js";

const LABEL = "#8d99ab";
const GRID = "#ffffff10";
/** Round distances between the times on an axis, in seconds. */
const TIME_STEPS = [60, 300, 900, 7200, 21_600];
const MAX_TIMES = 5;
const MAX_LEVELS = 4;

/**
 * @typedef {object} Measure
 * @property {string} title
 * @property {string} note
 * @property {(step: Step) => Figure} of
 * @property {(figure: Figure) => string} show
 * @property {(figure: Figure) => string} tick
 * @property {number} least The axis reaches this far at least, so that noise looks like noise.
 * @property {number} base Of its units.
 */

/**
 * @param {Measure} measure
 * @returns {import("chart.js").ChartOptions<"line">}
 */
export function chartOptions({ show, tick, least, base }) {
  const font = () => {
    const { fontFamily, fontSize } = getComputedStyle(document.body);
    return { family: fontFamily, size: Math.round(0.8 * parseFloat(fontSize)) };
  };
  return {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    elements: { point: { radius: dotIfAlone, hoverRadius: 3 }, line: { borderWidth: 1.25 } },
    plugins: {
      legend: { display: false },
      tooltip: {
        itemSort: (a, b) => b.datasetIndex - a.datasetIndex,
        filter: (item) => Boolean(item.parsed.y),
        callbacks: {
          title: ([item]) => (item ? clock(item.parsed.x ?? 0) : ""),
          label: (item) => ` ${item.dataset.label}: ${show(item.parsed.y)}`,
        },
      },
    },
    scales: {
      x: {
        type: "linear",
        grid: { display: false },
        border: { color: GRID },
        afterBuildTicks: (axis) => (axis.ticks = times(axis.min, axis.max)),
        // Otherwise the plot would narrow whenever a label passes its end.
        afterFit: (axis) => (axis.paddingRight = 1.5 * font().size),
        ticks: {
          color: LABEL,
          font,
          maxRotation: 0,
          callback: (time) => clock(Number(time)).slice(0, 5),
        },
      },
      y: {
        stacked: true,
        min: 0,
        suggestedMax: least,
        grid: { color: GRID, drawTicks: false },
        border: { display: false },
        afterBuildTicks: (axis) => {
          axis.ticks = levels(axis.max, base);
          axis.max = axis.ticks[axis.ticks.length - 1].value;
        },
        bounds: "data",
        ticks: { color: LABEL, font, padding: 6, callback: (level) => tick(Number(level)) },
      },
    },
  };
}

/**
 * A step with no neighbour makes no line.
 * @param {import("chart.js").ScriptableContext<"line">} point
 */
function dotIfAlone({ dataset, dataIndex }) {
  const has = (/** @type {number} */ step) => typeof dataset?.data[step] === "number";
  return has(dataIndex - 1) || has(dataIndex + 1) ? 0 : 2;
}

/**
 * Round times between two others.
 * @param {number} first
 * @param {number} last
 */
function times(first, last) {
  const fits = TIME_STEPS.find((seconds) => last - first <= MAX_TIMES * seconds * 1000);
  const step = 1000 * (fits ?? 86_400);
  const offset = 60_000 * new Date(last).getTimezoneOffset();
  const ticks = [];
  for (
    let value = Math.ceil((first - offset) / step) * step + offset;
    value <= last;
    value += step
  ) {
    ticks.push({ value });
  }
  return ticks;
}

/**
 * Levels from 0 to at least `top`, which are round in units that grow by `base`.
 * @param {number} top
 * @param {number} base
 */
function levels(top, base) {
  const least = top / MAX_LEVELS;
  const unit = base ** Math.floor(Math.log(least) / Math.log(base));
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 512].map((multiple) => multiple * unit);
  const step = steps.find((one) => one >= least) ?? base * unit;
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, index) => ({ value: index * step }));
}
