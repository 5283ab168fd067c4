// The workflows that waited behind a top-level workflow.

import { usePeriodQuery } from "../api/queries";
import { figureColumn, hostColumn, resourceColumn, workflowColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { duration } from "../text/figures";
import { type Waiter, victimsOf } from "../waiters";

export function Victims({ workflow }: { workflow: string }) {
  const query = usePeriodQuery("resources", { workflow: null });
  const period = query.reply?.period;
  return (
    <Panel id="victims" title="Who waited behind it" query={query} period={period}>
      <Table<Waiter>
        id="victims"
        rows={query.reply ? victimsOf(workflow, query.reply) : []}
        keyOf={(row) => `${row.workflow} ${row.host}`}
        order="-wait"
        pageSize={5}
        empty={<Nothing period={period}>Nobody waited behind it</Nothing>}
        columns={[
          workflowColumn(
            (row) => row.workflow,
            (row) => row.host,
          ),
          hostColumn((row) => row.host),
          { ...resourceColumn<Waiter>((row) => row.resource), title: "Mostly for" },
          figureColumn("wait", "Waited", (row) => row.behindOthers, duration),
        ]}
      />
    </Panel>
  );
}
