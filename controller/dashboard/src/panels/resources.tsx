// Each resource's slowdown on each host, and whose load is on it.

import type { ResourceSummary, ResourcesReply } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { Badge } from "../components/badge";
import { Shares, sharesOf } from "../components/bars";
import { Detail, hostColumn, resourceColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { useDashboard } from "../context";
import { factor } from "../text/figures";

/** With no query, it shows the summary's rows. */
export function Resources({ query }: { query: Query<ResourcesReply> | null }) {
  const { view, summary } = useDashboard();
  const reply = query?.reply;
  const period = query ? reply?.period : summary.period;
  const rows = query ? reply?.summaries : summary.resources;
  return (
    <Panel
      id="resources"
      title="Resources"
      about="A slowdown of 3× means that work took three times as long as it would with no queue."
      note={!query && "the worst, in the last 10 s"}
      query={query ?? undefined}
      period={period}
      wide
    >
      <Table<ResourceSummary>
        id="resources"
        rows={rows ?? []}
        keyOf={(row) => `${row.name} ${row.host}`}
        order="-slowdown"
        pageSize={5}
        empty={<Nothing period={period}>No resource was in use</Nothing>}
        columns={[
          resourceColumn((row) => row.name),
          view.host === null && hostColumn((row) => row.host),
          {
            id: "slowdown",
            title: "Slowdown",
            kind: "figure",
            value: (row) => row.slowdown,
            cell: ({ slowdown, overloaded, threshold }) => (
              <>
                {factor(slowdown)}
                <div>{overloaded && <Badge tone="warn">overloaded</Badge>}</div>
                <Detail
                  text={!overloaded && (slowdown ?? 0) > threshold ? "little waiting" : null}
                />
              </>
            ),
          },
          {
            id: "load",
            title: "Used by",
            kind: "wide",
            value: (row) => row.workflows.map((it) => it.workflow).join(" "),
            cell: (row) => <Shares shares={sharesOf(row.workflows)} host={row.host} />,
          },
        ]}
      />
    </Panel>
  );
}
