// All of a workflow's waiting, by culprit or other cause.

import type { ExplainReply } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { type Cause, causesOf } from "../causes";
import { Bar, CauseName } from "../components/bars";
import { figureColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { duration, percent } from "../text/figures";

export function Causes({ query }: { query: Query<ExplainReply> }) {
  const { waits = [], period } = query.reply ?? {};
  return (
    <Panel id="causes" title="Culprits and other causes" query={query} period={period}>
      <Table<Cause>
        id="causes"
        rows={causesOf(waits)}
        keyOf={(row) => row.label}
        order="-wait"
        pageSize={5}
        empty={<Nothing period={period}>It did not wait</Nothing>}
        columns={[
          {
            id: "cause",
            title: "Waited behind",
            value: (row) => row.label,
            cell: (row) => <CauseName cause={row} />,
          },
          figureColumn("wait", "Time", (row) => row.seconds, duration),
          {
            id: "share",
            title: "Share of its waits",
            kind: "wide",
            cell: (row) => (
              <div class="beside">
                <span class="figure">{percent(row.share)}</span>
                <Bar parts={[row]} />
              </div>
            ),
          },
        ]}
      />
    </Panel>
  );
}
