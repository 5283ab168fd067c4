// A state in a word or two. The colour only repeats what the word says.

import type { ComponentChildren } from "preact";

export type Tone = "good" | "warn" | "bad" | "quiet";

export function Badge({ tone = "quiet", children }: { tone?: Tone; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}
