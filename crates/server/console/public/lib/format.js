// Writes numbers, sizes and times for people.

import { language, t } from "./i18n.js";

/** @typedef {number | null | undefined} Amount */

const UNKNOWN = "–";
export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

/** @param {(value: number) => string} write @returns {(value: Amount) => string} */
const known = (write) => (value) => (value == null ? UNKNOWN : write(value));

export const count = known((value) => value.toLocaleString(language()));

export const compact = known((value) =>
  value.toLocaleString(language(), { notation: "compact", maximumSignificantDigits: 3 }),
);

/** @param {number} value */
const rounded = (value) => (value < 10 ? Number(value.toPrecision(2)) : Math.round(value));

export const rate = known((value) => t("{n}/s", { n: rounded(value) }));

export const bytes = known((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${count(rounded(value / 1024 ** power))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = known((ms) => {
  if (ms < 1000) return t("{n} ms", { n: Math.round(ms) });
  if (ms < 2 * MINUTE_MS) return t("{n} s", { n: rounded(ms / 1000) });
  if (ms < 2 * HOUR_MS) return t("{n} min", { n: rounded(ms / MINUTE_MS) });
  if (ms < 2 * DAY_MS) return t("{n} h", { n: rounded(ms / HOUR_MS) });
  return t("{n} d", { n: rounded(ms / DAY_MS) });
});

/** @type {[ms: number, amount: import("./i18n.js").Phrase][]} */
const WHOLE_UNITS = [
  [DAY_MS, "{n} d"],
  [HOUR_MS, "{n} h"],
  [MINUTE_MS, "{n} min"],
  [1000, "{n} s"],
];

/** For a duration that somebody has set, which must not be rounded. @param {number} ms */
export function exactDuration(ms) {
  const [unitMs, phrase] = WHOLE_UNITS.find(([unitMs]) => ms % unitMs === 0) ?? [1, "{n} ms"];
  return t(phrase, { n: ms / unitMs });
}

/** Local time as 2027-01-31 09:30:00, which reads the same in both languages and sorts. */
export const dateTime = known((ms) => new Date(ms).toLocaleString("sv-SE"));

/** With its milliseconds. @param {number} ms */
export const preciseTime = (ms) => `${dateTime(ms)}.${String(ms % 1000).padStart(3, "0")}`;

/** The value of a date field. @param {number} ms */
export const dateFieldValue = (ms) => dateTime(ms).replace(" ", "T");

export const relative = known((ms) => {
  const ahead = ms - Date.now();
  const time = duration(Math.abs(ahead));
  return ahead > 0 ? t("in {time}", { time }) : t("{time} ago", { time });
});

/** Text is quoted only where its ends could not be seen. @param {unknown} value */
export const plain = (value) =>
  typeof value === "string" && value !== "" && value === value.trim() ? value : JSON.stringify(value);
