// The whole page: follows the URL and the controller's summary, and picks what to show.

import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import type { SummaryReply } from "tenantry-api";

import { FASTEST_MS, LARGE_CLUSTER } from "./api/intervals";
import { type Query, usePoll } from "./api/use-poll";
import { type Dashboard, DashboardContext } from "./context";
import { Header } from "./frame/header";
import { PeriodPicker } from "./frame/period-picker";
import { Breadcrumbs } from "./frame/breadcrumbs";
import { Overview } from "./pages/overview";
import { WorkflowPage } from "./pages/workflow";
import { useView } from "./view/navigation";
import type { View } from "./view/url";

function dashboardOf(
  view: View,
  summary: Query<SummaryReply>,
  refreshes: number,
): Dashboard | null {
  const { reply, repliedAt, problem } = summary;
  if (!reply) return null;
  const skew = Date.parse(reply.period.to) - repliedAt;
  const isLarge = reply.host_count > LARGE_CLUSTER;
  // A host that comes back brings its history. In a large cluster, one always does.
  const hosts = isLarge ? [] : [reply.host_count, ...reply.hosts.map((host) => host.name).sort()];
  return {
    view,
    summary: reply,
    isLarge,
    isStale: problem !== null,
    now: () => Date.now() + skew,
    generation: [refreshes, ...hosts].join(),
  };
}

/** A link to another host or workflow acts as a new page does: top, title and focus. */
function usePageChange({ workflow, host, incident }: View, isStale: boolean) {
  const page = JSON.stringify([workflow, host, incident]);
  const shown = useRef(page);
  useEffect(() => {
    document.title = [isStale && "Stale", workflow, host, "Tenantry"].filter(Boolean).join(" · ");
  }, [workflow, host, isStale]);
  useEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    scrollTo(0, 0);
    document.querySelector("h1")?.focus({ preventScroll: true });
  }, [page]);
}

export function App() {
  const view = useView();
  const summary = usePoll("summary", {}, () => FASTEST_MS, null);
  const [refreshes, setRefreshes] = useState(0);
  const isStale = summary.problem !== null;
  usePageChange(view, isStale);
  // After an outage, a chart of a long period would otherwise stay behind for another minute.
  useEffect(() => (isStale ? () => setRefreshes((count) => count + 1) : undefined), [isStale]);

  // What is left of a page that failed to draw would pass for current.
  const failure: unknown = useErrorBoundary((error) => reportError(error))[0];
  if (failure) {
    return (
      <p id="outage" role="alert">
        The page cannot show the controller&apos;s reply. If Tenantry was upgraded, reload it.
      </p>
    );
  }

  const dashboard = dashboardOf(view, summary, refreshes);
  return (
    <DashboardContext.Provider value={dashboard}>
      <Header summary={summary} view={view} />
      {dashboard && (
        <main>
          <div class="toolbar">
            <Breadcrumbs />
            <PeriodPicker onRefresh={() => setRefreshes(refreshes + 1)} />
          </div>
          {view.problem && (
            <p id="bad-url" class="notice warn" role="alert">
              {view.problem}
            </p>
          )}
          {view.workflow === null ? <Overview /> : <WorkflowPage workflow={view.workflow} />}
        </main>
      )}
    </DashboardContext.Provider>
  );
}
