// The way back from a workflow to its parents, its host and the cluster.

import { Swatch } from "../components/links";
import { colourOf } from "../colours";
import { useDashboard } from "../context";
import { formatView, withScope } from "../view/url";

export function Breadcrumbs() {
  const { view } = useDashboard();
  const { host, workflow } = view;
  const parts = workflow?.split("/") ?? [];
  const steps = [
    { label: "Cluster", host: null, workflow: null },
    ...(host === null ? [] : [{ label: `Host ${host}`, host, workflow: null }]),
    ...parts.map((label, at) => ({ label, host, workflow: parts.slice(0, at + 1).join("/") })),
  ];
  return (
    <nav id="breadcrumbs" aria-label="Breadcrumbs">
      <ol>
        {steps.slice(0, -1).map(({ label, ...scope }, at) => (
          <li key={at}>
            <a href={formatView(withScope(view, scope))}>{label}</a>
          </li>
        ))}
      </ol>
      <h1 tabIndex={-1}>
        {workflow !== null && <Swatch colour={colourOf(workflow)} />}
        {steps.at(-1)?.label}
      </h1>
      {workflow !== null && host !== null && (
        <a class="widen" href={formatView(withScope(view, { host: null }))}>
          Show on all hosts
        </a>
      )}
    </nav>
  );
}
