// The store's health.

import type { StoreHealth } from "tenantry-api";

import { usePresentQuery } from "../api/queries";
import { GREYS } from "../colours";
import { Badge } from "../components/badge";
import { Bar } from "../components/bars";
import { Sentence } from "../components/command";
import { Panel } from "../components/panel";
import { bytes, count } from "../text/figures";

function Verdict({ health }: { health: StoreHealth }) {
  if (health.missing_blocks > 0) return <Badge tone="bad">blocks are missing</Badge>;
  if (health.live_nodes === 0) return <Badge tone="bad">no data nodes</Badge>;
  if (health.safe_mode) return <Badge tone="warn">safe mode</Badge>;
  if (health.spoilt_blocks > 0) return <Badge tone="warn">corrupt replicas</Badge>;
  const isDegraded = health.dead_nodes + health.under_replicated_blocks > 0;
  return isDegraded ? <Badge tone="warn">degraded</Badge> : <Badge tone="good">healthy</Badge>;
}

function Health({ health }: { health: StoreHealth }) {
  const { used_bytes: used, available_bytes: available } = health;
  const counts = [
    ["live nodes", health.live_nodes, ""],
    ["files", health.files, ""],
    ["blocks", health.blocks, ""],
    ["dead nodes", health.dead_nodes, "warn"],
    ["under-replicated blocks", health.under_replicated_blocks, "warn"],
    ["missing blocks", health.missing_blocks, "bad"],
  ] as const;
  return (
    <>
      <ul class="counts">
        {counts.map(([label, number, tone]) => (
          <li key={label}>
            <strong class={number > 0 ? tone : "quiet"}>{count(number)}</strong>
            {number === 1 ? label.slice(0, -1) : label}
          </li>
        ))}
      </ul>
      <p>
        {bytes(used)} used, {bytes(available)} free
      </p>
      <Bar parts={[{ share: used / (used + available || 1), colour: GREYS.limit }]} />
    </>
  );
}

export function Store() {
  const query = usePresentQuery("store");
  const { health, problem } = query.reply ?? {};
  const note = problem ? <Badge tone="bad">down</Badge> : health && <Verdict health={health} />;
  return (
    <Panel id="store" title="Store" note={note} query={query}>
      {health && <Health health={health} />}
      {problem && <p class="problem">Cannot query the name node: {problem}</p>}
      {!health && !problem && (
        <p class="empty">
          <Sentence text="The controller knows of no name node. If you run the store, name it: `tenantry controller --name-node-http URL`" />
        </p>
      )}
    </Panel>
  );
}
