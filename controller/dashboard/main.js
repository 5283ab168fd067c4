// Keeps every panel in step with the controller's answers.

import { assignColours } from "./colours.js";
import { byId } from "./dom.js";
import { showDecisions } from "./panels/decisions.js";
import { showHeader } from "./panels/header.js";
import { showJobs } from "./panels/jobs.js";
import { showLimits } from "./panels/limits.js";
import { showSlos } from "./panels/slos.js";
import { showSlowdown } from "./panels/slowdown.js";
import { showStore } from "./panels/store.js";
import { periodSeconds, showUsage } from "./panels/usage.js";
import { showWaits } from "./panels/waits.js";
import { showWorkflows } from "./panels/workflows.js";
import { Poll } from "./poll.js";

const EVERY_MS = 2000;
/** A long period changes little from one moment to the next, and takes more work. */
const REDRAWS_IN_A_PERIOD = 120;
const LONGEST_PAUSE_MS = 60_000;

/** @type {Poll<Summary>} */
const summary = new Poll(() => ({ route: "v1/summary", everyMs: EVERY_MS }), drawSoon);
/** @type {Poll<Store>} */
const store = new Poll(() => ({ route: "v1/store", everyMs: EVERY_MS }), drawSoon);
/** @type {Poll<Jobs>} */
const jobs = new Poll(() => ({ route: "v1/jobs", everyMs: EVERY_MS }), drawSoon);
/** @type {Poll<Series>} */
const series = new Poll(() => {
  const pause = Math.min((1000 * periodSeconds()) / REDRAWS_IN_A_PERIOD, LONGEST_PAUSE_MS);
  return {
    route: `v1/series?since_seconds=${periodSeconds()}`,
    everyMs: Math.max(pause, EVERY_MS),
  };
}, drawSoon);

let frame = 0;
let wasCutOff = false;

function drawSoon() {
  frame ||= requestAnimationFrame(draw);
}

function draw() {
  frame = 0;
  // The charts might otherwise stay behind for another minute.
  if (wasCutOff && !summary.problem) series.start();
  wasCutOff = summary.problem !== null;

  assignColours(shownWorkflows());
  showHeader(summary, [series, store, jobs]);
  updatePanel("usage", series, showUsage);
  updatePanel("workflows", summary, showWorkflows);
  updatePanel("slowdown", summary, showSlowdown);
  updatePanel("waits", summary, showWaits);
  updatePanel("slos", summary, showSlos);
  updatePanel("limits", summary, showLimits);
  updatePanel("decisions", summary, showDecisions);
  updatePanel("store", store, showStore);
  updatePanel("jobs", jobs, showJobs);
}

/**
 * Shows the last answer in a panel, marked as stale if a newer one has failed to come.
 * @template T
 * @param {string} id
 * @param {Poll<T>} poll
 * @param {(answer: T) => void} show
 */
function updatePanel(id, poll, show) {
  byId(id).classList.toggle("stale", Boolean(poll.problem ?? summary.problem));
  if (poll.answer) show(poll.answer);
}

/** The workflows on the page, those that most need a colour first. */
function shownWorkflows() {
  const { slos = [], limits = [], waits = [], workflows = [] } = summary.answer ?? {};
  const named = [...slos, ...limits, ...(jobs.answer?.scheduler?.jobs ?? []), ...waits];
  return [
    ...(series.answer?.workflows ?? []).map((row) => row.name),
    ...named.map((row) => row.workflow),
    ...workflows.map((row) => row.name),
  ];
}

addEventListener("hashchange", () => series.start());
addEventListener("resize", drawSoon);
for (const poll of [summary, series, store, jobs]) poll.start();
