// Parts of a whole, as a bar.

import type { Culprit } from "tenantry-api";

import type { Cause } from "../causes";
import { colourOf } from "../colours";
import { percent } from "../text/figures";
import { Swatch, WorkflowLink } from "./links";

type Share = Omit<Cause, "seconds">;

const NAMED = 3;
const SMALLEST_NAMED = 0.01;

/** It repeats figures that are beside it, so screen readers skip it. */
export function Bar({ parts }: { parts: { share: number; colour: string }[] }) {
  return (
    <div class="bar" aria-hidden="true">
      {parts.map(({ share, colour }, at) => (
        <span key={at} style={{ width: `${100 * Math.min(share, 1)}%`, backgroundColor: colour }} />
      ))}
    </div>
  );
}

export const sharesOf = (culprits: Culprit[]): Share[] =>
  culprits.map(({ workflow, share }) => ({
    label: workflow,
    workflow,
    share,
    colour: colourOf(workflow),
  }));

export function CauseName({ cause, host }: { cause: Share; host?: string | null }) {
  if (cause.workflow !== null) return <WorkflowLink name={cause.workflow} host={host} />;
  return (
    <span>
      <Swatch colour={cause.colour} />
      {cause.label}
    </span>
  );
}

/** A bar of shares that come largest first, above the names of the largest. */
export function Shares({ shares, host }: { shares: Share[]; host?: string | null }) {
  const named = shares.filter((it, at) => at === 0 || (at < NAMED && it.share >= SMALLEST_NAMED));
  return (
    <div class="shares">
      <Bar parts={shares} />
      <ul class="inline">
        {named.map((it) => (
          <li key={it.label}>
            <CauseName cause={it} host={host} /> {percent(it.share)}
          </li>
        ))}
      </ul>
    </div>
  );
}
