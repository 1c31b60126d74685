// The chart of how many scheduled messages fall due when, by the viewer's hours and days.

import { brokerNow, get } from "../../lib/api.js";
import { count, DAY_MS, duration, HOUR_MS, MINUTE_MS } from "../../lib/format.js";
import { component, html } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { useLive } from "../../lib/live.js";
import { currentQuery, hrefWith } from "../../lib/route.js";
import { chart, WHOLE_STEPS } from "../../ui/chart.js";
import { status } from "../../ui/live.js";
import { card, choices } from "../../ui/parts.js";

/** `edge` is where the bar `n` begins, counted from the one that holds `now`. @typedef {{stepMs: number, steps: number, edge: (now: Date, n: number) => number}} Range */

/** The calendar counts, not the clock, since a day with a change of summer time has 23 or 25 hours. @param {Date} day @param {number} hour */
const atHour = (day, hour) => new Date(day.getFullYear(), day.getMonth(), day.getDate(), hour).getTime();

/** @param {Date} now */
const startOfMinute = (now) => now.getTime() - (now.getTime() % MINUTE_MS);

/** @type {Range[]} */
const RANGES = [
  { stepMs: MINUTE_MS, steps: 60, edge: (now, n) => startOfMinute(now) + n * MINUTE_MS },
  { stepMs: HOUR_MS, steps: 24, edge: (now, n) => startOfMinute(now) - now.getMinutes() * MINUTE_MS + n * HOUR_MS },
  { stepMs: 6 * HOUR_MS, steps: 28, edge: (now, n) => atHour(now, 6 * (Math.floor(now.getHours() / 6) + n)) },
  { stepMs: DAY_MS, steps: 30, edge: (now, n) => atHour(now, 24 * n) },
];

/** @param {Named[]} exchanges @param {Range} range */
async function loadSums(exchanges, { steps, edge }) {
  const now = new Date(brokerNow());
  const edges = Array.from({ length: steps + 1 }, (_, n) => edge(now, n));
  /** @type {DueCounts[]} */
  const answers = await Promise.all(
    exchanges.map(({ vhost, name }) => get(["exchanges", vhost, name, "due"], { edges: edges.join() })),
  );
  const sum = (/** @type {(due: DueCounts) => number} */ part) => answers.reduce((total, due) => total + part(due), 0);
  const times = edges.slice(0, -1);
  return {
    times,
    counts: times.map((_, index) => sum((due) => due.counts[index])),
    later: sum((due) => due.later),
    exact: answers.every(({ exact }) => exact),
  };
}

/** Adds up the counts of `exchanges`. */
export const dueChart = component((/** @type {{exchanges: Named[]}} */ { exchanges }) => {
  const range = RANGES.find(({ stepMs }) => String(stepMs) === currentQuery().step) ?? RANGES[1];
  const state = useLive(() => loadSums(exchanges, range), { inputs: [exchanges, range.stepMs] });
  const { times = [], counts = [], later, exact = true } = state.data ?? {};
  const lines = [{ label: t("Messages"), colour: "teal", fill: true }];
  const look = { lines, format: count, steps: WHOLE_STEPS, barMs: range.stepMs };
  return card(
    t("Falling due"),
    [status(state), chart({ look, times, values: [counts] })],
    !exact && html`<span class="muted">${t("Some far counts are estimates.")}</span>`,
    later !== undefined && html`<span class="muted">${t("{n} due later", { n: later })}</span>`,
    choices(
      "segments",
      t("Time range"),
      RANGES.map((each) => [duration(each.stepMs * each.steps), hrefWith({ step: each.stepMs }), each === range]),
    ),
  );
});
