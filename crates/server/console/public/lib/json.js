// Reads and lays out JSON without rounding its long numbers.

const TOKEN = /"(?:[^"\\]|\\.)*"(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g;
const MAX_INDENT = 24;

/**
 * Like `JSON.parse`, but an integer that a double cannot hold keeps its digits, which `JSON.stringify` writes again.
 * @param {string} text
 */
export function parseJson(text) {
  // A reviver makes parsing many times slower, and few answers need it.
  if (!/(?<![.\d])\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source = "" }) =>
    Number.isSafeInteger(value) || !/^-?\d+$/.test(source) ? value : JSON.rawJSON(source),
  );
}

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * The indented pieces of a JSON object or array, or null for any other text. Values and their order stay as written.
 * @param {string} text
 * @returns {{text: string, kind?: "key" | "string" | "literal"}[] | null}
 */
export function layOutJson(text) {
  if (!isJson(text)) return null;
  let depth = 0;
  const newLine = (change = 0) => {
    depth += change;
    return `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  };
  return [...text.matchAll(TOKEN)].map(([token, colon]) => {
    if (colon) return { text: `${token.slice(0, -colon.length)}: `, kind: "key" };
    if (token === "{" || token === "[") return { text: token + newLine(1) };
    if (token === "}" || token === "]") return { text: newLine(-1) + token };
    if (token === ",") return { text: token + newLine() };
    return { text: token, kind: token.startsWith('"') ? "string" : "literal" };
  });
}
