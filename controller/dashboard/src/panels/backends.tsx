// Whom a workflow calls, and whom those call.

import type { Call } from "tenantry-api";

import { WorkflowLink } from "../components/links";
import { Panel } from "../components/panel";
import { type Column, Table } from "../components/table";

function endColumn(id: "caller" | "backend", title: string): Column<Call> {
  const hostOf = (call: Call) => call[`${id}_host`];
  const cell = (call: Call) => (
    <>
      <WorkflowLink name={call[id]} host={hostOf(call)} /> on {hostOf(call)}
    </>
  );
  return { id, title, value: (call) => `${call[id]} ${hostOf(call)}`, cell };
}

export function Backends({ calls = [] }: { calls?: Call[] }) {
  if (calls.length === 0) return null;
  return (
    <Panel id="backends" title="Backends" about="Whom it calls, and whom those call.">
      <Table
        id="backends"
        rows={calls}
        keyOf={(call) => Object.values(call).join(" ")}
        order="caller"
        empty={null}
        columns={[endColumn("caller", "Caller"), endColumn("backend", "Backend")]}
      />
    </Panel>
  );
}
