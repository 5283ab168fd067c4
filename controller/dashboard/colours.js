// One colour for each top-level workflow, in every panel. There are only so many that can be told
// apart, so those who matter least are grey.

/** None is the red, amber or green of a state. */
const PALETTE = [
  "#62a0ea",
  "#f2a272",
  "#4cc3b5",
  "#b48ef0",
  "#e3d27a",
  "#ee8fc0",
  "#9bdcf5",
  "#a5c46f",
  "#6f74e0",
  "#b98a68",
  "#d8c9f2",
  "#3d8ea3",
];
export const GREY = "#566173";

/**
 * Who has had each colour, the one that was wanted longest ago first.
 * @type {Map<string, string>}
 */
const holders = new Map();

/** @param {string} workflow */
const topLevel = (workflow) => workflow.split("/", 1)[0];

/**
 * Gives colours to the first of these. One changes hands only when there is no other to give.
 * @param {string[]} workflows
 */
export function assignColours(workflows) {
  const wanted = [...new Set(workflows.map(topLevel))].slice(0, PALETTE.length);
  for (const name of wanted) {
    const colour = holders.get(name) ?? spareColour(wanted);
    holders.delete(name);
    holders.set(name, colour);
  }
}

/** @param {string[]} wanted */
function spareColour(wanted) {
  const taken = [...holders.values()];
  const unused = PALETTE.find((colour) => !taken.includes(colour));
  if (unused) return unused;
  const [name, colour] = [...holders].filter(([holder]) => !wanted.includes(holder))[0];
  holders.delete(name);
  return colour;
}

/** @param {string} workflow */
export const colourOf = (workflow) => holders.get(topLevel(workflow)) ?? GREY;
