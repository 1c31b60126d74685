// Forms that are sent once for each gesture, and show the broker's refusal in place.

import { component, html, useRef, useState } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { explain } from "../lib/refusals.js";
import { notice, paragraphs } from "./parts.js";
import { usePressGuard } from "./presses.js";
import { toastError } from "./toasts.js";

/** @typedef {Record<string, string>} Values */

/** @param {HTMLFormElement} form @returns {Values} */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/**
 * `action` is the label of the button that sends it, and `others` stand before that button.
 * What `warn` finds is shown instead of sending the form, which then takes a second press.
 * @typedef {{fields: Child, action: string, style?: string, others?: Child,
 *   warn?: (values: Values) => Promise<string[]>, submit: (values: Values) => Promise<unknown>}} Form
 */

export const form = component((/** @type {Form} */ { fields, action, style = "primary", others, warn, submit }) => {
  const element = useRef(/** @type {HTMLFormElement | null} */ (null));
  const [problem, setProblem] = useState(/** @type {unknown} */ (null));
  const [warnings, setWarnings] = useState(/** @type {string[]} */ ([]));
  const guard = usePressGuard(action);

  /** @param {Values} values */
  async function send(values) {
    setProblem(null);
    try {
      const found = (await warn?.(values)) ?? [];
      const isNews = found.some((warning) => !warnings.includes(warning));
      setWarnings(isNews ? found : []);
      // A form that was closed while it was being checked has been taken back.
      if (!isNews && element.current) await submit(values);
    } catch (error) {
      // The user may have left while the request was on its way, and must still hear that it failed.
      if (element.current) setProblem(error);
      else toastError(error);
    }
  }
  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  function onSubmit(event) {
    event.preventDefault();
    const values = valuesOf(event.currentTarget);
    guard.press(() => send(values));
  }
  function onInput() {
    guard.allow();
    if (warnings.length) setWarnings([]);
  }
  const label = warnings.length ? t("{action} anyway", { action }) : action;
  return html`
    <form class="form" ref=${element} onSubmit=${onSubmit} onInput=${onInput}>
      ${fields}
      <div class="status" role="alert">
        ${warnings.length > 0 && notice("warn", paragraphs(warnings))}
        ${problem !== null && notice("bad", explain(problem))}
      </div>
      <footer class="row">${others}<button class="button ${style}" ...${guard.attributes}>${label}</button></footer>
    </form>`;
});

/** Something to read, laid out like a form. @param {Child} content @param {Child[]} buttons */
export const panel = (content, ...buttons) =>
  html`<div class="form">${content}<footer class="row">${buttons}</footer></div>`;

/** A form that only changes what is shown. @param {string} style @param {Child} fields @param {(values: Values) => void} apply */
export function searchForm(style, fields, apply) {
  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  function onSubmit(event) {
    event.preventDefault();
    apply(valuesOf(event.currentTarget));
  }
  return html`<form class=${style} onSubmit=${onSubmit}>${fields}</form>`;
}

/** The button of a `searchForm`. @param {string} label */
export const searchButton = (label, style = "") => html`<button class="button ${style}">${label}</button>`;
