// Links to a workflow or a host, for the same period.

import { colourOf } from "../colours";
import { useDashboard } from "../context";
import { formatView, withScope } from "../view/url";

export function Swatch({ colour, striped = false }: { colour: string; striped?: boolean }) {
  return <span class={striped ? "swatch striped" : "swatch"} style={{ backgroundColor: colour }} />;
}

/** Rows that Tenantry fills itself, and that are no workflow to open. */
const RESERVED = new Map([
  ["unwatched", "outside the agent's scope"],
  ["unattributed", "kernel work with no owner"],
  ["other", "beyond the agent's tables"],
]);

interface WorkflowProps {
  name: string;
  /** In place of the one on show. */
  host?: string | null;
  striped?: boolean;
}

export function WorkflowLink({ name, host, striped }: WorkflowProps) {
  const { view } = useDashboard();
  const swatch = <Swatch colour={colourOf(name)} striped={striped} />;
  const meaning = RESERVED.get(name);
  if (meaning) {
    return (
      <span class="workflow">
        {swatch}
        {name} <span class="quiet">({meaning})</span>
      </span>
    );
  }
  const target = withScope(view, { workflow: name, host: host ?? view.host });
  return (
    <a class="workflow" href={formatView(target)}>
      {swatch}
      {name}
    </a>
  );
}

/** From a workflow's page, it leads to that workflow on the host. */
export function HostLink({ name }: { name: string }) {
  const { view } = useDashboard();
  return (
    <a class="host" href={formatView(withScope(view, { host: name }))}>
      {name}
    </a>
  );
}
