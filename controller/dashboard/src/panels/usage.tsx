// CPU, disk and network over time, stacked by workflow.

import { useMemo } from "preact/hooks";
import type { SeriesReply, SeriesStep } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { Chart } from "../chart/chart";
import { Legend } from "../chart/legend";
import { marksOf, usageData } from "../chart/replies";
import { Panel } from "../components/panel";
import { bandwidth, cores, plain, sum } from "../text/figures";
import { stepNote } from "./timeline";

const BYTES_AXIS = { format: bandwidth, least: 64 * 1024, binary: true };

const CHARTS = [
  {
    id: "cpu-chart",
    title: "CPU cores",
    axis: { format: plain, least: 0.1 },
    format: cores,
    rateOf: (step: SeriesStep) => step.cpu_cores,
  },
  {
    id: "disk-chart",
    title: "Disk, read and written",
    axis: BYTES_AXIS,
    format: bandwidth,
    rateOf: (step: SeriesStep) =>
      sum(step.disk_read_bytes_per_second, step.disk_write_bytes_per_second),
  },
  {
    id: "network-chart",
    title: "Network, in and out",
    axis: BYTES_AXIS,
    format: bandwidth,
    rateOf: (step: SeriesStep) =>
      sum(step.net_sent_bytes_per_second, step.net_received_bytes_per_second),
  },
];

export function Usage({ query }: { query: Query<SeriesReply> }) {
  const { reply } = query;
  const data = useMemo(() => CHARTS.map((it) => reply && usageData(reply, it.rateOf)), [reply]);
  const gaps = marksOf(reply?.period.missing ?? [], reply?.period);
  return (
    <Panel
      id="usage"
      title="Usage over time"
      note={stepNote(reply?.step_seconds)}
      query={query}
      period={reply?.period}
      keepsChildren
      wide
    >
      <div class="charts">
        {CHARTS.map((chart, at) => (
          <Chart key={chart.id} {...chart} data={data[at] ?? null} gaps={gaps} />
        ))}
      </div>
      <Legend layers={data[0]?.layers} />
    </Panel>
  );
}
