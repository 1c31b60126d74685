// The field for arguments, headers and a policy's settings: lines of a name, a type and a value.

import { get } from "../lib/api.js";
import { component, html, keyed, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { useLive } from "../lib/live.js";
import { translate } from "../lib/refusals.js";
import { pairsOf, typedTable, typeOfSetting, valueTypes } from "../lib/typed.js";
import { button, iconButton } from "./buttons.js";
import { dropDown, VERBATIM } from "./fields.js";
import { status } from "./live.js";
import { chips } from "./parts.js";

/** @typedef {import("../lib/typed.js").Pair} Pair */
/** @typedef {Setting["subject"] | "policy"} Subject */
/** Without a `type` of its own, a line follows the table of settings. @typedef {Omit<Pair, "type"> & Partial<Pair> & {id: number}} Line */

/** The query with which the API reads what `readPairs` gives. */
export const TYPED = { typed: true };

/** @param {Subject} subject @returns {Promise<Map<string, Setting>>} */
async function settingsFor(subject) {
  /** @type {{items: Setting[]}} */
  const { items } = await get(["settings"]);
  if (subject === "policy") return new Map(items.flatMap((item) => (item.policy_key ? [[item.policy_key, item]] : [])));
  return new Map(items.filter((item) => item.subject === subject).map((item) => [item.name, item]));
}

const KEY_SOURCES = "routing-key | header:NAME";

/** How the values of some settings are written, by policy key. */
const EXAMPLES = new Map([
  ["fairness-key", KEY_SOURCES],
  ["ordering-key", KEY_SOURCES],
  ["max-age", "7D | 12h | 30m"],
]);

/** @param {string} id @param {Iterable<string>} values */
const suggestions = (id, values) =>
  html`<datalist id=${id}>${[...values].map((value) => html`<option value=${value} />`)}</datalist>`;

/** @param {Pair & {id: number}} pair @param {Setting | undefined} setting @param {(change: Partial<Pair> | null) => void} change */
function pairLine({ id, name, type, value }, setting, change) {
  /** @param {keyof Pair} part */
  const edit = (part) => (/** @type {Edit} */ event) => change({ [part]: event.currentTarget.value });
  const choices = setting?.choices ?? (type === "boolean" ? ["true", "false"] : []);
  const unit = setting?.type === "milliseconds" ? t("milliseconds") : type === "timestamp" && t("Unix seconds");
  return html`
    <div class="pair" role="group" aria-label=${name}>
      <input aria-label=${t("Key")} placeholder=${t("Key")} list="pair-names" required=${value !== ""}
        value=${name} onInput=${edit("name")} ...${VERBATIM} />
      ${dropDown(valueTypes(), type, { "aria-label": t("Type of the value"), onChange: edit("type") })}
      <input aria-label=${t("Value")} placeholder=${unit || EXAMPLES.get(setting?.policy_key ?? "") || t("Value")} list=${choices.length ? `pair-${id}` : null}
        value=${value} onInput=${edit("value")} ...${VERBATIM} />
      ${iconButton("remove", t("Remove"), () => change(null))}
      ${suggestions(`pair-${id}`, choices)}
    </div>`;
}

/** `usual` names get a button that starts their line. @typedef {{label: string, name: string, subject: Subject, usual: string[], given?: Table}} Props */

export const pairsField = component((/** @type {Props} */ { label, name, subject, usual, given = {} }) => {
  const table = useLive(() => settingsFor(subject), { everyMs: null });
  const settings = table.data;
  const [lines, setLines] = useState(() => /** @type {Line[]} */ (pairsOf(given).map((pair, id) => ({ ...pair, id }))));
  const [added, setAdded] = useState(/** @type {Line | null} */ (null));
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    const inputs = [...(element.current?.querySelectorAll("input") ?? [])];
    if (added) inputs.at(added.name ? -1 : -2)?.focus();
  }, [added]);

  /** @param {string} name */
  function add(name) {
    const line = { id: (added?.id ?? lines.length) + 1, name, value: "" };
    setLines([...lines, line]);
    setAdded(line);
  }
  /** @param {number} id @param {Partial<Pair> | null} change null removes the line */
  function changeLine(id, change) {
    const retyped = change?.name && settings?.has(change.name) ? { type: undefined } : {};
    const changed = (/** @type {Line} */ line) => (change ? [{ ...line, ...change, ...retyped }] : []);
    setLines((all) => all.flatMap((line) => (line.id === id ? changed(line) : [line])));
  }
  const pairs = lines.map((line) => {
    const setting = settings?.get(line.name);
    return { ...line, type: line.type ?? (setting ? typeOfSetting(setting, line.value) : "text") };
  });
  /** A line that began before the table of settings came would get the wrong type. @param {string} text @param {string} name @param {string} style */
  const adder = (text, name, style) => button(text, () => add(name), style, { disabled: !settings });
  const unused = usual.filter((name) => !lines.some((line) => line.name === name));
  return html`
    <div class="field" role="group" aria-label=${label}>
      <span class="label">${label}</span>
      <div class="pairs" ref=${element}>
        ${pairs.map((pair) =>
          keyed(
            pair.id,
            pairLine(pair, settings?.get(pair.name), (change) => changeLine(pair.id, change)),
          ),
        )}
      </div>
      ${chips(
        adder(t("Add a line"), "", "chip add"),
        unused.map((name) => keyed(name, adder(name, name, "chip"))),
      )}
      ${Boolean(table.error) && status(table)}
      ${suggestions("pair-names", settings?.keys() ?? [])}
      <input type="hidden" name=${name} value=${JSON.stringify(pairs.filter((pair) => pair.name))} />
    </div>`;
});

/** The table that a `pairsField` holds. @param {string} value @param {Table} [more] what other fields add to it */
export const readPairs = (value, more = {}) => typedTable([...JSON.parse(value), ...pairsOf(more)]);

/**
 * What looks like a mistake in a form: a misspelt setting, or a space around a name.
 * @param {string[]} names @param {{subject: Subject, pairs: string}} [field] a `pairsField` and its value
 */
export async function likelyMistakes(names, field) {
  const table = readPairs(field?.pairs ?? "[]");
  const keys = Object.keys(table).join("\n");
  /** @type {{warnings: Refusal[]}} */
  const { warnings } = keys ? await get(["check-names"], { subject: field?.subject, keys }) : { warnings: [] };
  // A value is often a name too, such as that of a dead-letter exchange.
  const texts = Object.values(table).flatMap(({ text }) => (typeof text === "string" ? [text] : []));
  const spaced = [...names, ...texts].filter((name) => name !== name.trim());
  const own = spaced.map((name) => ({ code: "surrounding_space", params: { name }, reason: "" }));
  return [...own, ...warnings].map(translate);
}
