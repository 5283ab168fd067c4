// The frame of a panel: its heading, and whether its data is pending, stale or incomplete.

import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import type { Period } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { useDashboard } from "../context";
import { Badge } from "./badge";

interface Props {
  id: string;
  title: string;
  /** What the panel shows, in a sentence. */
  about?: ComponentChildren;
  /** Beside the title. */
  note?: ComponentChildren;
  /** The children are shown once it has a reply. */
  query?: Query<unknown>;
  /** What the data covers. */
  period?: Period | null;
  /** Shows the children even before the reply, so that they keep their size and the focus. */
  keepsChildren?: boolean;
  wide?: boolean;
  children: ComponentChildren;
}

export function Panel(props: Props) {
  const { id, title, about, note, query, period, keepsChildren, wide, children } = props;
  const { isStale } = useDashboard();
  const hasReply = query?.reply !== null;
  const isPending = !hasReply && !query.problem;
  const classes = ["panel", wide && "wide", (isStale || (hasReply && query?.problem)) && "stale"];
  // It keeps its height while another period loads, so that the page does not jump.
  const section = useRef<HTMLElement>(null);
  const minHeight = isPending ? `${section.current?.offsetHeight ?? 0}px` : undefined;
  return (
    <section
      ref={section}
      style={{ minHeight }}
      id={id}
      class={classes.filter(Boolean).join(" ")}
      aria-labelledby={`${id}-title`}
      aria-busy={isPending}
    >
      <div class="heading">
        <h2 id={`${id}-title`} tabIndex={-1}>
          {title}
        </h2>
        {period && !period.measured && <Badge tone="warn">not measured</Badge>}
        {period?.measured && period.missing_count > 0 && <Badge tone="warn">incomplete</Badge>}
        {note && <div class="note">{note}</div>}
      </div>
      {about && <p class="about">{about}</p>}
      {query?.problem && !(isStale && hasReply) && (
        <p class="problem">
          {query.problem} {hasReply && "These figures are stale."}
        </p>
      )}
      {hasReply || keepsChildren ? children : isPending && <p class="empty">Loading…</p>}
    </section>
  );
}

/** Says that nothing happened, but only as far as the period was measured. */
export function Nothing({ period, children }: { period?: Period | null; children: string }) {
  if (period && !period.measured) {
    return <p class="empty warn">Not measured: no host has data for this period.</p>;
  }
  if (period && period.missing_count > 0) {
    return <p class="empty">{children} in what was measured. Part of this period is missing.</p>;
  }
  return <p class="empty">{children} in this period.</p>;
}
