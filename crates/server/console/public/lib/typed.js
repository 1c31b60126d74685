// Converts between what people type or read, and the API's typed values such as {"i64": "7"}.

import { plain } from "./format.js";
import { t } from "./i18n.js";
import { parseJson } from "./json.js";

/** @typedef {"text" | "integer" | "float" | "decimal" | "boolean" | "timestamp" | "json"} ValueType */
/** A line of a form. @typedef {{name: string, type: ValueType, value: string}} Pair */

const INTEGER = /^-?\d+$/;
const DECIMAL = /^-?\d+(\.\d+)?$/;
const FLOAT = /^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** @returns {[ValueType, string][]} */
export const valueTypes = () => [
  ["text", t("Text")],
  ["integer", t("Integer")],
  ["float", t("Float")],
  ["decimal", t("Decimal")],
  ["boolean", t("Boolean")],
  ["timestamp", t("Timestamp")],
  ["json", "JSON"],
];

/** The type that suits what is typed for a setting. @param {Setting} setting @param {string} value @returns {ValueType} */
export function typeOfSetting({ type }, value) {
  if (type === "integer" || type === "milliseconds") return "integer";
  if (type === "number") return INTEGER.test(value.trim()) ? "integer" : "float";
  if (type === "any" && INTEGER.test(value.trim())) return "integer";
  return type === "boolean" ? "boolean" : "text";
}

/** @param {unknown} value a value of plain JSON @returns {ValueType} */
function typeOfJson(value) {
  if (typeof value === "string") return "text";
  if (typeof value === "boolean") return "boolean";
  if (JSON.isRawJSON(value) || Number.isSafeInteger(value)) return "integer";
  return typeof value === "number" ? "float" : "json";
}

/** The lines that give this table again. @param {Table} table @returns {Pair[]} */
export const pairsOf = (table) =>
  Object.entries(table).map(([name, value]) => ({
    name,
    type: typeOfJson(value),
    value: typeof value === "string" ? value : JSON.stringify(value),
  }));

/** @param {unknown} value a value of plain JSON @returns {TypedValue} */
function typedJson(value) {
  if (value === null) return { void: null };
  if (Array.isArray(value)) return { array: value.map(typedJson) };
  if (typeOfJson(value) === "json") return { table: typedTable(pairsOf(/** @type {Table} */ (value))) };
  return typedTable(pairsOf({ value })).value;
}

/** The digits travel as 32 bits without a sign, and are read with one. @param {string} text */
function typedDecimal(text) {
  const [whole, fraction = ""] = text.split(".");
  const digits = Number(whole + fraction);
  return DECIMAL.test(text) && (digits | 0) === digits ? { decimal: [fraction.length, digits >>> 0] } : null;
}

/** Null if the text is not of this type. @param {ValueType} type @param {string} text @returns {TypedValue | null} */
function typedValue(type, text) {
  const trimmed = text.trim();
  switch (type) {
    case "text":
      return { text };
    case "integer":
      return INTEGER.test(trimmed) && BigInt.asIntN(64, BigInt(trimmed)) === BigInt(trimmed) ? { i64: trimmed } : null;
    case "float":
      return FLOAT.test(trimmed) ? { f64: trimmed } : null;
    case "decimal":
      return typedDecimal(trimmed);
    case "boolean":
      return ["true", "false"].includes(trimmed) ? { bool: trimmed === "true" } : null;
    case "timestamp":
      return /^\d+$/.test(trimmed) ? { timestamp: trimmed } : null;
    case "json":
      try {
        return typedJson(parseJson(text));
      } catch {
        return null;
      }
  }
}

/** @param {Pair[]} pairs @returns {TypedTable} @throws if a value is not of its type, or a name comes twice */
export function typedTable(pairs) {
  const entries = pairs.map(({ name, type, value }, index) => {
    if (pairs.findIndex((pair) => pair.name === name) < index) throw new Error(t("“{name}” is given twice.", { name }));
    const typed = typedValue(type, value);
    if (typed) return [name, typed];
    const label = new Map(valueTypes()).get(type) ?? type;
    throw new Error(t("“{name}” has the type {type}, which “{value}” is not.", { name, type: label, value }));
  });
  return Object.fromEntries(entries);
}

/** @param {number} scale @param {number} digits */
function decimalText(scale, digits) {
  const text = String(Math.abs(digits)).padStart(scale + 1, "0");
  return (digits < 0 ? "-" : "") + (scale ? `${text.slice(0, -scale)}.${text.slice(-scale)}` : text);
}

/**
 * A table comes as a list of pairs if a name in it is repeated or is not text.
 * @param {TypedTable | [unknown, TypedValue][]} table @returns {[string, TypedValue][]}
 */
export const typedEntries = (table) =>
  Array.isArray(table) ? table.map(([name, value]) => [plain(name), value]) : Object.entries(table);

/** A typed value as plain JSON, in which numbers keep their digits. @param {TypedValue} typed @returns {unknown} */
export function untyped(typed) {
  const [[type, value]] = Object.entries(typed);
  if (type === "array") return /** @type {TypedValue[]} */ (value).map(untyped);
  if (type === "table") {
    const entries = typedEntries(/** @type {TypedTable} */ (value));
    return Object.fromEntries(entries.map(([name, inner]) => [name, untyped(inner)]));
  }
  if (type === "decimal" && Array.isArray(value)) return JSON.rawJSON(decimalText(value[0], value[1] | 0));
  return value;
}
