// The store's health.

import { element, fill } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, bar, figure, line, row, text, unreachable } from "../parts.js";

/** @param {Store} store */
export function showStore({ health, problem }) {
  if (problem) return fill("store", unreachable("name node", problem));
  if (!health)
    return fill("store", {
      empty: "The controller knows of no name node.",
      hint: "controller --name-node-http URL",
    });
  const { used_bytes: used, available_bytes: available } = health;
  const tiles = [
    tile("live nodes", health.live_nodes),
    tile("files", health.files),
    tile("blocks", health.blocks),
    tile("dead nodes", health.dead_nodes, "warn"),
    tile("short of replicas", health.under_replicated_blocks, "warn"),
    tile("blocks missing", health.missing_blocks, "bad"),
  ];
  const space = row(
    line(text("", `${bytes(used)} used`), figure(text("quiet", `${bytes(available)} free`))),
    bar({ part: used / (used + available || 1), colour: "var(--text)" }),
  );
  fill("store", { note: verdict(health), lead: element("div", "tiles", ...tiles, space) });
}

/** @param {StoreHealth} health */
function verdict(health) {
  if (health.missing_blocks > 0) return badge("bad", "blocks are missing");
  if (health.live_nodes === 0) return badge("bad", "no data nodes");
  if (health.safe_mode) return badge("warn", "safe mode");
  if (health.spoilt_blocks > 0) return badge("warn", "corrupt replicas");
  const isDegraded = health.dead_nodes + health.under_replicated_blocks > 0;
  return isDegraded ? badge("warn", "degraded") : badge("good", "healthy");
}

/**
 * @param {string} label
 * @param {number} number
 * @param {string} tone Of any number but 0.
 */
function tile(label, number, tone = "") {
  return element(
    "div",
    "tile",
    text(`large ${number > 0 ? tone : "quiet"}`, count(number)),
    text("detail", label),
  );
}
