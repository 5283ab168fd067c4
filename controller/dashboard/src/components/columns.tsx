// The columns that many tables have.

import type { Figure } from "../text/figures";
import { describeResource } from "../text/resources";
import { HostLink, WorkflowLink } from "./links";
import type { Column } from "./table";

export function figureColumn<Row>(
  id: string,
  title: string,
  value: (row: Row) => Figure,
  show: (figure: Figure) => string,
): Column<Row> {
  const cell = (row: Row) => <span class={value(row) ? "" : "quiet"}>{show(value(row))}</span>;
  return { id, title, value, cell, kind: "figure" };
}

/** If a row is about one host, its link keeps to that host. */
export function workflowColumn<Row>(
  name: (row: Row) => string,
  host?: (row: Row) => string | null,
): Column<Row> {
  const cell = (row: Row) => <WorkflowLink name={name(row)} host={host?.(row)} />;
  return { id: "workflow", title: "Workflow", value: name, cell };
}

export function hostColumn<Row>(name: (row: Row) => string | null): Column<Row> {
  const cell = (row: Row) => {
    const host = name(row);
    return host !== null && <HostLink name={host} />;
  };
  return { id: "host", title: "Host", value: name, cell };
}

export function resourceColumn<Row>(name: (row: Row) => string): Column<Row> {
  const cell = (row: Row) => (
    <>
      {name(row)}
      <Detail text={describeResource(name(row))} />
    </>
  );
  return { id: "resource", title: "Resource", value: name, cell };
}

/** A second line in a cell. */
export function Detail({ text }: { text: string | null }) {
  return text ? <div class="detail">{text}</div> : null;
}
