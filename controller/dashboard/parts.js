// The small pieces that several panels are made of.

import { GREY, colourOf } from "./colours.js";
import { element } from "./dom.js";
import { percent } from "./format.js";

/** @import { Content } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "quiet"} Tone */

/**
 * Text that is cut off if need be, and whole under the pointer.
 * @param {string} classes
 * @param {string} words
 */
export function text(classes, words) {
  return Object.assign(element("span", `text ${classes}`, words), { title: words });
}

/**
 * A name behind its colour.
 * @param {string} name
 */
export function workflow(name, colour = colourOf(name)) {
  const made = text("workflow", name);
  made.style.setProperty("--colour", colour);
  return made;
}

/**
 * @param {Tone} tone
 * @param {string} word
 */
export const badge = (tone, word) => element("span", `badge ${tone}`, word);

/**
 * What goes at the right end of a line.
 * @param {Content[]} children
 */
export const figure = (...children) => element("span", "figure", ...children);

/** @param {Content[]} children */
export const line = (...children) => element("div", "line", ...children);

/** @param {Content[]} children */
export const row = (...children) => element("div", "row", ...children);

/**
 * @param {{part: number, colour: string, title?: string}[]} pieces Each part is from 0 to 1.
 */
export function bar(...pieces) {
  const spans = pieces.map(({ part, colour, title = "" }) => {
    const span = Object.assign(element("span", ""), { title });
    span.style.width = `${100 * Math.min(part, 1)}%`;
    span.style.background = colour;
    return span;
  });
  return element("div", "bar", ...spans);
}

/**
 * A bar that workflows divide among them.
 * @param {Share[]} shares
 */
export function sharesBar(shares) {
  const pieces = shares.map(({ workflow, share }) => ({
    part: share,
    colour: colourOf(workflow),
    title: `${workflow} ${percent(share)}`,
  }));
  // Only the largest shares are listed.
  const rest = 1 - shares.reduce((sum, { share }) => sum + share, 0);
  if (shares.length > 0 && rest >= 0.005) {
    pieces.push({ part: rest, colour: GREY, title: `others ${percent(rest)}` });
  }
  return bar(...pieces);
}

/**
 * Says that a daemon is there to be asked, and cannot be.
 * @param {string} daemon
 * @param {string} problem
 * @returns {import("./dom.js").Panel}
 */
export function unreachable(daemon, problem) {
  return { note: badge("bad", "down"), empty: `The ${daemon} cannot be read at ${problem}` };
}
