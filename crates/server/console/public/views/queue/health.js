// A queue's diagnosis, counts and history.

import { get } from "../../lib/api.js";
import { bytes, count, duration, rate } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { sentences, t } from "../../lib/i18n.js";
import { isStream } from "../../lib/queue.js";
import { href } from "../../lib/route.js";
import { drainTime, verdict } from "../../ui/diagnosis.js";
import { historyCharts } from "../../ui/history.js";
import { live } from "../../ui/live.js";
import { notice, stats } from "../../ui/parts.js";
import { streamFigures } from "./stream.js";

/** The tab that shows what a cause is about. @type {Partial<Record<Cause, string>>} */
const EVIDENCE_TABS = {
  consumers_stuck: "consumers",
  readers_behind: "consumers",
  dead_letters_kept: "deaths",
  dead_letters_parked: "deaths",
};

/** @param {Queue} queue @param {Diagnosis} diagnosis */
function queueFigures(queue, diagnosis) {
  const { evidence } = diagnosis;
  /** @type {Parameters<typeof stats>[0]} */
  const kept = evidence.messages_kept ? [[t("Kept"), count(evidence.messages_kept), t("dead letters")]] : [];
  return stats([
    [t("Ready"), count(evidence.messages_ready), evidence.messages_ready > 0 && drainTime(diagnosis)],
    [
      t("Unacked"),
      count(evidence.messages_unacknowledged),
      t("{n} waiting to retry", { n: evidence.messages_retrying }),
    ],
    ...kept,
    [t("Consumers"), count(evidence.consumers), evidence.prefetch ? t("prefetch {n}", { n: evidence.prefetch }) : null],
    [t("Published"), rate(evidence.publish_rate), t("{rate} acked", { rate: rate(evidence.ack_rate) })],
    [t("Oldest message"), duration(queue.oldest_message_age_ms)],
    [t("Size"), bytes(queue.message_bytes)],
  ]);
}

/** @param {import("./view.js").Tab} tab @param {Diagnosis} diagnosis */
function health({ path, queue }, diagnosis) {
  const { label, tone, sentence, advice } = verdict(diagnosis);
  const { cause, evidence } = diagnosis;
  const tab = EVIDENCE_TABS[cause] ?? (evidence.key_count ? "keys" : null);
  const link = tab && html`<a href=${href([...path, tab])}>${t("Show")}</a>`;
  return [
    notice(tone, html`<h2>${label}</h2><p>${sentences(sentence, advice)} ${link}</p>`),
    isStream(queue) ? streamFigures(queue, evidence) : queueFigures(queue, diagnosis),
  ];
}

/** @param {import("./view.js").Tab} tab */
export const healthTab = (tab) => [
  live(
    () => get([...tab.path, "diagnosis"]),
    (diagnosis) => health(tab, diagnosis),
  ),
  historyCharts({ path: [...tab.path, "history"], of: isStream(tab.queue) ? "stream" : "queue" }),
];
