// The controller's replies, as far as the page reads them. controller.proto describes the fields.

/** Null if it is not measured. */
type Figure = number | null;

interface Share {
  workflow: string;
  share: number;
}

interface Step {
  cpu_cores: Figure;
  disk_read_bytes_per_second: Figure;
  disk_write_bytes_per_second: Figure;
  net_sent_bytes_per_second: Figure;
  net_received_bytes_per_second: Figure;
}

interface Series {
  start: string;
  step_seconds: number;
  workflows: { name: string; steps: Step[] }[];
  rest: Step[];
  rest_count: number;
}

interface Activity extends Step {
  name: string;
}

interface Resource {
  name: string;
  host: string;
  slowdown: Figure;
  threshold: number;
  overloaded: boolean;
  workflows: Share[];
}

interface Wait {
  workflow: string;
  resource: string;
  host: string;
  wait: number;
  behind: Share[];
}

interface Slo {
  workflow: string;
  statistic: string;
  target_seconds: number;
  latency_seconds: Figure;
  host: string | null;
  state: string;
  reason: string | null;
}

interface Limit {
  workflow: string;
  point: string;
  scope: string;
  rate: number;
  measured: Figure;
  enforced: boolean;
  caveat: string | null;
  source: string;
  reason: string | null;
  unit: string | null;
}

interface Decision {
  time: string;
  shadow: boolean;
  action: string;
  workflow: string;
  host: string;
  resource: string | null;
  limits: { point: string; rate: number }[];
  reason: string;
}

interface Summary {
  hosts: { name: string; problems: string[] }[];
  host_count: number;
  workflows: Activity[];
  workflow_count: number;
  resources: Resource[];
  resource_count: number;
  waits: Wait[];
  wait_count: number;
  policy: string | null;
  shadow: boolean;
  slos: Slo[];
  slo_count: number;
  limits: Limit[];
  limit_count: number;
  decisions: Decision[];
}

interface StoreHealth {
  safe_mode: boolean;
  live_nodes: number;
  dead_nodes: number;
  files: number;
  blocks: number;
  missing_blocks: number;
  under_replicated_blocks: number;
  spoilt_blocks: number;
  used_bytes: number;
  available_bytes: number;
}

interface Store {
  health: StoreHealth | null;
  problem: string | null;
}

interface Job {
  id: string;
  name: string;
  workflow: string;
  queue: string;
  state: string;
  done: number;
  elapsed_seconds: number;
  containers: number;
  message: string | null;
}

interface Jobs {
  scheduler: {
    live_nodes: number;
    dead_nodes: number;
    cores: number;
    held_cores: number;
    jobs: Job[];
    job_count: number;
  } | null;
  problem: string | null;
}

/** Chart.js is a classic script, which leaves this behind. */
declare const Chart: typeof import("chart.js").Chart;
