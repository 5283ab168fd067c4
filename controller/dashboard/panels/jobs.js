// The scheduler's jobs, and how far each is.

import { colourOf } from "../colours.js";
import { fill } from "../dom.js";
import { counted, elapsed, percent } from "../format.js";
import { badge, bar, figure, line, row, text, unreachable, workflow } from "../parts.js";

/** @type {Record<string, import("../parts.js").Tone>} */
const TONES = { finished: "good", failed: "bad", killed: "warn" };

/** @param {Jobs} jobs */
export function showJobs({ scheduler, problem }) {
  if (problem) return fill("jobs", unreachable("resource manager", problem));
  if (!scheduler)
    return fill("jobs", {
      empty: "The controller knows of no resource manager.",
      hint: "controller --resource-manager URL",
    });
  const { live_nodes, dead_nodes, cores, held_cores } = scheduler;
  const room = `${held_cores} of ${counted(cores, "core")} on ${counted(live_nodes, "node")}`;
  fill("jobs", {
    note: dead_nodes > 0 ? text("warn", `${room}, ${dead_nodes} lost`) : room,
    rows: scheduler.jobs.map(jobRow),
    total: scheduler.job_count,
    command: "job list",
    empty: "No job has been submitted.",
  });
}

/** @param {Job} job */
function jobRow(job) {
  const isRunning = job.state === "running";
  const progress = isRunning ? percent(job.done) : badge(TONES[job.state] ?? "quiet", job.state);
  const facts = [
    elapsed(job.elapsed_seconds),
    isRunning && counted(job.containers, "container"),
    job.message ?? `queue ${job.queue}`,
  ];
  const name = Object.assign(text("", job.name), { title: `${job.name}\n${job.id}` });
  // The rest of a job's workflow only repeats its ID.
  const tenant = workflow(job.workflow.replace(/\/[^/]*$/, ""));
  return row(
    line(tenant, name, figure(progress)),
    bar({ part: job.done, colour: colourOf(job.workflow) }),
    text("detail", facts.filter(Boolean).join(" · ")),
  );
}
