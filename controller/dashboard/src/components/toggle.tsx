// A choice between forms of a panel, kept in the URL.

import { useDashboard } from "../context";
import { setOptions } from "../view/navigation";

/** `choices` has each value's label. The empty value is the default. */
export function Toggle({ option, choices }: { option: string; choices: Record<string, string> }) {
  const chosen = useDashboard().view.options[option] ?? "";
  return (
    <span class="segments" role="group">
      {Object.entries(choices).map(([value, label]) => (
        <button
          key={value}
          type="button"
          value={value}
          aria-pressed={value === chosen}
          onClick={() => setOptions({ [option]: value })}
        >
          {label}
        </button>
      ))}
    </span>
  );
}
