// The line at the top: the cluster in a few words, and whether the page is live.

import { byId } from "../dom.js";
import { clock, counted, timestamp } from "../format.js";
import { badge, text } from "../parts.js";

/** @import { Poll } from "../poll.js" */

/**
 * @param {Poll<Summary>} summary
 * @param {{problem: string | null}[]} others
 */
export function showHeader({ answer, answeredAt, problem }, others) {
  const since = answer ? `All below is stale, from ${timestamp(answeredAt)}. ` : "";
  const outage = problem ? `The controller ${problem}. ${since}Trying again.` : "";
  // An alert is read out each time that it is written.
  if (byId("outage").textContent !== outage) byId("outage").textContent = outage;
  byId("outage").hidden = !problem;
  byId("facts").hidden = Boolean(problem);
  document.title = problem ? "Stale · Tenantry" : "Tenantry";

  if (problem) byId("pulse").replaceChildren(badge("bad", "stale"));
  if (problem || !answer) return;
  const trouble = others.find((poll) => poll.problem)?.problem;
  const state = trouble ? badge("warn", "partly stale") : badge("good", "live");
  state.title = trouble ? `For some panels, the controller ${trouble}` : "";
  byId("pulse").replaceChildren(state, clock(answeredAt));
  byId("facts").replaceChildren(...facts(answer));
}

/** @param {Summary} summary */
function facts({ hosts, host_count, workflow_count, policy, shadow }) {
  const [problem] = hosts.flatMap(({ name, problems }) => problems.map((one) => `${name}: ${one}`));
  return [
    host_count > 0 ? text("", counted(host_count, "host")) : text("warn", "No agent is connected"),
    text("", counted(workflow_count, "workflow")),
    text("", policy ? `policy ${policy}${shadow ? ", in shadow" : ""}` : "no policy"),
    ...(problem ? [text("warn", problem)] : []),
  ];
}
