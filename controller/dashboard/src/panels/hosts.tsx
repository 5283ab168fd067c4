// The hosts, whether each reports, and what was used on each.

import type { HostsReply, UsageRow } from "tenantry-api";

import { usePeriodQuery, usePresentQuery } from "../api/queries";
import { Badge } from "../components/badge";
import { Detail, figureColumn, hostColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { type Column, Table } from "../components/table";
import { useDashboard } from "../context";
import { type Figure, bytes, duration, sum } from "../text/figures";
import { timestamp } from "../text/times";

interface Totals {
  cpu: Figure;
  disk: Figure;
  network: Figure;
}

interface HostState {
  name: string;
  state: "absent" | "partly measured" | "reporting";
  detail: string;
}

const TONES = { absent: "bad", "partly measured": "warn", reporting: "good" } as const;

const add = (one: Figure | undefined, other: Figure) =>
  other === null ? (one ?? null) : (one ?? 0) + other;

function totalsByHost(rows: UsageRow[] = []): Map<string, Totals> {
  const hosts = new Map<string, Totals>();
  for (const { host, ...row } of rows) {
    if (host === null) continue;
    const old = hosts.get(host);
    hosts.set(host, {
      cpu: add(old?.cpu, row.cpu_seconds),
      disk: add(old?.disk, sum(row.disk_read_bytes, row.disk_write_bytes)),
      network: add(old?.network, sum(row.net_sent_bytes, row.net_received_bytes)),
    });
  }
  return hosts;
}

function usageColumns<Row extends { name: string }>(totals: Map<string, Totals>): Column<Row>[] {
  const of = (field: keyof Totals) => (row: Row) => totals.get(row.name)?.[field] ?? null;
  return [
    figureColumn("cpu", "CPU time", of("cpu"), duration),
    figureColumn("disk", "Disk", of("disk"), bytes),
    figureColumn("network", "Network", of("network"), bytes),
  ];
}

function statesOf({ hosts, absent }: HostsReply): HostState[] {
  return [
    ...hosts.map(({ name, problems }): HostState => {
      const state = problems.length > 0 ? "partly measured" : "reporting";
      return { name, state, detail: problems.join("; ") };
    }),
    ...absent.map(({ name, last_seen }): HostState => {
      return { name, state: "absent", detail: `last seen ${timestamp(last_seen)}` };
    }),
  ];
}

/** All of the cluster's, or the one on show. */
export function Hosts() {
  const { view, isLarge } = useDashboard();
  const query = usePresentQuery("hosts");
  // A row for each workflow on each host is too much in a large cluster, even on request.
  const hasUsage = !isLarge || view.host !== null;
  const usage = usePeriodQuery("usage", { by: "host" }, { enabled: hasUsage });
  const all = query.reply ? statesOf(query.reply) : [];
  return (
    <Panel
      id="hosts"
      title={view.host === null ? "Hosts" : "Host"}
      about={hasUsage ? "The state now, and totals for the period." : "The state now."}
      query={query}
      period={usage.reply?.period}
    >
      <Table<HostState>
        id="hosts"
        rows={all.filter((row) => view.host === null || row.name === view.host)}
        keyOf={(row) => row.name}
        order="state"
        empty={<p class="empty warn">No agent has reported{view.host && ` as ${view.host}`}.</p>}
        columns={[
          hostColumn((row) => row.name),
          {
            id: "state",
            title: "State",
            value: (row) => row.state,
            cell: ({ state, detail }) => (
              <>
                <Badge tone={TONES[state]}>{state}</Badge>
                <Detail text={detail} />
              </>
            ),
          },
          ...(hasUsage ? usageColumns(totalsByHost(usage.reply?.workflows)) : []),
        ]}
      />
    </Panel>
  );
}

/** Where the workflow on show ran. */
export function WorkflowHosts() {
  const query = usePeriodQuery("usage", { by: "host" });
  const totals = totalsByHost(query.reply?.workflows);
  const period = query.reply?.period;
  return (
    <Panel
      id="hosts"
      title="Hosts"
      about="Its totals for the period, on each."
      query={query}
      period={period}
    >
      <Table<{ name: string }>
        id="hosts"
        rows={[...totals.keys()].map((name) => ({ name }))}
        keyOf={(row) => row.name}
        order="-cpu"
        empty={<Nothing period={period}>It ran nowhere</Nothing>}
        columns={[hostColumn((row) => row.name), ...usageColumns(totals)]}
      />
    </Panel>
  );
}
