// The charts of backlog, rates and age, for one queue or the whole broker.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, DAY_MS, duration, HOUR_MS, MINUTE_MS, rate } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { watch } from "../lib/live.js";
import { currentQuery, hrefWith } from "../lib/route.js";
import { chart, WHOLE_STEPS } from "./chart.js";
import { card, choices } from "./parts.js";

const RANGES_MS = [10 * MINUTE_MS, HOUR_MS, 6 * HOUR_MS, DAY_MS];
const AGE_STEPS_MS = [
  ...[1, 2, 5, 10, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 30].map((minutes) => minutes * MINUTE_MS),
  ...[1, 2, 6, 12].map((hours) => hours * HOUR_MS),
  ...WHOLE_STEPS.map((days) => days * DAY_MS),
];

/**
 * @param {string} title @param {[Measure, label: string, colour: string][]} measures
 * @param {Omit<Parameters<typeof chart>[0], "lines">} options
 */
function panel(title, measures, options) {
  const lines = measures.map(([, label, colour], index) => ({
    label,
    colour,
    fill: index === 0 && measures.length < 3,
  }));
  const { element, show } = chart({ lines, ...options });
  return {
    element: card(title, element),
    show: (/** @type {Samples} */ samples) =>
      show(
        samples.time,
        measures.map(([measure]) => samples[measure]),
      ),
  };
}

/** @param {string[]} path @param {{age: boolean}} options */
export function historyCharts(path, { age }) {
  const rangeMs = RANGES_MS.find((ms) => String(ms) === currentQuery().range) ?? RANGES_MS[0];
  const panels = [
    panel(
      t("Backlog"),
      [
        ["messages_ready", t("Ready"), "teal"],
        ["messages_unacknowledged", t("Unacked"), "amber"],
      ],
      { format: count, steps: WHOLE_STEPS },
    ),
    panel(
      t("Messages per second"),
      [
        ["publish_rate", t("Published"), "blue"],
        ["deliver_rate", t("Delivered"), "violet"],
        ["ack_rate", t("Acked"), "teal"],
        ["redeliver_rate", t("Redelivered"), "rose"],
      ],
      { format: rate },
    ),
  ];
  if (age) {
    const options = {
      format: duration,
      tick: (/** @type {number | null | undefined} */ ms) => (ms ? duration(ms) : "0"),
      steps: AGE_STEPS_MS,
    };
    panels.push(panel(t("Oldest message"), [["oldest_message_age_ms", t("Age"), "violet"]], options));
  }
  const { status } = watch(
    () => get(path, { range_ms: rangeMs }),
    (samples) => {
      for (const { show } of panels) show(samples);
    },
  );
  const ranges = choices(
    "segments",
    t("Time range"),
    RANGES_MS.map((ms) => [duration(ms), hrefWith({ range: ms }), ms === rangeMs]),
  );
  return [
    h("div", "section", h("h2", "", t("History")), ranges),
    status,
    h(
      "div",
      "grid",
      panels.map(({ element }) => element),
    ),
  ];
}
