// A chart's cursor and selection, by mouse, touch or keyboard. A finished selection is a zoom.

import type { TargetedPointerEvent } from "preact";
import { useRef, useState } from "preact/hooks";

import { useDashboard } from "../context";
import { navigate } from "../view/navigation";
import { between, zoomOut } from "../view/period";
import { withPeriod } from "../view/url";
import { type ChartData, spanOfStep, stepAt } from "./data";

/** A shorter drag is a click or a tap. */
const LEAST_DRAG_PIXELS = 8;
const STEPS_BY_KEY: Partial<Record<string, number>> = {
  ArrowLeft: -1,
  ArrowRight: 1,
  PageUp: -10,
  PageDown: 10,
  Home: -Infinity,
  End: Infinity,
};

/** Times, and not pixels, so that they stay put while a live chart moves. */
interface Selection {
  cursor: number;
  /** The other end, while a period is being selected. */
  anchor: number | null;
}

type Pointer = TargetedPointerEvent<HTMLElement>;

export function useSelection(data: ChartData | null) {
  const { view, now } = useDashboard();
  const [selection, setSelection] = useState<Selection | null>(null);
  const drag = useRef<{ x: number; time: number } | null>(null);
  // This needs no data, so that it can be pressed again before the reply has come.
  const zoomOutOnMinus = ({ key, ctrlKey, metaKey }: KeyboardEvent) => {
    if (key === "-" && !ctrlKey && !metaKey)
      navigate(withPeriod(view, zoomOut(view.period, now())));
  };
  if (!data) return { selection: null, handlers: { onKeyDown: zoomOutOnMinus } };

  const clear = () => {
    drag.current = null;
    setSelection(null);
  };
  const zoom = (one: number, other: number) => {
    clear();
    navigate(withPeriod(view, between(one, other, now())));
  };
  const timeAt = ({ clientX, currentTarget }: Pointer) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const part = Math.min(Math.max((clientX - left) / width, 0), 1);
    return data.span.from + part * (data.span.to - data.span.from);
  };
  const anchorOf = ({ clientX }: Pointer) =>
    drag.current && Math.abs(clientX - drag.current.x) >= LEAST_DRAG_PIXELS
      ? drag.current.time
      : null;

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const steps = STEPS_BY_KEY[event.key];
    const step = stepAt(data, selection?.cursor ?? data.span.to);
    const here = spanOfStep(data, step);
    const anchor = selection?.anchor ?? null;
    if (steps !== undefined) {
      const target = spanOfStep(data, stepAt(data, here.from + steps * data.stepMs));
      const cursor = target.from;
      setSelection({ cursor, anchor: event.shiftKey ? (anchor ?? here.from) : null });
    } else if (event.key === "Enter" && selection) {
      const other = spanOfStep(data, stepAt(data, anchor ?? here.from));
      zoom(Math.min(here.from, other.from), Math.max(here.to, other.to));
    } else if (event.key === "Escape") {
      clear();
    } else {
      zoomOutOnMinus(event);
      return;
    }
    event.preventDefault();
  };

  const handlers = {
    onKeyDown,
    onBlur: () => drag.current ?? clear(),
    onPointerCancel: clear,
    onPointerDown: (event: Pointer) => {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      drag.current = { x: event.clientX, time: timeAt(event) };
      setSelection({ cursor: timeAt(event), anchor: null });
    },
    onPointerMove: (event: Pointer) =>
      setSelection({ cursor: timeAt(event), anchor: anchorOf(event) }),
    onPointerUp: (event: Pointer) => {
      const anchor = anchorOf(event);
      drag.current = null;
      if (anchor !== null) zoom(anchor, timeAt(event));
    },
    // After a tap, the values stay until the focus goes elsewhere.
    onPointerLeave: (event: Pointer) => event.pointerType === "mouse" && clear(),
  };
  return { selection, handlers };
}
