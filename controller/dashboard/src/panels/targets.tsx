// Each latency target (SLO), on its worst host.

import type { SloRow } from "tenantry-api";

import { usePresentQuery } from "../api/queries";
import { Badge, type Tone } from "../components/badge";
import { Detail, figureColumn, hostColumn, workflowColumn } from "../components/columns";
import { Sentence } from "../components/command";
import { Panel } from "../components/panel";
import { Table } from "../components/table";
import { useDashboard } from "../context";
import { duration } from "../text/figures";
import { concernsWorkflow } from "../view/scope";

const TONES: Partial<Record<string, Tone>> = {
  met: "good",
  missed: "bad",
  unattainable: "bad",
  unmeasured: "warn",
};

export function Targets() {
  const { view, summary } = useDashboard();
  const isCut = summary.slo_count > summary.slos.length;
  const query = usePresentQuery("policy", isCut ? {} : null);
  const all = isCut ? (query.reply?.policy?.slos ?? []) : summary.slos;
  const rows = all.filter((row) => concernsWorkflow(view, row.workflow));
  if (view.workflow !== null && rows.length === 0) return null;
  return (
    <Panel
      id="targets"
      title="Latency targets"
      note="now, on the worst host"
      query={isCut ? query : undefined}
    >
      <Table<SloRow>
        id="targets"
        rows={rows}
        keyOf={(row) => row.workflow}
        order="-latency"
        empty={
          <p class="empty">
            <Sentence text="No target is set. A policy sets them: `sudo tenantry policy apply FILE`" />
          </p>
        }
        columns={[
          workflowColumn((row) => row.workflow),
          {
            id: "state",
            title: "State",
            value: (row) => row.state,
            cell: ({ state, reason }) => (
              <>
                <Badge tone={TONES[state]}>{state}</Badge>
                <Detail text={reason} />
              </>
            ),
          },
          figureColumn("latency", "Latency", (row) => row.latency_seconds, duration),
          {
            id: "target",
            title: "Target",
            kind: "figure",
            value: (row) => row.target_seconds,
            cell: (row) => `${row.statistic} ${duration(row.target_seconds)}`,
          },
          hostColumn((row) => row.host),
        ]}
      />
    </Panel>
  );
}
