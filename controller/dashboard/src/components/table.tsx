// A table that sorts, filters and pages, and keeps all three in the URL.

import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";

import { useDashboard } from "../context";
import { count } from "../text/figures";
import { setOptions } from "../view/navigation";
import { type Value, filterRows, pageOf, sortRows } from "./table-rows";

export interface Column<Row> {
  /** Its name in the URL. */
  id: string;
  title: string;
  /** What it sorts by. Text is also what the filter searches. */
  value?: (row: Row) => Value;
  /** If that is not just the value. */
  cell?: (row: Row) => ComponentChildren;
  /** A figure is aligned to the right, and a wide column gets the spare room. */
  kind?: "figure" | "wide" | "time";
}

interface Props<Row> {
  id: string;
  rows: Row[];
  /** Null and false are left out. */
  columns: (Column<Row> | false | null)[];
  keyOf: (row: Row) => string;
  /** A column's ID, after a minus sign for the largest first. */
  order: string;
  pageSize?: number;
  empty: ComponentChildren;
}

/** The browser drops the focus when a refresh moves the row that has it. */
function useKeptFocus() {
  const focused = document.activeElement;
  useLayoutEffect(() => {
    const isLost = document.activeElement === document.body && focused !== document.body;
    if (isLost && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  });
}

export function Table<Row>(props: Props<Row>) {
  const { id, rows, keyOf, pageSize = 8, empty } = props;
  const { options } = useDashboard().view;
  useKeptFocus();
  if (rows.length === 0) return <>{empty}</>;

  const columns = props.columns.filter((column) => !!column);
  const columnOf = (order = "") =>
    columns.find((it) => it.value && it.id === order.replace(/^-/, ""));
  const asked = options[`${id}.sort`];
  const order = asked && columnOf(asked) ? asked : props.order;
  const [sorted, descending] = [columnOf(order), order.startsWith("-")];
  const filter = options[`${id}.filter`] ?? "";
  const textOf = (row: Row) =>
    columns
      .map((column) => column.value?.(row))
      .filter((value) => typeof value === "string")
      .join(" ");
  const matches = filterRows(rows, filter, textOf);
  const { page, last, start, end } = pageOf(options[`${id}.page`], matches.length, pageSize);
  const shown = sortRows(matches, sorted?.value ?? (() => null), descending).slice(start, end);

  const sortBy = (column: Column<Row>) => {
    const isNumber = column.kind === "figure" || column.kind === "time";
    const largestFirst = column === sorted ? !descending : isNumber;
    setOptions({ [`${id}.sort`]: `${largestFirst ? "-" : ""}${column.id}`, [`${id}.page`]: "" });
  };
  const pageButton = (label: string, sign: string, target: number) => {
    // A disabled button would lose the focus.
    const leadsNowhere = target === page || target < 1 || target > last;
    const go = () => setOptions({ [`${id}.page`]: target > 1 ? String(target) : "" });
    return (
      <button
        type="button"
        aria-label={label}
        aria-disabled={leadsNowhere}
        onClick={leadsNowhere ? undefined : go}
      >
        {sign}
      </button>
    );
  };

  return (
    <div class="table">
      <table aria-labelledby={`${id}-title`}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                key={column.id}
                scope="col"
                class={column.kind}
                aria-sort={column !== sorted ? undefined : descending ? "descending" : "ascending"}
              >
                {column.value ? (
                  <button type="button" name={column.id} onClick={() => sortBy(column)}>
                    {column.title}
                  </button>
                ) : (
                  <span>{column.title}</span>
                )}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map((column) => (
                <td key={column.id} class={column.kind} data-title={column.title}>
                  {column.cell ? column.cell(row) : column.value?.(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {matches.length === 0 && <p class="empty">No row matches the filter.</p>}
      {(rows.length > pageSize || filter) && (
        <div class="table-controls">
          <input
            type="search"
            placeholder="Filter"
            aria-label="Filter the rows"
            value={filter}
            onInput={({ currentTarget }) =>
              setOptions({ [`${id}.filter`]: currentTarget.value, [`${id}.page`]: "" })
            }
          />
          <span class="range">
            {matches.length > 0 && `${count(start + 1)}–${count(end)} of `}
            {count(matches.length)}
            {filter && ` matching, of ${count(rows.length)}`}
          </span>
          <span class="buttons">
            {pageButton("First page", "«", 1)}
            {pageButton("Previous page", "‹", page - 1)}
            {pageButton("Next page", "›", page + 1)}
            {pageButton("Last page", "»", last)}
          </span>
        </div>
      )}
    </div>
  );
}
