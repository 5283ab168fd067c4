// Turns the controller's replies into chart data.

import type { Period, SeriesReply, SeriesStep, TimelineReply, TimelineRow } from "tenantry-api";

import { CAUSE_LABELS } from "../causes";
import { GREYS, colourOf } from "../colours";
import { type Figure, counted } from "../text/figures";
import type { Span } from "../view/period";
import { type ChartData, withStripes } from "./data";

/** The most marks of one kind on a chart. */
const MAX_MARKS = 200;

export const spanOfTimes = ({ from, to }: { from: string; to: string }): Span => ({
  from: Date.parse(from),
  to: Date.parse(to),
});

/** The spans that are on the chart, with those that overlap joined. */
export function marksOf(items: { from: string; to: string }[], period?: Period): Span[] {
  if (!period) return [];
  const whole = spanOfTimes(period);
  const slack = (whole.to - whole.from) / MAX_MARKS;
  const marks: Span[] = [];
  for (const span of items.map(spanOfTimes).sort((one, other) => one.from - other.from)) {
    if (span.to <= whole.from || span.from >= whole.to) continue;
    const last = marks.at(-1);
    if (last && span.from <= last.to + slack) last.to = Math.max(last.to, span.to);
    else marks.push(span);
  }
  return marks;
}

/** The axis ends with the last step, since the moment after it is not missing but yet to come. */
function axisOf(reply: SeriesReply | TimelineReply, measured: boolean[]) {
  const [start, stepMs] = [Date.parse(reply.start), 1000 * reply.step_seconds];
  const { from, to } = spanOfTimes(reply.period);
  const end = start + measured.length * stepMs;
  return { span: { from, to: end > from ? Math.min(to, end) : to }, start, stepMs, measured };
}

const workflowLayer = (name: string) => ({ label: name, workflow: name, colour: colourOf(name) });

/** With no rows, only the period's gaps tell an idle step from one that was not measured. */
function coverageOf({ period, start, step_seconds }: SeriesReply): boolean[] {
  const [first, stepMs] = [Date.parse(start), 1000 * step_seconds];
  const gaps = period.missing.map(spanOfTimes);
  return Array.from({ length: Math.ceil((Date.parse(period.to) - first) / stepMs) }, (_, step) => {
    const middle = first + (step + 0.5) * stepMs;
    return period.measured && !gaps.some(({ from, to }) => from <= middle && middle < to);
  });
}

export function usageData(reply: SeriesReply, rateOf: (step: SeriesStep) => Figure): ChartData {
  // By name, so that layers do not change places between refreshes.
  const rows = reply.workflows.toSorted((one, other) => one.name.localeCompare(other.name));
  const layers = withStripes(
    rows.map(({ name, steps }) => ({ ...workflowLayer(name), values: steps.map(rateOf) })),
  );
  if (reply.rest_count > 0) {
    const label = counted(reply.rest_count, "other");
    layers.push({ label, workflow: null, colour: GREYS.rest, values: reply.rest.map(rateOf) });
  }
  const isKnown = (step: number) => layers.some((it) => typeof it.values[step] === "number");
  const measured = layers[0]?.values.map((_, step) => isKnown(step)) ?? coverageOf(reply);
  return { ...axisOf(reply, measured), layers };
}

function waitLayer({ kind, name, wait: values }: TimelineRow) {
  if (kind === "limit" || kind === "itself" || kind === "memory") {
    return { label: CAUSE_LABELS[kind], workflow: null, colour: GREYS[kind], values };
  }
  if (name !== null) return { ...workflowLayer(name), values };
  return { label: "other workflows", workflow: null, colour: GREYS.rest, values };
}

export function waitData(reply: TimelineReply): ChartData {
  const measured = reply.steps.map((step) => step.hosts > 0);
  const layers = reply.waits
    .map(waitLayer)
    .map((it) => ({ ...it, values: it.values.map((wait, step) => (measured[step] ? wait : null)) }))
    .sort(
      (one, other) =>
        Number(one.workflow === null) - Number(other.workflow === null) ||
        one.label.localeCompare(other.label),
    );
  return { ...axisOf(reply, measured), layers: withStripes(layers) };
}

export function latencyData(reply: TimelineReply, colour: string): ChartData {
  const { steps } = reply;
  const layers = [
    { label: "p99", workflow: null, colour, values: steps.map((it) => it.p99_seconds) },
    {
      label: "median",
      workflow: null,
      colour: GREYS.itself,
      values: steps.map((it) => it.p50_seconds),
    },
  ];
  return {
    ...axisOf(
      reply,
      steps.map((step) => step.hosts > 0),
    ),
    layers,
  };
}
