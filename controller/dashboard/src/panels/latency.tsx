// The response times of the workflows that serve requests.

import type { LatencyRow } from "tenantry-api";

import { usePeriodQuery } from "../api/queries";
import { Detail, figureColumn } from "../components/columns";
import { WorkflowLink } from "../components/links";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { count, duration } from "../text/figures";

function noteOn({ reason, unanswered, pending }: LatencyRow): string {
  const parts = [
    reason,
    unanswered > 0 && `${count(unanswered)} unanswered`,
    pending > 0 && `${count(pending)} pending`,
  ];
  return parts.filter(Boolean).join(", ");
}

export function Latency() {
  const query = usePeriodQuery("latency");
  const { workflows = [], period } = query.reply ?? {};
  return (
    <Panel
      id="latency"
      title="Response times"
      about="99% of the requests took no longer than the p99."
      query={query}
      period={period}
    >
      <Table<LatencyRow>
        id="latency"
        rows={workflows}
        keyOf={(row) => row.name}
        order="-p99"
        empty={<Nothing period={period}>No request was timed</Nothing>}
        columns={[
          {
            id: "workflow",
            title: "Workflow",
            value: (row) => row.name,
            cell: (row) => (
              <>
                <WorkflowLink name={row.name} />
                <Detail text={noteOn(row)} />
              </>
            ),
          },
          figureColumn("requests", "Requests", (row) => row.requests, count),
          figureColumn("median", "Median", (row) => row.p50_seconds, duration),
          figureColumn("p99", "p99", (row) => row.p99_seconds, duration),
          figureColumn("max", "Longest", (row) => row.max_seconds, duration),
        ]}
      />
    </Panel>
  );
}
