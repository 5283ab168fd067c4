// Chooses the period: a preset, two typed times, or a step from the one on show.

import type { TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { useDashboard } from "../context";
import { elapsed } from "../text/figures";
import { range, timestamp, zone } from "../text/times";
import { navigate } from "../view/navigation";
import {
  PRESETS,
  type Period,
  formatLength,
  isLive,
  step,
  toggleLive,
  zoomOut,
} from "../view/period";
import { formatTime, parsePeriod } from "../view/typed-time";
import { formatView, withPeriod } from "../view/url";

function describe(period: Period): string {
  if (period.kind === "last") return `Last ${elapsed(period.seconds)}`;
  if (period.kind === "since") return `Since ${timestamp(period.from)} ${zone(period.from)}`;
  return `${range(period.from, period.to)} ${zone(period.to)}`;
}

function TimesForm({ onClose }: { onClose: () => void }) {
  const { view, now } = useDashboard();
  const { period } = view;
  const [from, setFrom] = useState(
    period.kind === "last" ? `${formatLength(period.seconds)} ago` : formatTime(period.from),
  );
  const [to, setTo] = useState(period.kind === "between" ? formatTime(period.to) : "now");
  const [problem, setProblem] = useState<string | null>(null);
  const first = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    first.current?.focus();
    first.current?.select();
  }, []);

  const submit = (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const typed = parsePeriod(from, to, now());
    if (typeof typed === "string") {
      setProblem(typed);
    } else {
      navigate(withPeriod(view, typed));
      onClose();
    }
  };
  return (
    <form id="times" onSubmit={submit} onKeyDown={({ key }) => key === "Escape" && onClose()}>
      <label>
        From
        <input
          name="from"
          ref={first}
          value={from}
          onInput={(it) => setFrom(it.currentTarget.value)}
        />
      </label>
      <label>
        To
        <input name="to" value={to} onInput={(it) => setTo(it.currentTarget.value)} />
      </label>
      <button type="submit" class="primary">
        Show
      </button>
      <p class={problem ? "problem" : "quiet"} role="status">
        {problem ?? `Such as 03:12, 2026-11-01 03:12, 10m ago or now. Times are in ${zone(now())}.`}
      </p>
    </form>
  );
}

export function PeriodPicker({ onRefresh }: { onRefresh: () => void }) {
  const { view, now } = useDashboard();
  const { period } = view;
  const [isTyping, setTyping] = useState(false);
  const opener = useRef<HTMLButtonElement>(null);
  const live = isLive(period);
  const go = (target: Period) => navigate(withPeriod(view, target));
  const close = () => {
    setTyping(false);
    opener.current?.focus();
  };

  return (
    <>
      <div id="period" role="group" aria-label="Period">
        <span class="segments presets">
          {PRESETS.map((seconds) => (
            <a
              key={seconds}
              href={formatView(withPeriod(view, { kind: "last", seconds }))}
              aria-current={period.kind === "last" && period.seconds === seconds}
            >
              {formatLength(seconds)}
            </a>
          ))}
        </span>
        <span class="segments stepper">
          <button
            type="button"
            name="earlier"
            aria-label="Earlier"
            title="Earlier"
            onClick={() => go(step(period, -1, now()))}
          >
            ‹
          </button>
          <button
            type="button"
            name="times"
            title="Type the times"
            ref={opener}
            aria-expanded={isTyping}
            onClick={() => setTyping(!isTyping)}
          >
            {describe(period)}
          </button>
          <button
            type="button"
            name="later"
            aria-label="Later"
            title="Later"
            aria-disabled={live}
            onClick={() => live || go(step(period, 1, now()))}
          >
            ›
          </button>
        </span>
        <span class="segments">
          <button type="button" name="zoom-out" onClick={() => go(zoomOut(period, now()))}>
            Zoom out
          </button>
          <button type="button" name="refresh" onClick={onRefresh}>
            Refresh
          </button>
          <button
            type="button"
            name="live"
            aria-pressed={live}
            onClick={() => go(toggleLive(period, now()))}
          >
            Live
          </button>
        </span>
      </div>
      {isTyping && <TimesForm onClose={close} />}
    </>
  );
}
