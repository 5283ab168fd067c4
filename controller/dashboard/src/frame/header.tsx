// The bar at the top: the cluster in a few words, and whether the page is up to date.

import type { SummaryReply } from "tenantry-api";

import type { Query } from "../api/use-poll";
import { Badge } from "../components/badge";
import { counted } from "../text/figures";
import { clock, timestamp } from "../text/times";
import { isLive } from "../view/period";
import { type View, formatView, withScope } from "../view/url";

interface Props {
  summary: Query<SummaryReply>;
  view: View;
}

function Status({ summary: { reply, problem }, view }: Props) {
  if (problem) return <Badge tone="bad">stale</Badge>;
  if (!reply) return <Badge>connecting</Badge>;
  if (!isLive(view.period)) return <Badge>past period</Badge>;
  if (reply.host_count === 0 || !reply.period.measured)
    return <Badge tone="warn">not measured</Badge>;
  if (reply.period.missing_count > 0) return <Badge tone="warn">live, incomplete</Badge>;
  return <Badge tone="good">live</Badge>;
}

function Facts({ reply: { host_count, workflow_count, policy, shadow } }: { reply: SummaryReply }) {
  return (
    <ul id="facts" class="inline">
      {host_count > 0 ? (
        <>
          <li>{counted(host_count, "host")}</li>
          <li>{counted(workflow_count, "workflow")} running</li>
        </>
      ) : (
        <li class="warn">No agent is connected</li>
      )}
      <li>{policy ? `policy ${policy}${shadow ? ", in shadow" : ""}` : "no policy"}</li>
    </ul>
  );
}

export function Header({ summary, view }: Props) {
  const { reply, repliedAt, problem } = summary;
  const home = withScope(view, { host: null, workflow: null });
  return (
    <>
      <header>
        <a class="brand" href={formatView(home)}>
          <img src="dashboard/icon.svg" alt="" />
          Tenantry
        </a>
        {reply && !problem && <Facts reply={reply} />}
        <p class="status">
          <span id="status">
            <Status summary={summary} view={view} />
          </span>
          {reply && !problem && <span class="clock">{clock(reply.period.to)}</span>}
          <a id="help-link" href={formatView({ ...home, options: { help: "open" } })}>
            Help
          </a>
        </p>
      </header>
      {problem && (
        <p id="outage" role="alert">
          {problem} {reply && `All below is stale, from ${timestamp(repliedAt)}. `}Trying again.
        </p>
      )}
    </>
  );
}
