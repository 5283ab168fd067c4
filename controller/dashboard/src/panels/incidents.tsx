// The list of incidents. Each is a link to its victim, on its host, for its period.

import type { Incident, IncidentsReply } from "tenantry-api";

import { usePeriodQuery } from "../api/queries";
import type { Query } from "../api/use-poll";
import { Badge } from "../components/badge";
import { Shares, sharesOf } from "../components/bars";
import { figureColumn, hostColumn } from "../components/columns";
import { Swatch } from "../components/links";
import { Panel } from "../components/panel";
import { Table } from "../components/table";
import { colourOf } from "../colours";
import { useDashboard } from "../context";
import { count, duration, elapsed, factor } from "../text/figures";
import { timestamp } from "../text/times";
import { type Period, isLive, secondsIn } from "../view/period";
import { formatView } from "../view/url";

/** Beside a live period, the list goes back this far, since people look after the fact. */
const WEEK_SECONDS = 7 * 86_400;
const INTERVAL_MS = 5000;

const looksFurtherBack = (period: Period, now: number) =>
  isLive(period) && secondsIn(period, now) <= WEEK_SECONDS;

export function useIncidents() {
  const { view, now } = useDashboard();
  const week = { since_seconds: WEEK_SECONDS, from: null };
  const parameters = looksFurtherBack(view.period, now()) ? week : {};
  return usePeriodQuery("incidents", parameters, { shortestMs: INTERVAL_MS });
}

export const lengthOf = ({ from, to }: Incident) => (Date.parse(to) - Date.parse(from)) / 1000;

function linkTo({ id, workflow, host, ongoing, ...times }: Incident): string {
  const [from, to] = [Date.parse(times.from), Date.parse(times.to)];
  const period: Period = ongoing ? { kind: "since", from } : { kind: "between", from, to };
  return formatView({ period, host, workflow, incident: id, options: {} });
}

function Effect({ incident: { target, slowdown, resource } }: { incident: Incident }) {
  return (
    <>
      {slowdown !== null && (
        <div>
          {factor(slowdown)} slowdown{resource !== null && ` on ${resource}`}
        </div>
      )}
      {target && (
        <div>
          {target.statistic} {duration(target.latency_seconds)}, target{" "}
          {duration(target.target_seconds)}
        </div>
      )}
    </>
  );
}

export function Incidents({ query }: { query: Query<IncidentsReply> }) {
  const { view, now, summary } = useDashboard();
  const { incidents = [], incident_count: all = 0, period } = query.reply ?? {};
  const when = looksFurtherBack(view.period, now()) ? "in the last 7 days" : "in this period";
  const cut =
    all > incidents.length ? `, the latest ${count(incidents.length)} of ${count(all)}` : "";
  const hasGaps = !period?.measured || period.missing_count > 0 || summary.host_count === 0;
  return (
    <Panel id="incidents" title="Incidents" note={when + cut} query={query} wide>
      <Table<Incident>
        id="incidents"
        rows={incidents}
        keyOf={(row) => row.id}
        order="-began"
        pageSize={5}
        empty={
          <p class="empty">
            None is recorded {when}. An incident is a missed latency target, or a wait behind others
            that is far longer than usual.{" "}
            {hasGaps && <span class="warn">Time that is not measured has no incidents.</span>}
          </p>
        }
        columns={[
          {
            id: "victim",
            title: "Victim",
            value: (row) => row.workflow,
            cell: (row) => (
              <a class="workflow incident-link" href={linkTo(row)}>
                <Swatch colour={colourOf(row.workflow)} />
                {row.workflow}
              </a>
            ),
          },
          {
            id: "began",
            title: "Began",
            kind: "time",
            value: (row) => Date.parse(row.from),
            cell: (row) => (
              <>
                <a href={linkTo(row)}>{timestamp(row.from)}</a>{" "}
                {row.ongoing && <Badge tone="bad">ongoing</Badge>}
              </>
            ),
          },
          figureColumn("length", "Lasted", lengthOf, (seconds) => elapsed(seconds ?? 0)),
          view.host === null && hostColumn((row) => row.host),
          {
            id: "effect",
            title: "Effect",
            value: (row) => row.slowdown,
            cell: (row) => <Effect incident={row} />,
          },
          figureColumn("wait", "Waited", (row) => row.wait_seconds, duration),
          {
            id: "culprits",
            title: "Culprits",
            kind: "wide",
            value: (row) => row.culprits.map((it) => it.workflow).join(" "),
            cell: (row) =>
              row.culprits.length > 0 ? (
                <Shares shares={sharesOf(row.culprits)} host={row.host} />
              ) : (
                <span class="quiet">none found</span>
              ),
          },
        ]}
      />
    </Panel>
  );
}
