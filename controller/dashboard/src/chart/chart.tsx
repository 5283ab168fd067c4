// A chart over time, with its gaps, its incidents, and the values under the cursor.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { Swatch } from "../components/links";
import type { Figure } from "../text/figures";
import { range } from "../text/times";
import type { Span } from "../view/period";
import { type ChartData, meanAndPeak, spanOfStep, stack, stepAt, unmeasuredSpans } from "./data";
import { type Axis, MARGINS, draw } from "./plot";
import { useSelection } from "./use-selection";

interface Props {
  id: string;
  title: string;
  /** Null until the reply has come. */
  data: ChartData | null;
  axis: Axis;
  format: (figure: Figure) => string;
  /** Lines that do not add up, in place of stacked layers. */
  lines?: boolean;
  /** Where some hosts have no data. */
  gaps?: Span[];
  incidents?: Span[];
}

const KEYS = "← → move, with Shift select, Enter zooms in, − zooms out";
/** The part of the chart's width that a gap needs to hold its label. */
const LABELLED_GAP = 0.3;
const INSET = [MARGINS.top, MARGINS.right, MARGINS.bottom, MARGINS.left].join("px ") + "px";

function Plot({ data, axis, stacked }: { data: ChartData; axis: Axis; stacked: boolean }) {
  const parent = useRef<HTMLDivElement>(null);
  const [appearance, setAppearance] = useState("");
  useLayoutEffect(() => {
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    const update = () => setAppearance(`${parent.current?.clientWidth ?? 0} ${scheme.matches}`);
    const observer = new ResizeObserver(update);
    if (parent.current) observer.observe(parent.current);
    scheme.addEventListener("change", update);
    return () => {
      observer.disconnect();
      scheme.removeEventListener("change", update);
    };
  }, []);
  useLayoutEffect(() => {
    if (!parent.current || !appearance) return;
    const plot = draw(parent.current, data, axis, stacked);
    return () => plot.destroy();
  }, [data, axis, stacked, appearance]);
  return <div class="plot" ref={parent} aria-hidden="true" />;
}

function Values({ data, step, format }: { data: ChartData; step: number } & Pick<Props, "format">) {
  const { from, to } = spanOfStep(data, step);
  const rows = data.layers
    .map((layer) => ({ ...layer, value: layer.values[step] ?? null }))
    .filter(({ value }) => value)
    .sort((one, other) => (other.value ?? 0) - (one.value ?? 0));
  return (
    <>
      <strong>{range(from, to)}</strong>
      {rows.length === 0 && <div>{data.measured[step] ? "none" : "not measured"}</div>}
      {rows.map(({ label, colour, striped, value }) => (
        <div key={label}>
          <span>
            <Swatch colour={colour} striped={striped} />
            {label}
          </span>{" "}
          <span class="figure">{format(value)}</span>
        </div>
      ))}
    </>
  );
}

function headline(data: ChartData, { format, lines }: Props): string {
  const [first] = data.layers;
  if (!data.measured.includes(true)) return "not measured";
  if (lines && first) return `highest ${first.label} ${format(meanAndPeak(first.values).peak)}`;
  const { mean, peak } = meanAndPeak(stack(data).at(-1) ?? [0]);
  return `mean ${format(mean)} · peak ${format(peak)}`;
}

export function Chart(props: Props) {
  const { id, title, data, axis, format, lines = false, gaps = [], incidents = [] } = props;
  const { selection, handlers } = useSelection(data);
  const partAt = (time: number) =>
    data ? Math.min(Math.max((time - data.span.from) / (data.span.to - data.span.from), 0), 1) : 0;
  const widthOf = ({ from, to }: Span) => partAt(to) - partAt(from);
  const mark = (kind: string, span: Span, label?: string) =>
    widthOf(span) > 0 && (
      <div
        class={kind}
        style={{ left: `${100 * partAt(span.from)}%`, width: `${100 * widthOf(span)}%` }}
      >
        {widthOf(span) > LABELLED_GAP && label}
      </div>
    );
  const step = data && selection && stepAt(data, selection.cursor);
  const selected = selection?.anchor && {
    from: Math.min(selection.anchor, selection.cursor),
    to: Math.max(selection.anchor, selection.cursor),
  };

  return (
    <figure id={id} class="chart">
      <figcaption>
        <h3>{title}</h3>
        <span class="headline">{data && headline(data, props)}</span>
      </figcaption>
      <div class="frame">
        {data && <Plot data={data} axis={axis} stacked={!lines} />}
        <div
          class="area"
          style={{ inset: INSET }}
          tabIndex={0}
          role="application"
          aria-label={`Chart: ${title}. Keys: ${KEYS}`}
          {...handlers}
        >
          {data && unmeasuredSpans(data).map((span) => mark("unmeasured", span, "not measured"))}
          {gaps.map((span) => mark("gap", span))}
          {incidents.map((span) => mark("incident", span))}
          {selected ? mark("selected", selected) : null}
          {data && step !== null && mark("cursor", spanOfStep(data, step))}
          <div role="status">
            {data && selection && step !== null && (
              <div
                class={`tooltip ${partAt(selection.cursor) < 0.4 ? "after" : "before"}`}
                style={{ left: `${100 * partAt(selection.cursor)}%` }}
              >
                {selected ? (
                  <strong>Zoom to {range(selected.from, selected.to)}</strong>
                ) : (
                  <Values data={data} step={step} format={format} />
                )}
              </div>
            )}
          </div>
        </div>
        <p class="keys" aria-hidden="true">
          {KEYS}
        </p>
      </div>
    </figure>
  );
}
