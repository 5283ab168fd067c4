// The scheduler's jobs, and how far each is.

import type { JobRow, SchedulerSummary } from "tenantry-api";

import { usePresentQuery } from "../api/queries";
import { colourOf } from "../colours";
import { Badge, type Tone } from "../components/badge";
import { Bar } from "../components/bars";
import { Detail, figureColumn, workflowColumn } from "../components/columns";
import { Sentence } from "../components/command";
import { Panel } from "../components/panel";
import { Table } from "../components/table";
import { counted, elapsed, percent } from "../text/figures";

const TONES: Partial<Record<string, Tone>> = { finished: "good", failed: "bad", killed: "warn" };

/** The rest of a job's workflow only repeats its ID. */
const ownerOf = (job: JobRow) => job.workflow.replace(/\/[^/]*$/, "");

function Capacity({ scheduler }: { scheduler: SchedulerSummary }) {
  const { held_cores, cores, live_nodes, dead_nodes } = scheduler;
  return (
    <>
      {held_cores} of {counted(cores, "core")} in use on {counted(live_nodes, "node")}{" "}
      {dead_nodes > 0 && <Badge tone="warn">{counted(dead_nodes, "node")} lost</Badge>}
    </>
  );
}

function Progress({ job }: { job: JobRow }) {
  if (job.state !== "running") return <Badge tone={TONES[job.state]}>{job.state}</Badge>;
  return (
    <>
      {percent(job.done)}, {counted(job.containers, "container")}
      <Bar parts={[{ share: job.done, colour: colourOf(ownerOf(job)) }]} />
    </>
  );
}

function JobTable({ jobs }: { jobs: JobRow[] }) {
  // The reply has those that run, then those that wait, and then the last to have ended.
  const rows = jobs.map((job, rank) => ({ ...job, rank }));
  return (
    <Table<JobRow & { rank: number }>
      id="jobs"
      rows={rows}
      keyOf={(row) => row.id}
      order="state"
      pageSize={5}
      empty={<p class="empty">No job has been submitted.</p>}
      columns={[
        workflowColumn<JobRow>(ownerOf),
        {
          id: "name",
          title: "Job",
          value: (row) => `${row.name} ${row.id} ${row.queue} ${row.state}`,
          cell: (row) => (
            <>
              {row.name}
              <Detail text={`${row.id} · ${row.message ?? `queue ${row.queue}`}`} />
            </>
          ),
        },
        {
          id: "state",
          title: "State",
          value: (row) => row.rank,
          cell: (row) => <Progress job={row} />,
        },
        figureColumn(
          "elapsed",
          "Time",
          (row) => row.elapsed_seconds,
          (it) => elapsed(it ?? 0),
        ),
      ]}
    />
  );
}

export function Jobs() {
  const query = usePresentQuery("jobs", { all: true });
  const { scheduler, problem } = query.reply ?? {};
  const note = problem ? (
    <Badge tone="bad">down</Badge>
  ) : (
    scheduler && <Capacity scheduler={scheduler} />
  );
  return (
    <Panel id="jobs" title="Jobs" note={note} query={query}>
      {scheduler && <JobTable jobs={scheduler.jobs} />}
      {problem && <p class="problem">Cannot query the resource manager: {problem}</p>}
      {!scheduler && !problem && (
        <p class="empty">
          <Sentence text="The controller knows of no resource manager. If you run the scheduler, name it: `tenantry controller --resource-manager URL`" />
        </p>
      )}
    </Panel>
  );
}
