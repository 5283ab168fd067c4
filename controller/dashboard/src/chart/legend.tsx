// The names of a chart's layers. A workflow's is a link.

import { Swatch, WorkflowLink } from "../components/links";
import type { Layer } from "./data";

export function Legend({ layers = [] }: { layers?: Layer[] }) {
  return (
    <ul class="legend inline">
      {layers.map(({ label, workflow, colour, striped }) => (
        <li key={label}>
          {workflow === null ? (
            <span>
              <Swatch colour={colour} />
              {label}
            </span>
          ) : (
            <WorkflowLink name={workflow} striped={striped} />
          )}
        </li>
      ))}
    </ul>
  );
}
