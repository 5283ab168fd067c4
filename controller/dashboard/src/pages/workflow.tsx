// One workflow with its children, on one host or on all.

import { useRef } from "preact/hooks";
import type { Incident } from "tenantry-api";

import { usePeriodQuery } from "../api/queries";
import { useDashboard } from "../context";
import { MissingData, NoAgents } from "../frame/notices";
import { Backends } from "../panels/backends";
import { Causes } from "../panels/causes";
import { Decisions } from "../panels/decisions";
import { Diagnosis } from "../panels/diagnosis";
import { WorkflowHosts } from "../panels/hosts";
import { IncidentDetail } from "../panels/incident";
import { Incidents, useIncidents } from "../panels/incidents";
import { Limits } from "../panels/limits";
import { Targets } from "../panels/targets";
import { Timeline } from "../panels/timeline";
import { Usage } from "../panels/usage";
import { Victims } from "../panels/victims";
import { WorkflowWaits } from "../panels/workflow-waits";
import { Workflows } from "../panels/workflows";

/** The incident that was opened stays on show while the reader zooms and steps. */
function useOpened(id: string | null, incidents: Incident[] = []): Incident | undefined {
  const last = useRef<Incident | undefined>(undefined);
  last.current = [...incidents, last.current].find((incident) => incident?.id === id);
  return last.current;
}

export function WorkflowPage({ workflow }: { workflow: string }) {
  const { view, isLarge } = useDashboard();
  const explain = usePeriodQuery("explain");
  const timeline = usePeriodQuery("timeline");
  const series = usePeriodQuery("series");
  const incidents = useIncidents();
  const opened = useOpened(view.incident, incidents.reply?.incidents);
  // Victims come from every workflow's waits, which name only top-level culprits.
  const hasVictims = !workflow.includes("/") && (!isLarge || view.host !== null);
  return (
    <>
      <NoAgents />
      <MissingData periods={[timeline.reply?.period, series.reply?.period]} />
      <div class="panels">
        {opened && <IncidentDetail incident={opened} />}
        <Diagnosis query={explain} />
        <Causes query={explain} />
        <Timeline query={timeline} incidents={incidents.reply?.incidents} />
        <Usage query={series} />
        <WorkflowWaits query={explain} />
        <Workflows />
        {hasVictims && <Victims workflow={workflow} />}
        {view.host === null && <WorkflowHosts />}
        <Backends calls={explain.reply?.calls} />
        <Targets />
        <Limits timeline={timeline} />
        <Decisions />
        <Incidents query={incidents} />
      </div>
    </>
  );
}
