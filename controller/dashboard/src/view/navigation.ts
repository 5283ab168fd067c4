// Keeps the view and the browser's history in step.

import { useEffect, useMemo, useState } from "preact/hooks";

import { type ParsedView, type View, formatView, parseView } from "./url";

/** Goes to a view, from which the back button returns. */
export function navigate(view: View) {
  location.hash = formatView(view);
}

/** Changes options without a new entry in the history. An empty one is removed. */
export function setOptions(changes: Record<string, string>) {
  const view = parseView(location.hash);
  const options = { ...view.options, ...changes };
  history.replaceState(null, "", formatView({ ...view, options }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function useView(): ParsedView {
  const [fragment, setFragment] = useState(location.hash);
  useEffect(() => {
    const update = () => setFragment(location.hash);
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return useMemo(() => parseView(fragment), [fragment]);
}
