// A workflow's waits at each resource, with those of the backends that it calls.

import type { ExplainReply, Wait } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { causesOf } from "../causes";
import { Shares } from "../components/bars";
import { Detail, figureColumn, hostColumn, workflowColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { duration } from "../text/figures";
import { describeResource } from "../text/resources";

const placeOf = ({ resource, point }: Wait) => (point === null ? resource : `${point} limit`);

export function WorkflowWaits({ query }: { query: Query<ExplainReply> }) {
  const { waits = [], backend_waits: backends = [], period } = query.reply ?? {};
  const hasBackends = backends.length > 0;
  return (
    <Panel
      id="waits"
      title="Waits by resource"
      about={hasBackends && "With those of its backends, whose waits are their callers' too."}
      query={query}
      period={period}
    >
      <Table<Wait>
        id="waits"
        rows={[...waits, ...backends]}
        keyOf={(row) => [row.workflow, row.host, placeOf(row)].join(" ")}
        order="-wait"
        pageSize={5}
        empty={<Nothing period={period}>It used no resource</Nothing>}
        columns={[
          hasBackends &&
            workflowColumn<Wait>(
              (row) => row.workflow,
              (row) => row.host,
            ),
          {
            id: "resource",
            title: "Resource",
            value: placeOf,
            cell: (row) => (
              <>
                {placeOf(row)}
                <Detail text={row.point === null ? describeResource(row.resource) : null} />
              </>
            ),
          },
          hostColumn((row) => row.host),
          figureColumn("wait", "Waited", (row) => row.seconds, duration),
          figureColumn("served", "Served", (row) => row.service_seconds, duration),
          {
            id: "behind",
            title: "Behind",
            kind: "wide",
            value: (row) => row.behind.map((it) => it.workflow).join(" "),
            cell: (row) => row.seconds > 0 && <Shares shares={causesOf([row])} host={row.host} />,
          },
        ]}
      />
    </Panel>
  );
}
