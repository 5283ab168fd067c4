// Asking the controller for the same thing over and over.

const ANSWER_WITHIN_MS = 8000;
/** After an answer that was slow to come, the controller gets this many times as long to itself. */
const PAUSE_FACTOR = 4;

/**
 * The last answer at one route, kept up to date. There is one request at a time.
 * @template T
 */
export class Poll {
  /** @type {T | null} */
  answer = null;
  /** When that came. */
  answeredAt = 0;
  /**
   * Why the last request has failed, if it has.
   * @type {string | null}
   */
  problem = null;

  #plan;
  #onChange;
  #timer = 0;
  #request = new AbortController();

  /**
   * @param {() => {route: string, everyMs: number}} plan
   * @param {() => void} onChange
   */
  constructor(plan, onChange) {
    this.#plan = plan;
    this.#onChange = onChange;
  }

  /** Asks now, in place of any request that is under way, and goes on asking. */
  async start() {
    this.#request.abort();
    clearTimeout(this.#timer);
    const request = (this.#request = new AbortController());
    const { route, everyMs } = this.#plan();
    const began = performance.now();
    this.#timer = setTimeout(() => request.abort(), ANSWER_WITHIN_MS);
    const { answer, problem } = await ask(route, request.signal);
    if (request !== this.#request) return;

    clearTimeout(this.#timer);
    const pause = problem ? 0 : PAUSE_FACTOR * (performance.now() - began);
    this.#timer = setTimeout(() => this.start(), Math.max(everyMs, pause));
    this.problem = problem ?? null;
    if (!problem) [this.answer, this.answeredAt] = [/** @type {T} */ (answer), Date.now()];
    this.#onChange();
  }
}

/**
 * @param {string} route
 * @param {AbortSignal} signal
 * @returns {Promise<{answer?: unknown, problem?: string}>}
 */
async function ask(route, signal) {
  try {
    const response = await fetch(route, { signal, cache: "no-store" });
    const answer = await response.json();
    return response.ok ? { answer } : { problem: `answers “${answer.error ?? response.status}”` };
  } catch {
    return { problem: "is not answering" };
  }
}
