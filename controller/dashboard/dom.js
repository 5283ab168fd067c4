// Building elements and filling panels. Strings only ever become text nodes.

import { count } from "./format.js";

/** @typedef {Node | string} Content */

/**
 * @param {string} tag
 * @param {string} classes
 * @param {Content[]} children
 */
export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  made.append(...children);
  return made;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @typedef {object} Panel
 * @property {Content} [note] Goes beside the heading.
 * @property {Content} [lead] Goes above the rows.
 * @property {HTMLElement[]} [rows] The most important first.
 * @property {number} [total] How many rows there would be, had the controller sent all, if known.
 * @property {string} [command] Lists all of them.
 * @property {string} [empty] Stands in for the rows if there are none.
 * @property {string} [hint] Goes below that: a command that would change it.
 */

/**
 * What each panel was last filled from, and for what room.
 * @type {Map<string, string>}
 */
const filled = new Map();

/**
 * Replaces all that is in a panel. Rows that do not fit are left out, and counted.
 * @param {string} id
 * @param {Panel} panel
 */
export function fill(id, { note = "", lead = "", rows = [], total, command, empty, hint }) {
  const section = byId(id);
  const aside = element("p", "note", note);
  const list = element("div", "rows", ...rows);
  if (rows.length === 0 && empty) {
    list.append(element("p", "empty", empty, hint ? element("code", "", `tenantry ${hint}`) : ""));
  }

  // Replacing a row ends a selection or a tooltip in it.
  const parts = [aside, lead, list].map((it) => (it instanceof Element ? it.outerHTML : it));
  const state = JSON.stringify([parts, total, section.clientWidth, section.clientHeight]);
  if (filled.get(id) === state) return;
  filled.set(id, state);
  const heading = element("div", "heading", section.querySelector("h2") ?? "", aside);
  section.replaceChildren(heading, lead, list);

  const overflows = (/** @type {Element} */ row) =>
    row.getBoundingClientRect().bottom > list.getBoundingClientRect().bottom + 1;
  if ((total ?? 0) <= rows.length && !rows.some(overflows)) return;
  const more = element("p", "more", "and more");
  section.append(more);
  const hidden = rows.filter(overflows);
  hidden.forEach((row) => row.remove());
  const left = total === undefined ? "More" : `${count(total - rows.length + hidden.length)} more`;
  more.replaceChildren(`${left} in `, element("code", "", `tenantry ${command}`));
}
