// Says for a few seconds what came of an act.

import { html, keyed, redraw } from "../lib/html.js";
import { explain } from "../lib/refusals.js";
import { notice } from "./parts.js";

const SUCCESS_MS = 4000;
const PROBLEM_MS = 12_000;

/** @type {Map<number, {tone: Tone, text: string}>} */
const shown = new Map();
let lastId = 0;

/** @param {Outcome} outcome */
export function toast(outcome) {
  const id = ++lastId;
  const entry = typeof outcome === "string" ? { tone: /** @type {Tone} */ ("good"), text: outcome } : outcome;
  shown.set(id, entry);
  redraw();
  setTimeout(() => shown.delete(id) && redraw(), entry.tone === "good" ? SUCCESS_MS : PROBLEM_MS);
}

/** @param {unknown} error */
export const toastError = (error) => toast({ tone: "bad", text: explain(error) });

export const clearToasts = () => shown.clear();

export const toasts = () =>
  html`<div class="toasts" role="status">${[...shown].map(([id, { tone, text }]) => keyed(id, notice(tone, text)))}</div>`;
