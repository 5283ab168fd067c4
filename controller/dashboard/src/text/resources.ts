// What the names of resources stand for.

const KNOWN = new Map([
  ["network", "outgoing traffic"],
  ["memory", "memory reclaim"],
  ["cache", "reading again what was evicted from memory"],
  ["store.runtime", "the name node's threads that read and answer calls"],
  ["store.handlers", "the name node's threads for long calls"],
  ["store.protected", "the name node's thread for heartbeats and lease renewals"],
  ["store.namespace", "the name node's namespace lock"],
]);

/** Null if the name needs no explanation. */
export function describeResource(name: string): string | null {
  if (name === "cpu" || name.startsWith("disk:")) return null;
  if (name.startsWith("server:")) return "the threads that this server's tenants share";
  return KNOWN.get(name) ?? "a lock, queue or thread pool in a daemon";
}
