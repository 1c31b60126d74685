// The fields of forms. Each keeps what was typed into it, however often the page is drawn.

import { DAY_MS, dateFieldValue, HOUR_MS, MINUTE_MS } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { session } from "../lib/session.js";
import { chosenVhost } from "../lib/vhost.js";
import { note } from "./parts.js";

/** @typedef {string | [value: string, label: string]} Choice */

/** Names and values are not prose, so the browser must not mend them. */
export const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: false };

/** @param {string} label @param {Child} control @param {Child} [below] */
export const field = (label, control, below) =>
  html`<div class="field"><label><span>${label}</span>${control}</label>${below}</div>`;

/** @param {string} label @param {string} name @param {Attributes} [attributes] `value` is the one to start with @param {Child} [below] */
export const input = (label, name, { value, ...attributes } = {}, below = null) =>
  field(label, html`<input name=${name} defaultValue=${value} ...${VERBATIM} ...${attributes} />`, below);

/** Without a last year, a browser takes six digits for it. */
const DATE = { type: "datetime-local", step: 1, max: "9999-12-31T23:59:59" };

/** A moment in the viewer's time zone. @param {string} label @param {string} name @param {number | null} ms @param {Attributes} [attributes] */
export const dateInput = (label, name, ms, attributes = {}, hint = "") =>
  input(label, name, { ...DATE, value: ms ? dateFieldValue(ms) : null, ...attributes }, note(hint));

/** What a `dateInput` holds, in Unix milliseconds. @param {string} value */
export const timeOf = (value) => (value ? new Date(value).getTime() : null);

/** A `chosen` value that is not among the choices is added, so that saving never changes it unasked. @param {Choice[]} choices @param {string | undefined} chosen @param {Attributes} attributes */
export function dropDown(choices, chosen, attributes) {
  const labels = new Map(choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice)));
  if (chosen !== undefined && !labels.has(chosen)) labels.set(chosen, chosen);
  const options = [...labels].map(
    ([value, label]) => html`<option key=${value} value=${value} selected=${value === chosen}>${label}</option>`,
  );
  return html`<select ...${attributes}>${options}</select>`;
}

/** @param {string} label @param {string} name @param {Choice[]} choices @param {string} [chosen] @param {(value: string) => void} [change] */
export function select(label, name, choices, chosen, change) {
  const onChange = change && ((/** @type {Edit} */ event) => change(event.currentTarget.value));
  return field(label, dropDown(choices, chosen, { name, "aria-label": label, onChange }));
}

/** @param {string} label @param {string} name @param {Attributes} [attributes] */
export const checkbox = (label, name, checked = false, attributes = {}) =>
  html`<label class="check"><input type="checkbox" name=${name} defaultChecked=${checked} ...${attributes} />${label}</label>`;

export const vhostField = (chosen = chosenVhost()) => select(t("Vhost"), "vhost", session.vhosts, chosen);

/** @param {Child[]} fields */
export const sideBySide = (...fields) => html`<div class="columns">${fields}</div>`;

/** An amount and its unit. @param {string} label @param {string} name @param {number} ms the one to start with */
export function durationFields(label, name, ms) {
  const units = new Map([
    [1000, t("seconds")],
    [MINUTE_MS, t("minutes")],
    [HOUR_MS, t("hours")],
    [DAY_MS, t("days")],
  ]);
  const unitMs = [...units.keys()].findLast((unitMs) => ms % unitMs === 0) ?? 1000;
  /** @type {Choice[]} */
  const choices = [...units].map(([unitMs, unit]) => [String(unitMs), unit]);
  return sideBySide(
    input(label, name, { type: "number", required: true, min: 0.001, step: "any", value: ms / unitMs }),
    select(t("Unit"), `${name}_unit`, choices, String(unitMs)),
  );
}

/** What `durationFields` hold, in milliseconds. @param {Record<string, string>} values @param {string} name */
export const durationOf = (values, name) => Math.round(Number(values[name]) * Number(values[`${name}_unit`]));

/** A box that narrows a list as one types. @param {string} label @param {string} text @param {(text: string) => void} change */
export function searchBox(label, text, change) {
  const onInput = (/** @type {Edit} */ event) => change(event.currentTarget.value);
  return html`<input type="search" placeholder=${label} aria-label=${label} value=${text} onInput=${onInput} ...${VERBATIM} />`;
}
