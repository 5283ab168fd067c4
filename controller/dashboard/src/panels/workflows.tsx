// Each top-level workflow's usage, or that of one workflow's children.

import { usePeriodQuery, usePresentQuery } from "../api/queries";
import { workflowColumn } from "../components/columns";
import { Nothing, Panel } from "../components/panel";
import { Table } from "../components/table";
import { Toggle } from "../components/toggle";
import { useDashboard } from "../context";
import { isLive } from "../view/period";
import { MEMORY_SIZES, MEMORY_TOTALS, RATES, TOTALS } from "./usage-columns";

const OPTION = "workflows.show";
const nameOf = (row: { name: string }) => row.name;

export function Workflows() {
  const { workflow, host, period, options } = useDashboard().view;
  const showsRates = isLive(period) && options[OPTION] === "now";
  const showsMemory = options[OPTION] === "memory";
  const memory = [...(isLive(period) ? MEMORY_SIZES : []), ...MEMORY_TOTALS];
  const choices = { "": "Period", ...(isLive(period) && { now: "Now" }), memory: "Memory" };
  const totals = usePeriodQuery("usage", {}, { enabled: !showsRates });
  const rates = usePresentQuery("activity", showsRates ? { workflow, host } : null);
  const query = showsRates ? rates : totals;
  const common = {
    id: "workflows",
    keyOf: nameOf,
    order: showsMemory ? "-refaults" : "-cpu",
    empty: <Nothing period={query.reply?.period}>Nothing ran</Nothing>,
  };
  const totalled =
    showsMemory && isLive(period) ? "Sizes now and totals for the period" : "Totals for the period";
  const figures = showsRates ? "Rates in the last second" : totalled;
  return (
    <Panel
      id="workflows"
      title={workflow === null ? "Workflows" : "Children"}
      about={
        workflow === null
          ? `${figures}, with each workflow's children.`
          : `${figures}. The row named ${workflow} is its own work, outside any child.`
      }
      note={<Toggle option={OPTION} choices={choices} />}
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
          columns={[workflowColumn(nameOf), ...(showsMemory ? memory : TOTALS)]}
        />
      )}
    </Panel>
  );
}
