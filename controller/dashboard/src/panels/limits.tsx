// The limits that are set now, or those that were in force during a past period.

import type { LimitRow, RecordedLimit, TimelineReply } from "tenantry-api";

import { usePresentQuery } from "../api/queries";
import type { Query } from "../api/use-poll";
import { colourOf } from "../colours";
import { Badge } from "../components/badge";
import { Bar } from "../components/bars";
import { Detail, figureColumn, hostColumn, workflowColumn } from "../components/columns";
import { Sentence } from "../components/command";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { useDashboard } from "../context";
import { duration, rate } from "../text/figures";
import { timestamp } from "../text/times";
import { isLive } from "../view/period";
import { concernsHost, concernsWorkflow } from "../view/scope";

const placeOf = ({ point, scope }: LimitRow) =>
  scope === "cluster" ? point : `${point} on ${scope.replace(/^(host|device):/, "")}`;

function reasonFor({ source, caveat, reason, expires }: LimitRow): string {
  // A policy renews its limits all the time.
  const end = source === "operator" && expires !== null && `until ${timestamp(expires)}`;
  return [source, caveat, reason, end].filter(Boolean).join(" · ");
}

function PresentLimits() {
  const { view, summary } = useDashboard();
  const isCut = summary.limit_count > summary.limits.length;
  const query = usePresentQuery("limits", isCut ? {} : null);
  const all = isCut ? (query.reply?.limits ?? []) : summary.limits;
  const rows = all.filter(
    (it) => concernsWorkflow(view, it.workflow) && concernsHost(view, it.scope),
  );
  const empty =
    view.workflow === null
      ? "Nobody is limited. To set a limit: `sudo tenantry limit set NAME --cpu CORES`"
      : "Tenantry has set no limit on it.";
  return (
    <Panel id="limits" title="Limits" note="now" query={isCut ? query : undefined} wide>
      <Table<LimitRow>
        id="limits"
        rows={rows}
        keyOf={(row) => [row.workflow, row.point, row.scope, row.source, row.rate].join(" ")}
        order="-use"
        pageSize={5}
        empty={
          <p class="empty">
            <Sentence text={empty} />
          </p>
        }
        columns={[
          workflowColumn((row) => row.workflow),
          { id: "point", title: "On", value: placeOf },
          {
            id: "use",
            title: "Used",
            kind: "figure",
            // Those that are not enforced come first.
            value: (row) => (row.enforced ? (row.measured ?? 0) / row.rate : Number.MAX_VALUE),
            cell: ({ workflow, measured, unit, enforced, ...row }) => (
              <>
                {rate(measured, unit)} of {rate(row.rate, unit)}
                <Bar parts={[{ share: (measured ?? 0) / row.rate, colour: colourOf(workflow) }]} />
                {!enforced && <Badge tone="warn">not enforced</Badge>}
              </>
            ),
          },
          {
            id: "reason",
            title: "Set by",
            kind: "wide",
            value: reasonFor,
            cell: (row) => <Detail text={reasonFor(row)} />,
          },
        ]}
      />
    </Panel>
  );
}

const describe = ({ point, device, unit, source, ...row }: RecordedLimit) =>
  `${rate(row.rate, unit)} at ${point}${device === null ? "" : ` on ${device}`}, by ${source}`;

function PastLimits({ timeline }: { timeline: Query<TimelineReply> }) {
  const { view } = useDashboard();
  const { limits = [], period } = timeline.reply ?? {};
  return (
    <Panel id="limits" title="Limits" note="in this period" query={timeline} period={period} wide>
      <Table<RecordedLimit>
        id="limits"
        rows={limits}
        keyOf={(row) => [row.workflow, row.host, row.point, row.device, row.source].join(" ")}
        order="-held"
        pageSize={5}
        empty={<Nothing period={period}>No limit was in force</Nothing>}
        columns={[
          workflowColumn((row) => row.workflow),
          view.host === null && hostColumn((row) => row.host),
          { id: "point", title: "Mean limit", value: describe },
          figureColumn("enforced", "In force", (row) => row.seconds, duration),
          figureColumn("held", "Held it back", (row) => row.binding_seconds, duration),
        ]}
      />
    </Panel>
  );
}

export function Limits({ timeline }: { timeline: Query<TimelineReply> | null }) {
  const { period } = useDashboard().view;
  return timeline && !isLive(period) ? <PastLimits timeline={timeline} /> : <PresentLimits />;
}
