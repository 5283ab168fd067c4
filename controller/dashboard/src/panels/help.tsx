// First steps and the meaning of the terms. It shows until it is closed once, and then on request.

import { useState } from "preact/hooks";

import { Command } from "../components/command";
import { Panel } from "../components/panel";
import { useDashboard } from "../context";
import { setOptions } from "../view/navigation";
import { isLive } from "../view/period";

const STORAGE_KEY = "tenantry.help-closed";

const TERMS = {
  Workflow:
    "A service, container, tenant or job. A slash nests them: etl/nightly is a child of etl.",
  Wait: "Time in a queue for a CPU, a disk, the network or a lock. It is summed over threads, so 2 s/s means that two threads were waiting on average.",
  Culprit: "The workflow that was using the resource while another, the victim, waited behind it.",
  Slowdown:
    "How many times longer work took than it would have with no queue. 1× is no waiting, and 6× is five seconds of waiting for each second of work.",
  Incident:
    "A period in which a workflow missed its latency target, or waited behind others far more than is usual for it.",
  "Not measured":
    "Hatching in a chart, or n/a in a table, means that there is no data. It never means zero.",
};

// A browser may deny storage. The help then shows on each visit.
function wasClosed(): boolean {
  try {
    return localStorage.getItem(STORAGE_KEY) !== null;
  } catch {
    return false;
  }
}

function rememberClosed() {
  try {
    localStorage.setItem(STORAGE_KEY, "yes");
  } catch {
    return;
  }
}

export function Help() {
  const { view } = useDashboard();
  const [isClosed, setClosed] = useState(wasClosed);
  const isRequested = view.options.help === "open";
  const isStartPage = view.host === null && isLive(view.period);
  if (!isRequested && (isClosed || !isStartPage)) return null;
  const close = () => {
    rememberClosed();
    setClosed(true);
    setOptions({ help: "" });
    document.querySelector("h1")?.focus();
  };
  const closer = (
    <button type="button" name="close" onClick={close}>
      Close
    </button>
  );
  return (
    <Panel id="help" title="First steps" note={closer} wide>
      <ol class="steps">
        <li>
          <strong>See who uses what.</strong> Each service and container that an agent watches is a
          workflow. To add a command of your own:
          <Command text="sudo tenantry run -w NAME -- COMMAND" />
        </li>
        <li>
          <strong>Find out why something was slow.</strong> Open an incident, or drag across a chart
          to zoom in and then open the workflow. Its page names the cause, and the URL shares it.
        </li>
        <li>
          <strong>Hold the culprit back.</strong> This page changes nothing. It gives you the
          command to run, such as:
          <Command text="sudo tenantry limit set NAME --cpu 0.5" />
        </li>
      </ol>
      <details open={isRequested}>
        <summary>What the words mean</summary>
        <dl class="terms">
          {Object.entries(TERMS).map(([term, meaning]) => (
            <div key={term}>
              <dt>{term}</dt>
              <dd>{meaning}</dd>
            </div>
          ))}
        </dl>
      </details>
    </Panel>
  );
}
