// The incident that was opened: what happened, what Tenantry did, and what would help.

import type { Incident, RecordedLimit } from "tenantry-api";

import { Badge } from "../components/badge";
import { Shares, sharesOf } from "../components/bars";
import { Command, Copyable } from "../components/command";
import { Panel } from "../components/panel";
import { duration, elapsed, factor, rate } from "../text/figures";
import { range } from "../text/times";
import { lengthOf } from "./incidents";

const SETTERS: Record<string, string> = {
  policy: "The policy",
  kubernetes: "An annotation",
  label: "A label",
};

const describeLimit = (limit: RecordedLimit) =>
  `${SETTERS[limit.source] ?? "An operator"} limited ${limit.workflow} to ` +
  `${rate(limit.rate, limit.unit)} at ${limit.point}, which held it back for ` +
  `${elapsed(limit.binding_seconds)}.`;

export function IncidentDetail({ incident }: { incident: Incident }) {
  const { summary, slowdown, usual_slowdown, target, culprits, limits, remedy, policy } = incident;
  const note = (
    <>
      {incident.ongoing && <Badge tone="bad">ongoing</Badge>} {range(incident.from, incident.to)} (
      {elapsed(lengthOf(incident))})
    </>
  );
  return (
    <Panel id="incident" title="Incident" note={note} wide>
      <p class="lead">{summary}</p>
      <div class="columns">
        <div>
          <h3>What happened</h3>
          {slowdown !== null && (
            <p>
              Its work took {factor(slowdown)} as long as with no waiting
              {usual_slowdown !== null && `; ${factor(usual_slowdown)} is usual for it`}.
            </p>
          )}
          {target && (
            <p>
              Its {target.statistic} latency reached {duration(target.latency_seconds)}, against a
              target of {duration(target.target_seconds)}.
            </p>
          )}
          {culprits.length > 0 && <Shares shares={sharesOf(culprits)} host={incident.host} />}
        </div>
        <div>
          <h3>What Tenantry did</h3>
          {limits.length === 0 && <p>Nothing: no limit was in force on the culprits.</p>}
          {limits.map((limit, at) => (
            <p key={at}>{describeLimit(limit)}</p>
          ))}
        </div>
        {(remedy ?? policy) && (
          <div>
            <h3>What would help</h3>
            {remedy && <Command text={remedy.command} />}
            {policy && (
              <details>
                <summary>A policy that finds the rate by itself</summary>
                <Copyable text={policy.trim()} />
                <Command text="sudo tenantry policy apply FILE" />
              </details>
            )}
          </div>
        )}
      </div>
    </Panel>
  );
}
