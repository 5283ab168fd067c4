// Each top-level workflow's usage, or that of one workflow's children.

import { usePeriodQuery, usePresentQuery } from "../api/queries";
import { workflowColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { Toggle } from "../components/toggle";
import { useDashboard } from "../context";
import { isLive } from "../view/period";
import { RATES, TOTALS } from "./usage-columns";

const OPTION = "workflows.show";
const nameOf = (row: { name: string }) => row.name;

export function Workflows() {
  const { workflow, host, period, options } = useDashboard().view;
  const showsRates = isLive(period) && options[OPTION] === "now";
  const totals = usePeriodQuery("usage", {}, { enabled: !showsRates });
  const rates = usePresentQuery("activity", showsRates ? { workflow, host } : null);
  const query = showsRates ? rates : totals;
  const common = {
    id: "workflows",
    keyOf: nameOf,
    order: "-cpu",
    empty: <Nothing period={query.reply?.period}>Nothing ran</Nothing>,
  };
  const figures = showsRates ? "Rates in the last second" : "Totals for the period";
  return (
    <Panel
      id="workflows"
      title={workflow === null ? "Workflows" : "Children"}
      about={
        workflow === null
          ? `${figures}, with each workflow's children.`
          : `${figures}. The row named ${workflow} is its own work, outside any child.`
      }
      note={isLive(period) && <Toggle option={OPTION} choices={{ "": "Period", now: "Now" }} />}
      query={query}
      period={query.reply?.period}
    >
      {showsRates ? (
        <Table
          {...common}
          rows={rates.reply?.workflows ?? []}
          columns={[workflowColumn(nameOf), ...RATES]}
        />
      ) : (
        <Table
          {...common}
          rows={totals.reply?.workflows ?? []}
          columns={[workflowColumn(nameOf), ...TOTALS]}
        />
      )}
    </Panel>
  );
}
