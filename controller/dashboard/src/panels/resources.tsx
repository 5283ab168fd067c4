// Each resource's slowdown on each host, and whose load is on it.

import type { ResourceRow, ResourceSummary, ResourcesReply } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { Badge } from "../components/badge";
import { Shares, sharesOf } from "../components/bars";
import { Detail, hostColumn, resourceColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { useDashboard } from "../context";
import { factor, total } from "../text/figures";

/** In seconds a second. With less waiting, a high slowdown comes from a few stray operations. */
const LEAST_OVERLOAD = 0.02;

function summarize({ workflows, ...row }: ResourceRow, seconds: number): ResourceSummary {
  const load = total(workflows.map((user) => user.load_seconds));
  const wait = total(workflows.map((user) => user.wait_seconds - user.wait_at_limit_seconds));
  const loaders = workflows.filter((user) => user.load_seconds > 0).slice(0, 10);
  return {
    ...row,
    workflows: loaders.map((user) => ({ workflow: user.name, share: user.load_seconds / load })),
    overloaded: (row.slowdown ?? 0) > row.threshold && wait >= LEAST_OVERLOAD * seconds,
  };
}

/** With no query, it shows the summary's rows. */
export function Resources({ query }: { query: Query<ResourcesReply> | null }) {
  const { view, summary } = useDashboard();
  const reply = query?.reply;
  const period = query ? reply?.period : summary.period;
  const rows = query
    ? reply?.resources.map((row) => summarize(row, reply.seconds))
    : summary.resources;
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
