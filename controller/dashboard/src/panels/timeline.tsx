// Waits over time, and a workflow's response times.

import { useMemo } from "preact/hooks";
import type { Incident, TimelineReply } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { Chart } from "../chart/chart";
import { Legend } from "../chart/legend";
import { latencyData, marksOf, waitData } from "../chart/replies";
import { colourOf } from "../colours";
import { Panel } from "../components/panel";
import { useDashboard } from "../context";
import { duration, elapsed, waitRate } from "../text/figures";

const WAIT_AXIS = { format: waitRate, least: 0.05 };
const LATENCY_AXIS = { format: duration, least: 0.001 };

export const stepNote = (seconds?: number) =>
  seconds === undefined ? null : `steps of ${elapsed(seconds)} · drag to zoom`;

interface Props {
  query: Query<TimelineReply>;
  incidents?: Incident[];
}

export function Timeline({ query, incidents = [] }: Props) {
  const { workflow } = useDashboard().view;
  const { reply } = query;
  const waits = useMemo(() => reply && waitData(reply), [reply]);
  const latency = useMemo(() => {
    const isTimed = reply?.steps.some((step) => step.p99_seconds !== null);
    return reply && workflow && isTimed ? latencyData(reply, colourOf(workflow)) : null;
  }, [reply, workflow]);
  const marks = {
    gaps: marksOf(reply?.period.missing ?? [], reply?.period),
    incidents: marksOf(incidents, reply?.period),
  };
  const about = workflow
    ? `Each layer is a cause of the waits of ${workflow}.`
    : "Each layer is a workflow that others held up. Open one to see who they were.";
  return (
    <Panel
      id="timeline"
      title="Waits over time"
      about={`${about}${marks.incidents.length > 0 ? " Red bars mark incidents." : ""}`}
      note={stepNote(reply?.step_seconds)}
      query={query}
      period={reply?.period}
      keepsChildren
      wide
    >
      <div class="charts">
        <div>
          <Chart
            id="wait-chart"
            title={workflow ? "Time waiting, by cause" : "Time waiting behind others"}
            data={waits}
            axis={WAIT_AXIS}
            format={waitRate}
            {...marks}
          />
          <Legend layers={waits?.layers} />
        </div>
        {latency && (
          <div>
            <Chart
              id="latency-chart"
              title="Response time"
              data={latency}
              axis={LATENCY_AXIS}
              format={duration}
              lines
              {...marks}
            />
            <Legend layers={latency.layers} />
          </div>
        )}
      </div>
    </Panel>
  );
}
