// The whole cluster, or one host.

import { usePeriodQuery, useWantsDetail } from "../api/queries";
import { useDashboard } from "../context";
import { LargeCluster, MissingData, NoAgents } from "../frame/notices";
import { SectionLinks } from "../frame/section-links";
import { Decisions } from "../panels/decisions";
import { Help } from "../panels/help";
import { Hosts } from "../panels/hosts";
import { Incidents, useIncidents } from "../panels/incidents";
import { Jobs } from "../panels/jobs";
import { Latency } from "../panels/latency";
import { Limits } from "../panels/limits";
import { Resources } from "../panels/resources";
import { Store } from "../panels/store";
import { Targets } from "../panels/targets";
import { Timeline } from "../panels/timeline";
import { Usage } from "../panels/usage";
import { Waits } from "../panels/waits";
import { Workflows } from "../panels/workflows";

const OF_CLUSTER = [
  "Incidents",
  "Waits",
  "Resources",
  "Workflows",
  "Hosts",
  "Targets",
  "Limits",
  "Decisions",
  "Store",
  "Jobs",
];
const OF_HOST = ["Incidents", "Waits", "Resources", "Workflows", "Limits", "Decisions"];

export function Overview() {
  const isCluster = useDashboard().view.host === null;
  const enabled = useWantsDetail();
  const series = usePeriodQuery("series");
  const incidents = useIncidents();
  const timeline = usePeriodQuery("timeline", {}, { enabled });
  const resources = usePeriodQuery("resources", {}, { enabled });
  return (
    <>
      <SectionLinks labels={isCluster ? OF_CLUSTER : OF_HOST} />
      <NoAgents />
      <MissingData periods={[timeline.reply?.period, series.reply?.period]} />
      <LargeCluster />
      <div class="panels">
        <Help />
        <Incidents query={incidents} />
        {enabled && <Timeline query={timeline} incidents={incidents.reply?.incidents} />}
        <Usage query={series} />
        <Waits query={enabled ? resources : null} />
        <Resources query={enabled ? resources : null} />
        <Workflows />
        <Hosts />
        {enabled && <Latency />}
        {isCluster && <Targets />}
        <Limits timeline={enabled ? timeline : null} />
        <Decisions />
        {isCluster && <Store />}
        {isCluster && <Jobs />}
      </div>
    </>
  );
}
