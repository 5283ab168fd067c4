// A workflow's colour depends on its name alone, so it is the same in every panel and browser.

const HUES = 12;
/** Lightness and chroma, each readable on a light and on a dark background. */
const SHADES = ["0.62 0.12", "0.73 0.12", "0.84 0.1"];

/** For what is not a workflow. No workflow is grey. */
export const GREYS = {
  rest: "#b4bcc8",
  itself: "#8a94a4",
  limit: "#5d6778",
  memory: "#a39a8c",
};

/** FNV-1a, and then a final mix so that names which differ in one digit land far apart. */
function hash(name: string): number {
  let state = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(name)) state = Math.imul(state ^ byte, 0x01000193);
  state = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
  return (state ^ (state >>> 13)) >>> 0;
}

export function colourOf(workflow: string): string {
  const number = hash(workflow);
  const shade = SHADES[Math.floor(number / HUES) % SHADES.length] ?? "";
  return `oklch(${shade} ${15 + (number % HUES) * (360 / HUES)})`;
}
