// Describes pages for Preact to draw. A string only ever becomes text or an attribute's value, never markup.

import htm from "../vendor/htm/htm.js";
import { useLayoutEffect, useReducer } from "../vendor/preact/hooks.js";
import { Fragment, h } from "../vendor/preact/preact.js";

export { useLayoutEffect, useMemo, useRef, useState } from "../vendor/preact/hooks.js";

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => Child} */
export const html = htm.bind(h);

/**
 * A view that may use hooks. It is placed by a call and not by a tag, so that its properties are type-checked.
 * @template {object} P @param {(properties: P) => Child} view @returns {(properties: P) => Child}
 */
export const component = (view) => (properties) => h(/** @type {(properties: object) => Child} */ (view), properties);

/** Keeps the elements and state of `child` for as long as `key` stays, wherever it moves. @param {unknown} key @param {Child} child */
export const keyed = (key, child) => h(Fragment, { key: JSON.stringify(key) }, child);

/** Runs when the component leaves the page. @param {() => void} cleanUp */
export const useCleanup = (cleanUp) => useLayoutEffect(() => cleanUp, []);

const changes = new EventTarget();

/** Draws the page again after a change to what all of it shares, such as the language. No state is lost. */
export function redraw() {
  changes.dispatchEvent(new Event("change"));
}

/** Makes the root component follow `redraw`. */
export function useRedraw() {
  const [, count] = useReducer((/** @type {number} */ n) => n + 1, 0);
  useLayoutEffect(() => {
    changes.addEventListener("change", count);
    return () => changes.removeEventListener("change", count);
  }, []);
}
