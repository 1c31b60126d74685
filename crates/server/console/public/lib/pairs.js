// Reads the "name = value" lines in which people type arguments, headers and policies.

import { t } from "./i18n.js";

/** JSON where it is JSON, and otherwise text. @param {string} text */
function parseValue(text) {
  // A number this long is an id, and would lose its last digits.
  if (/^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text))) return text;
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** @param {string} text @returns {Table} */
export function parsePairs(text) {
  const pairs = text.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const match = /^([^=]+)=(.*)$/.exec(line.trim());
    if (!match) throw new Error(t("Line {n} must read “name = value”.", { n: index + 1 }));
    return [[match[1].trim(), parseValue(match[2].trim())]];
  });
  return Object.fromEntries(pairs);
}

/** Lines that `parsePairs` reads back as the same table. @param {Table} table */
export const writePairs = (table) =>
  Object.entries(table)
    .map(([name, value]) => `${name} = ${JSON.stringify(value)}\n`)
    .join("");
