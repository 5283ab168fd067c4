// The columns of usage, as totals over a period and as rates in the last second.

import type { ActivityRow, UsageRow } from "tenantry-api";

import { figureColumn } from "../components/columns";
import { bandwidth, bytes, cores, count, duration, sum, waitRate } from "../text/figures";

export const TOTALS = [
  figureColumn<UsageRow>("cpu", "CPU time", (row) => row.cpu_seconds, duration),
  figureColumn<UsageRow>("cpu-wait", "CPU wait", (row) => row.cpu_wait_seconds, duration),
  figureColumn<UsageRow>(
    "disk",
    "Disk",
    (it) => sum(it.disk_read_bytes, it.disk_write_bytes),
    bytes,
  ),
  figureColumn<UsageRow>(
    "network",
    "Network",
    (it) => sum(it.net_sent_bytes, it.net_received_bytes),
    bytes,
  ),
];

/** These are of the present, whatever the period. */
export const MEMORY_SIZES = [
  figureColumn<UsageRow>("anon", "Anonymous", (row) => row.memory_anon_bytes, bytes),
  figureColumn<UsageRow>("cached", "Cached", (row) => row.memory_cached_bytes, bytes),
  figureColumn<UsageRow>("swap", "Swapped", (row) => row.memory_swap_bytes, bytes),
];

export const MEMORY_TOTALS = [
  figureColumn<UsageRow>("refaults", "Refaulted", (row) => row.memory_refault_bytes, bytes),
  figureColumn<UsageRow>("stall", "Stalled", (row) => row.memory_stall_seconds, duration),
  figureColumn<UsageRow>("oom", "OOM kills", (row) => row.oom_kills, count),
];

export const RATES = [
  figureColumn<ActivityRow>("cpu", "CPU", (row) => row.cpu_cores, cores),
  figureColumn<ActivityRow>("cpu-wait", "CPU wait", (row) => row.cpu_wait_cores, waitRate),
  figureColumn<ActivityRow>(
    "disk",
    "Disk",
    (row) => sum(row.disk_read_bytes_per_second, row.disk_write_bytes_per_second),
    bandwidth,
  ),
  figureColumn<ActivityRow>(
    "network",
    "Network",
    (row) => sum(row.net_sent_bytes_per_second, row.net_received_bytes_per_second),
    bandwidth,
  ),
  figureColumn<ActivityRow>("memory", "Memory", (row) => row.memory_bytes, bytes),
];
