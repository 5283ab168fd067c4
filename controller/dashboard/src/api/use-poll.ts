// A reply that is kept up to date, with one request at a time.

import { useEffect, useRef, useState } from "preact/hooks";

import { type Parameters, type Replies, type Route, request, urlOf } from "./request";

export interface Query<Reply> {
  /** The last one to this very request, and never one to an earlier request. */
  reply: Reply | null;
  repliedAt: number;
  /** Why the last attempt failed, if it did. */
  problem: string | null;
}

/** For a request that is otherwise made only once. */
const RETRY_MS = 8000;
/** After a slow reply, the controller is left alone for this many times as long. */
const PAUSE_FACTOR = 4;
const PENDING = { reply: null, repliedAt: 0, problem: null };

/** Resolves after the delay, but not while the tab is hidden. */
async function pause(milliseconds: number) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}

/**
 * @param parameters Null to ask nothing.
 * @param interval The milliseconds from one reply to the next request, or null to ask only once.
 * @param generation When it changes, the request is made again at once.
 */
export function usePoll<R extends Route>(
  route: R,
  parameters: Parameters | null,
  interval: () => number | null,
  generation: unknown,
): Query<Replies[R]> {
  const url = parameters && urlOf(route, parameters);
  const [last, setLast] = useState<Query<Replies[R]> & { url: string }>();
  const latestInterval = useRef(interval);
  latestInterval.current = interval;

  useEffect(() => {
    if (url === null) return;
    const cancel = new AbortController();
    const poll = async () => {
      const [began, delay] = [performance.now(), latestInterval.current()];
      const outcome = await request(url, cancel.signal);
      if (cancel.signal.aborted) return null;
      if ("problem" in outcome) {
        const { problem, canRetry } = outcome;
        setLast((old) => ({ ...(old?.url === url ? old : PENDING), url, problem }));
        return canRetry ? (delay ?? RETRY_MS) : null;
      }
      setLast({ url, reply: outcome.reply as Replies[R], repliedAt: Date.now(), problem: null });
      return delay === null ? null : Math.max(delay, PAUSE_FACTOR * (performance.now() - began));
    };
    void (async () => {
      while (!cancel.signal.aborted) {
        const delay = await poll();
        if (delay === null) return;
        await pause(delay);
      }
    })();
    return () => cancel.abort();
  }, [url, generation]);

  return last?.url === url ? last : PENDING;
}
