// Translates. A phrase is its own English text, and the type checker demands its Chinese.

import { chinese } from "./chinese.js";

/** @typedef {keyof typeof chinese} Phrase */

export const language = () =>
  (localStorage.getItem("language") ?? navigator.language).startsWith("zh") ? "zh-CN" : "en";

export function switchLanguage() {
  localStorage.setItem("language", language() === "en" ? "zh-CN" : "en");
}

/**
 * Fills each `{name}` of a phrase. In "one|many", the value `n` chooses the form.
 * @param {Phrase} phrase @param {Record<string, string | number>} [values]
 */
export function t(phrase, values = {}) {
  const locale = language();
  const [one, many = one] = (locale === "en" ? phrase : chinese[phrase]).split("|");
  return (values.n === 1 ? one : many).replace(/\{(\w+)\}/g, (_, name) => values[name]?.toLocaleString(locale) ?? "");
}

/** Names in quotation marks, as a list in a sentence. @param {string[]} names */
export const quotedList = (names) =>
  new Intl.ListFormat(language(), { style: "narrow" }).format(names.map((name) => `“${name}”`));

/** Runs sentences together, without those that are false or null. @param {(string | false | null | undefined)[]} parts */
export const sentences = (...parts) => parts.filter(Boolean).join(language() === "en" ? " " : "");
