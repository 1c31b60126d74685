// A queue's diagnosis, counts and history.

import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { bytes, count, duration, rate } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { live } from "../../lib/live.js";
import { drainTime, verdict } from "../../ui/diagnosis.js";
import { historyCharts } from "../../ui/history.js";
import { notice, stats } from "../../ui/parts.js";

/** @param {string[]} path */
async function health(path) {
  /** @type {[Queue, Diagnosis]} */
  const [queue, diagnosis] = await Promise.all([get(path), get([...path, "diagnosis"])]);
  const { label, tone, sentence, advice } = verdict(diagnosis);
  const { evidence } = diagnosis;
  return [
    notice(tone, h("h2", "", label), h("p", "", sentence, " ", advice)),
    stats([
      [t("Ready"), count(queue.messages_ready), queue.messages_ready ? drainTime(diagnosis) : null],
      [
        t("Unacked"),
        count(queue.messages_unacknowledged),
        t("{n} waiting to retry", { n: queue.messages_retrying ?? 0 }),
      ],
      [
        t("Consumers"),
        count(evidence.consumers),
        evidence.prefetch ? t("prefetch {n}", { n: evidence.prefetch }) : null,
      ],
      [t("Published"), rate(evidence.publish_rate), t("{rate} acked", { rate: rate(evidence.ack_rate) })],
      [t("Oldest message"), duration(queue.oldest_message_age_ms)],
      [t("Size"), bytes(queue.message_bytes)],
    ]),
  ];
}

/** @param {string[]} path */
export const healthTab = (path) => [live(() => health(path)), historyCharts([...path, "history"], { age: true })];
