// Commands and files to copy. Each command gets the controller's data folder.

import { useEffect, useState } from "preact/hooks";

import { useDashboard } from "../context";
import { withDataFolder } from "../text/shell";

const CONFIRMATION_MS = 1500;

/** Each word is a box, so that no line breaks at the hyphens of a flag. */
function Code({ text }: { text: string }) {
  return (
    <code>{text.split(/(\s+)/).map((it, at) => (at % 2 ? it : <span key={at}>{it}</span>))}</code>
  );
}

export function Copyable({ text }: { text: string }) {
  const [outcome, setOutcome] = useState<string | null>(null);
  useEffect(() => {
    const timer = setTimeout(() => setOutcome(null), CONFIRMATION_MS);
    return () => clearTimeout(timer);
  }, [outcome]);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      setOutcome("Copied");
    } catch {
      setOutcome("Not allowed");
    }
  };
  return (
    <div class="copyable">
      <Code text={text} />
      <button type="button" aria-live="polite" onClick={() => void copy()}>
        {outcome ?? "Copy"}
      </button>
    </div>
  );
}

export function Command({ text }: { text: string }) {
  return <Copyable text={withDataFolder(text, useDashboard().summary.data_folder)} />;
}

/** A sentence in which backticks mark code. */
export function Sentence({ text }: { text: string }) {
  const folder = useDashboard().summary.data_folder;
  const parts = text.split("`");
  return <>{parts.map((it, at) => (at % 2 ? <Code text={withDataFolder(it, folder)} /> : it))}</>;
}
