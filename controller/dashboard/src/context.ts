// What every panel knows.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { SummaryReply } from "tenantry-api";

import type { View } from "./view/url";

export interface Dashboard {
  view: View;
  summary: SummaryReply;
  isLarge: boolean;
  /** Whether the controller has stopped answering. */
  isStale: boolean;
  /** The time on the controller's clock, from which the browser's may differ. */
  now: () => number;
  /** Changes when even a past period may have a better answer than before. */
  generation: string;
}

export const DashboardContext = createContext<Dashboard | null>(null);

export function useDashboard(): Dashboard {
  const dashboard = useContext(DashboardContext);
  if (!dashboard) throw new Error("a panel was drawn before the controller's first reply");
  return dashboard;
}
