// Puts a diagnosis into words. The broker's own sentences are English only, so these come from its evidence.

import { duration, rate } from "../lib/format.js";
import { t } from "../lib/i18n.js";

/** @typedef {{label: string, tone: Tone, sentence: string, advice?: string | false}} Verdict */

/** @param {Diagnosis} diagnosis */
function adviceForSlowConsumers({ evidence, suggested_consumers: n }) {
  if (evidence.scaling_helped === false)
    return t("Adding consumers did not raise the rate, so look at what they depend on.");
  return n != null && t("{n} more consumer would keep up.|{n} more consumers would keep up.", { n });
}

/** @param {Diagnosis} diagnosis @returns {Verdict} */
export function verdict(diagnosis) {
  const { cause, evidence, drain_ms, suggested_prefetch } = diagnosis;
  const n = evidence.messages_ready;
  switch (cause) {
    case "healthy":
      return {
        label: t("Healthy"),
        tone: "good",
        sentence: drain_ms ? t("The backlog is draining.") : t("Nothing is being held up."),
      };
    case "no_consumers":
      return {
        label: t("No consumers"),
        tone: "bad",
        sentence: t(
          "{n} message is waiting and nobody is consuming.|{n} messages are waiting and nobody is consuming.",
          { n },
        ),
      };
    case "consumers_stuck":
      return {
        label: t("Consumers stuck"),
        tone: "bad",
        sentence: t(
          "Consumers hold {n} message and acknowledge nothing.|Consumers hold {n} messages and acknowledge none.",
          { n: evidence.messages_unacknowledged },
        ),
        advice: t("Closing a consumer’s connection returns what it holds to the queue."),
      };
    case "consumers_slow":
      return {
        label: t("Consumers slow"),
        tone: "warn",
        sentence: t("Messages arrive at {arrive} and are acknowledged at {leave}.", {
          arrive: rate(evidence.publish_rate),
          leave: rate(evidence.ack_rate),
        }),
        advice: adviceForSlowConsumers(diagnosis),
      };
    case "prefetch_too_low":
      return {
        label: t("Prefetch too low"),
        tone: "warn",
        sentence: t("Consumers sit idle while the next message travels to them."),
        advice: suggested_prefetch != null && t("Try a prefetch of {n}.", { n: suggested_prefetch }),
      };
    case "redelivery_loop":
      return {
        label: t("Redelivery loop"),
        tone: "bad",
        sentence: t("Most deliveries come back, at {rate}.", { rate: rate(evidence.redeliver_rate) }),
      };
    case "rate_limited":
      return {
        label: t("Rate limited"),
        tone: "info",
        sentence: t("The rate limit of {rate} holds messages back.", { rate: rate(evidence.rate_limit) }),
      };
    case "in_flight_limited":
      return {
        label: t("In-flight limit"),
        tone: "info",
        sentence: t("The limit of {n} in flight holds messages back.", { n: evidence.max_in_flight ?? 0 }),
      };
    case "hot_key":
      return {
        label: t("Hot key"),
        tone: "warn",
        sentence: t("The backlog waits behind the ordering key “{key}”.", { key: evidence.hot_key ?? "" }),
      };
    case "paused":
      return {
        label: t("Paused"),
        tone: "info",
        sentence: t("The queue takes messages and delivers none until it is resumed."),
      };
  }
}

/** @param {Diagnosis} diagnosis */
export const drainTime = ({ drain_ms }) =>
  drain_ms ? t("Empty in {time}", { time: duration(drain_ms) }) : t("Not draining");
