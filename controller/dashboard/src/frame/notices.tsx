// What the reader must know before trusting the panels: which data is missing, and why.

import type { Gap, Period } from "tenantry-api";

import { Command } from "../components/command";
import { useDashboard } from "../context";
import { count, counted } from "../text/figures";
import { range } from "../text/times";
import { setOptions } from "../view/navigation";

const describeGap = ({ host, from, to, reason }: Gap) =>
  `${host ?? "all hosts"}, ${range(from, to)}: ${reason}`;

/** Takes the periods of a page's main replies, which the hosts and the controller answer apart. */
export function MissingData({ periods }: { periods: (Period | undefined)[] }) {
  const known = periods.filter((period) => period !== undefined);
  const period = known.find((it) => !it.measured) ?? known.find((it) => it.missing_count > 0);
  if (!period) return null;
  const [longest, ...others] = period.missing;
  const unlisted = period.missing_count - period.missing.length;
  const verdict = period.measured
    ? "Part of this period is missing."
    : known.some((it) => it.measured)
      ? "Some of the panels have no data for this period."
      : "Nothing was measured in this period.";
  return (
    <div id="missing" class="notice warn">
      <strong>{verdict}</strong> {longest && `No data from ${describeGap(longest)}.`}
      {others.length > 0 && (
        <details>
          <summary>{counted(period.missing_count - 1, "more gap")}</summary>
          <ul>
            {others.map((gap, at) => (
              <li key={at}>{describeGap(gap)}</li>
            ))}
            {unlisted > 0 && <li>and {count(unlisted)} shorter ones</li>}
          </ul>
        </details>
      )}
    </div>
  );
}

export function NoAgents() {
  if (useDashboard().summary.host_count > 0) return null;
  return (
    <div id="no-agents" class="notice warn">
      <strong>No agent is connected, so nothing is being measured.</strong> Each host needs one, and
      keeps its own record of waits. To start one on the controller&apos;s host:
      <Command text="sudo tenantry agent" />
    </div>
  );
}

export function LargeCluster() {
  const { view, summary, isLarge } = useDashboard();
  if (!isLarge || view.host !== null) return null;
  const isAsking = view.options.detail === "all";
  const hosts = counted(summary.host_count, "host");
  return (
    <div id="large-cluster" class="notice">
      {isAsking
        ? `The waits come from all ${hosts}, which are asked at most once a minute.`
        : `With ${hosts}, the overview lists only the worst waits of the last ten seconds. Open a host, a workflow or an incident for any period.`}{" "}
      <button type="button" onClick={() => setOptions({ detail: isAsking ? "" : "all" })}>
        {isAsking ? "Stop asking every host" : "Ask every host"}
      </button>
    </div>
  );
}
