// Puts a diagnosis into words. The broker's own sentences are English only, so these come from its evidence.

import { dateTime, duration, rate } from "../lib/format.js";
import { sentences, t } from "../lib/i18n.js";
import { whichKeyIsLargest, whoAsked } from "./holds.js";
import { routeProblem } from "./routes.js";

/** @typedef {{label: string, tone: Tone, sentence: string, advice?: string | false}} Verdict */

/** @param {Diagnosis} diagnosis */
function adviceForSlowConsumers({ evidence, suggested_consumers: n }) {
  if (evidence.scaling_helped === false)
    return t("Adding consumers did not raise the rate, so look at what they depend on.");
  return n != null && t("{n} more consumer would keep up.|{n} more consumers would keep up.", { n });
}

/** @param {Diagnosis} diagnosis */
function whyHealthy({ evidence, drain_ms }) {
  if (evidence.stream) {
    return evidence.consumers
      ? t("The stream’s readers are keeping up.")
      : t("Nobody is reading the stream at present.");
  }
  if (evidence.wait_queue) return t("This is a wait queue: its messages expire into another queue.");
  return drain_ms ? t("The backlog is draining.") : t("Nothing is being held up.");
}

/** @param {Diagnosis["evidence"]} evidence */
function whoIsStuck({ stuck_consumers: [first], stuck_consumer_count, messages_unacknowledged: n }) {
  if (!first) {
    return t("Consumers hold {n} message and acknowledge nothing.|Consumers hold {n} messages and acknowledge none.", {
      n,
    });
  }
  const named = t(
    "The consumer “{tag}” of “{client}” holds {n} message, and has settled none for {time}.|The consumer “{tag}” of “{client}” holds {n} messages, and has settled none for {time}.",
    {
      tag: first.consumer_tag,
      client: first.client_name || first.connection_name,
      n: first.messages_unacknowledged,
      time: duration(first.held_ms),
    },
  );
  const others = stuck_consumer_count - 1;
  return sentences(named, others > 0 && t("{n} other is stuck too.|{n} others are stuck too.", { n: others }));
}

/** @param {Diagnosis["evidence"]} evidence */
function whatIsHeld({ retry_after: hold, held_key_count }) {
  if (!hold) return null;
  if (hold.key === null)
    return sentences(
      whoAsked(hold),
      t("It holds back “{name}”, and any queue in its rate group.", { name: hold.queue }),
    );
  const n = held_key_count - 1;
  return sentences(
    whoAsked(hold),
    hold.key ? t("It holds back the key “{key}”.", { key: hold.key }) : t("It holds back the messages without a key."),
    n > 0 && t("{n} other key is held too.|{n} other keys are held too.", { n }),
  );
}

/** The messages that wait, whatever for. Of a stream, only what its slowest reader lacks. @param {Diagnosis} diagnosis */
export const backlog = ({ evidence: { stream, messages_ready, messages_retrying, messages_kept } }) =>
  stream ? stream.largest_lag : messages_ready + messages_retrying + messages_kept;

/** A Retry-After and the largest key are worth knowing whatever the cause. @param {Diagnosis} diagnosis @returns {Verdict} */
export function verdict(diagnosis) {
  const { largest_key: largest } = diagnosis.evidence;
  const found = describeCause(diagnosis);
  const key = largest !== null && largest.messages_ready > 0 && whichKeyIsLargest(largest);
  return { ...found, sentence: sentences(found.sentence, whatIsHeld(diagnosis.evidence), key) };
}

/** @param {Diagnosis} diagnosis @returns {Verdict} */
function describeCause(diagnosis) {
  const { cause, evidence, suggested_prefetch } = diagnosis;
  const n = evidence.messages_ready + evidence.messages_retrying;
  switch (cause) {
    case "healthy":
      return {
        label: t("Healthy"),
        tone: "good",
        sentence: whyHealthy(diagnosis),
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
    case "dead_letters_kept":
      return {
        label: t("Dead letters kept"),
        tone: "bad",
        sentence: t("{n} dead letter cannot leave.|{n} dead letters cannot leave.", { n: evidence.messages_kept }),
        advice: evidence.dead_letter_route !== null && routeProblem(evidence.dead_letter_route),
      };
    case "dead_letters_parked":
      return {
        label: t("Dead letters parked"),
        tone: "warn",
        sentence: t("{n} message is parked here after it failed.|{n} messages are parked here after they failed.", {
          n,
        }),
        advice: t("Replay or discard them once the cause is mended."),
      };
    case "consumers_stuck":
      return {
        label: t("Consumers stuck"),
        tone: "bad",
        sentence: whoIsStuck(evidence),
        advice: !evidence.stream && t("Closing a consumer’s connection returns what it holds to the queue."),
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
        sentence: evidence.paused_until
          ? t("The queue takes messages and delivers none until {time}.", { time: dateTime(evidence.paused_until) })
          : t("The queue takes messages and delivers none until it is resumed."),
      };
    case "retry_after":
      return {
        label: "Retry-After",
        tone: "info",
        sentence: t("{n} message is waiting.|{n} messages are waiting.", { n }),
        advice: t("The wait ends by itself."),
      };
    case "keys_limited":
      return {
        label: t("Keys limited"),
        tone: "info",
        sentence: evidence.all_keys_held_back
          ? t("Every key that has messages is paused or at its limit.")
          : t("Most messages belong to a key that is paused or at its limit."),
        advice: t("More consumers will not help."),
      };
    case "readers_behind":
      return {
        label: t("Readers behind"),
        tone: "warn",
        sentence: t("The reader “{tag}” is {n} message behind.|The reader “{tag}” is {n} messages behind.", {
          tag: evidence.stream?.slowest_reader ?? "",
          n: backlog(diagnosis),
        }),
        advice: t("It misses what the stream drops before it gets there."),
      };
  }
}

/** @param {Diagnosis} diagnosis */
export function drainTime({ drain_ms, evidence }) {
  const time = duration(drain_ms);
  if (evidence.stream) return drain_ms ? t("Caught up in {time}", { time }) : t("Not catching up");
  return drain_ms ? t("Empty in {time}", { time }) : t("Not draining");
}
