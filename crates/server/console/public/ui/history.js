// The charts of backlog, rates and age, for one queue or the whole broker.

import { get } from "../lib/api.js";
import { count, DAY_MS, duration, HOUR_MS, MINUTE_MS, rate } from "../lib/format.js";
import { component, html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { useLive } from "../lib/live.js";
import { currentQuery, hrefWith } from "../lib/route.js";
import { chart, WHOLE_STEPS } from "./chart.js";
import { status } from "./live.js";
import { card, choices } from "./parts.js";

const RANGES_MS = [10 * MINUTE_MS, HOUR_MS, 6 * HOUR_MS, DAY_MS];
const AGE_STEPS_MS = [
  ...[1, 2, 5, 10, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 30].map((minutes) => minutes * MINUTE_MS),
  ...[1, 2, 6, 12].map((hours) => hours * HOUR_MS),
  ...WHOLE_STEPS.map((days) => days * DAY_MS),
];

/** @typedef {{title: string, measures: [Measure, label: string, colour: string][]} & Omit<import("./chart.js").Look, "lines">} Panel */

/** @returns {Panel} */
const backlog = () => ({
  title: t("Backlog"),
  measures: [
    ["messages_ready", t("Ready"), "teal"],
    ["messages_unacknowledged", t("Unacked"), "amber"],
  ],
  format: count,
  steps: WHOLE_STEPS,
});

/** @returns {Panel} */
const stored = () => ({
  title: t("Stored"),
  measures: [["messages_ready", t("Messages"), "teal"]],
  format: count,
  steps: WHOLE_STEPS,
});

/** @returns {Panel} */
const rates = () => ({
  title: t("Messages per second"),
  measures: [
    ["publish_rate", t("Published"), "blue"],
    ["deliver_rate", t("Delivered"), "violet"],
    ["ack_rate", t("Acked"), "teal"],
    ["redeliver_rate", t("Redelivered"), "rose"],
  ],
  format: rate,
});

/** @returns {Panel} */
const oldest = () => ({
  title: t("Oldest message"),
  measures: [["oldest_message_age_ms", t("Age"), "violet"]],
  format: duration,
  tick: (ms) => (ms ? duration(ms) : "0"),
  steps: AGE_STEPS_MS,
});

/** @param {Panel} panel @param {Samples} [samples] */
function panelCard({ title, measures, ...look }, samples) {
  const lines = measures.map(([, label, colour], index) => ({
    label,
    colour,
    fill: index === 0 && measures.length < 3,
  }));
  const values = measures.map(([measure]) => samples?.[measure] ?? []);
  return card(title, chart({ look: { lines, ...look }, times: samples?.time ?? [], values }));
}

const PANELS = { broker: [backlog, rates], queue: [backlog, rates, oldest], stream: [stored, rates] };

export const historyCharts = component((/** @type {{path: string[], of: keyof typeof PANELS}} */ { path, of }) => {
  const rangeMs = RANGES_MS.find((ms) => String(ms) === currentQuery().range) ?? RANGES_MS[0];
  const samples = useLive(() => get(path, { range_ms: rangeMs }), { inputs: rangeMs });
  const panels = PANELS[of].map((panel) => panel());
  const ranges = choices(
    "segments",
    t("Time range"),
    RANGES_MS.map((ms) => [duration(ms), hrefWith({ range: ms }), ms === rangeMs]),
  );
  return html`
    <div class="section"><h2>${t("History")}</h2>${ranges}</div>
    ${status(samples)}
    <div class="grid">${panels.map((panel) => panelCard(panel, samples.data))}</div>`;
});
