// Who waits, on which host, and what `explain` gives as the cause.

import type { ResourcesReply, SummaryReply } from "tenantry-api";

import { usePeriodQuery } from "../api/queries";
import type { Query } from "../api/use-poll";
import { causesOf } from "../causes";
import { Shares } from "../components/bars";
import { Detail, figureColumn, hostColumn, workflowColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { useDashboard } from "../context";
import { duration, total } from "../text/figures";
import type { Period } from "../view/period";
import { type Waiter, waitersIn, waitersOfSummary } from "../waiters";

const SUMMARY_PERIOD: Period = { kind: "last", seconds: 10 };
const INTERVAL_MS = 4000;

/**
 * Time at a workflow's own limit is no wait for a resource, yet may be nearly all of its waiting.
 * So each row on show asks its host for the whole picture.
 */
function Causes({ row: { workflow, host }, period }: { row: Waiter; period: Period }) {
  const options = { period, shortestMs: INTERVAL_MS };
  const { reply, problem } = usePeriodQuery("explain", { workflow, host }, options);
  if (!reply) return <span class="quiet">{problem ? "n/a" : "Loading…"}</span>;
  const causes = causesOf(reply.waits);
  if (causes.length === 0) return <span class="quiet">n/a</span>;
  return (
    <>
      <Shares shares={causes} host={host} />
      <Detail text={`of ${duration(total(causes.map((it) => it.seconds)))} in all`} />
    </>
  );
}

function rowsOf(query: Query<ResourcesReply> | null, summary: SummaryReply): Waiter[] {
  if (!query) return waitersOfSummary(summary);
  return query.reply ? waitersIn(query.reply) : [];
}

/** With no query, it shows the summary's rows. */
export function Waits({ query }: { query: Query<ResourcesReply> | null }) {
  const { view, summary } = useDashboard();
  const covered = query ? query.reply?.period : summary.period;
  const period = query ? view.period : SUMMARY_PERIOD;
  return (
    <Panel
      id="waits"
      title="Who waits behind whom"
      about="Time in queues, summed over each workflow's threads."
      note={!query && "the worst, in the last 10 s"}
      query={query ?? undefined}
      period={covered}
      wide
    >
      <Table<Waiter>
        id="waits"
        rows={rowsOf(query, summary)}
        keyOf={(row) => `${row.workflow} ${row.host}`}
        order="-wait"
        pageSize={5}
        empty={<Nothing period={covered}>Nobody waited</Nothing>}
        columns={[
          workflowColumn(
            (row) => row.workflow,
            (row) => row.host,
          ),
          view.host === null && hostColumn((row) => row.host),
          {
            ...figureColumn<Waiter>("wait", "Behind others", (row) => row.behindOthers, duration),
            cell: (row) => (
              <>
                {duration(row.behindOthers)}
                <Detail text={row.behindOthers > 0 ? `most for ${row.resource}` : null} />
              </>
            ),
          },
          {
            id: "causes",
            title: "Causes of all its waits",
            kind: "wide",
            cell: (row) => <Causes row={row} period={period} />,
          },
        ]}
      />
    </Panel>
  );
}
