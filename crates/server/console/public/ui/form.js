// Form fields, and forms that show the broker's refusal in place.

import { explain } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { currentQuery } from "../lib/route.js";
import { session } from "../lib/session.js";
import { button } from "./parts.js";

/** @typedef {Record<string, string>} Values */
/** @typedef {string | [value: string, label: string]} Choice */

/** @param {string} label @param {Element} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("div", "field", h("label", "", h("span", "", label), control), hint && h("small", "", hint));

/** @param {string} label @param {string} name @param {Attributes} [attributes] @param {string} [hint] */
export const input = (label, name, attributes = {}, hint = undefined) =>
  field(
    label,
    h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes }),
    hint,
  );

/** @param {Choice[]} choices @param {string | undefined} chosen @param {Attributes} attributes */
export function dropDown(choices, chosen, attributes) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** @param {string} label @param {string} name @param {Choice[]} choices @param {string} [chosen] */
export const select = (label, name, choices, chosen) =>
  field(label, dropDown(choices, chosen, { name, "aria-label": label }));

/** @param {string} label @param {string} name @param {boolean} [checked] */
export const checkbox = (label, name, checked = false) =>
  h("label", "check", h("input", { type: "checkbox", name, checked }), label);

export const vhostField = (chosen = currentQuery().vhost) => select(t("Vhost"), "vhost", session.vhosts, chosen);

/** @param {Child[]} fields */
export const sideBySide = (...fields) => h("div", "columns", fields);

/**
 * Lines for `parsePairs`, with a button to start a line for each usual name.
 * @param {string} label @param {string} name @param {string[]} usual
 */
export function pairsField(label, name, usual, text = "") {
  const area = h("textarea", { name, rows: 3, spellcheck: "false", placeholder: t("name = value, one on each line") });
  area.value = text;
  const start = (/** @type {string} */ key) => {
    area.value = `${area.value.trimEnd()}\n${key} = `.trimStart();
    area.focus();
  };
  return h(
    "div",
    "field",
    field(label, area),
    h(
      "div",
      "chips",
      usual.map((key) => button(key, () => start(key), "chip")),
    ),
  );
}

/** @param {HTMLFormElement} form @returns {Values} */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/** @param {Child} label */
export const submitButton = (label, style = "primary") => h("button", { class: `button ${style}` }, label);

/** @param {Child} fields @param {Child} buttons @param {(values: Values) => Promise<unknown>} submit */
export function form(fields, buttons, submit) {
  const problem = h("div", { class: "status", role: "alert" });
  const element = h("form", "form", fields, problem, h("footer", "row", buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    replace(problem);
    try {
      await submit(valuesOf(element));
    } catch (error) {
      replace(problem, h("p", "notice bad", explain(error)));
    }
    element.ariaBusy = null;
  };
  return element;
}
