// What the policy has done, with its evidence.

import type { DecisionRow, LimitRow } from "tenantry-api";

import { usePeriodQuery, useWantsDetail } from "../api/queries";
import { Badge, type Tone } from "../components/badge";
import { Detail, workflowColumn } from "../components/columns";
import { Panel } from "../components/panel";
import { Table } from "../components/table";
import { useDashboard } from "../context";
import { plain, rate } from "../text/figures";
import { timestamp } from "../text/times";

const TONES: Partial<Record<string, Tone>> = {
  throttle: "warn",
  release: "good",
  refuse: "bad",
  "give-up": "bad",
};

/** A decision has no units. A daemon's point has the unit of any limit at it. */
const KERNEL_UNITS: Partial<Record<string, string>> = {
  cpu: "cores",
  "disk-read": "bytes",
  "disk-write": "bytes",
  "disk-iops": "operations",
  "net-out": "bytes",
  "net-in": "bytes",
  cache: "size",
  "memory-low": "size",
};

function changeIn({ resource, host, limits }: DecisionRow, known: LimitRow[]): string {
  const rates = limits.map(({ point, rate: figure }) => {
    const unit = KERNEL_UNITS[point] ?? known.find((it) => it.point === point)?.unit;
    const amount = unit ? rate(figure, unit) : `${plain(figure)} units/s`;
    return point === "cpu" ? amount : `${amount} at ${point}`;
  });
  const place = resource === null ? `on ${host}` : `${resource} on ${host}`;
  return rates.length > 0 ? `${place}, to ${rates.join(", ")}` : place;
}

export function Decisions() {
  const { view, summary } = useDashboard();
  const enabled = useWantsDetail() || view.workflow !== null;
  const query = usePeriodQuery("decisions", {}, { enabled });
  // Several decisions can have the same time, so rows sort by their place in the reply.
  const decisions = enabled ? (query.reply?.decisions ?? []) : summary.decisions.toReversed();
  const rows = decisions.map((row, number) => ({ ...row, number }));
  const empty = `No decision is recorded in this period.${summary.policy ? "" : " No policy is running."}`;
  return (
    <Panel
      id="decisions"
      title="Policy decisions"
      note={enabled ? "in this period" : "the latest"}
      query={enabled ? query : undefined}
      wide
    >
      <Table<DecisionRow & { number: number }>
        id="decisions"
        rows={rows}
        keyOf={(row) => String(row.number)}
        order="-time"
        pageSize={5}
        empty={<p class="empty">{empty}</p>}
        columns={[
          {
            id: "time",
            title: "Time",
            kind: "time",
            value: (row) => row.number,
            cell: (row) => timestamp(row.time),
          },
          {
            id: "action",
            title: "Action",
            value: (row) => row.action,
            cell: ({ action, shadow }) => (
              <Badge tone={TONES[action]}>{shadow ? `${action}, in shadow` : action}</Badge>
            ),
          },
          workflowColumn((row) => row.workflow),
          {
            id: "reason",
            title: "What and why",
            kind: "wide",
            value: (row) => `${row.resource ?? ""} ${row.host} ${row.reason}`,
            cell: (row) => (
              <>
                {changeIn(row, summary.limits)}
                <Detail text={row.reason} />
              </>
            ),
          },
        ]}
      />
    </Panel>
  );
}
