// Which rows a table shows, and in what order.

export type Value = string | number | null;

const COLLATOR = new Intl.Collator("en", { numeric: true });

/** Those that have every word of the filter in their text. */
export function filterRows<Row>(rows: Row[], filter: string, textOf: (row: Row) => string): Row[] {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return rows;
  return rows.filter((row) => {
    const text = textOf(row).toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

/** What is not measured comes last in either direction. */
export function sortRows<Row>(rows: Row[], valueOf: (row: Row) => Value, descending: boolean) {
  const keyed = rows.map((row) => ({ row, value: valueOf(row) }));
  keyed.sort(({ value: one }, { value: other }) => {
    if (one === null || other === null) return Number(one === null) - Number(other === null);
    const areNumbers = typeof one === "number" && typeof other === "number";
    const order = areNumbers ? one - other : COLLATOR.compare(String(one), String(other));
    return descending ? -order : order;
  });
  return keyed.map(({ row }) => row);
}

/** The page that exists and is nearest to the one asked for. They count from 1. */
export function pageOf(asked: string | undefined, rowCount: number, size: number) {
  const last = Math.max(1, Math.ceil(rowCount / size));
  const page = Math.min(Math.max(Math.floor(Number(asked)) || 1, 1), last);
  return { page, last, start: (page - 1) * size, end: Math.min(page * size, rowCount) };
}
