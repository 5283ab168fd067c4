// What `tenantry explain` says about a workflow.

import type { ExplainReply } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { Badge, type Tone } from "../components/badge";
import { Command, Sentence } from "../components/command";
import { Panel } from "../components/panel";
import { duration, counted, total } from "../text/figures";

const VERDICTS: Partial<Record<string, [Tone, string]>> = {
  neighbour: ["bad", "slowed by others"],
  limit: ["warn", "held by its own limit"],
  memory: ["warn", "short of memory"],
  itself: ["warn", "waits behind its own work"],
  none: ["good", "hardly waited"],
  idle: ["quiet", "idle"],
};

function Totals({ reply: { waits, latency } }: { reply: ExplainReply }) {
  if (waits.length === 0) return null;
  const served = total(waits.map((wait) => wait.service_seconds ?? 0));
  const waited = total(waits.map((wait) => wait.seconds));
  return (
    <ul class="counts">
      <li>
        <strong>{duration(waited)}</strong>waiting, over all threads
      </li>
      <li>
        <strong>{duration(served)}</strong>being served
      </li>
      {latency && (
        <li>
          <strong>{duration(latency.p99_seconds)}</strong>
          {latency.reason ?? `p99 of ${counted(latency.requests, "request")}`}
        </li>
      )}
    </ul>
  );
}

export function Diagnosis({ query }: { query: Query<ExplainReply> }) {
  const { reply } = query;
  const [tone, words] = VERDICTS[reply?.diagnosis.cause ?? ""] ?? [];
  // What is missing may be the very wait that is being looked for.
  const isUncertain = tone === "good" && reply?.period.missing_count !== 0;
  return (
    <Panel
      id="diagnosis"
      title="Diagnosis"
      note={words && <Badge tone={isUncertain ? "quiet" : tone}>{words}</Badge>}
      query={query}
      period={reply?.period}
    >
      {reply && (
        <>
          {reply.diagnosis.lines.map((line, at) => (
            <p key={at} class={at === 0 ? "lead" : ""}>
              <Sentence text={line} />
            </p>
          ))}
          {reply.diagnosis.command && <Command text={reply.diagnosis.command} />}
          <Totals reply={reply} />
        </>
      )}
    </Panel>
  );
}
