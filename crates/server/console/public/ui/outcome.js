// Says what really became of a message that was published, released or rescheduled.

import { dateTime } from "../lib/format.js";
import { quotedList, sentences, t } from "../lib/i18n.js";
import { exchangeLabel } from "./parts.js";

/** The query with which the API says so. */
export const WITH_DETAILS = { details: true };

const NAMED_QUEUES = 5;

/** @param {Routing} routing */
const routingProblems = ({ full, duplicates, held }) =>
  [
    full.length > 0 && t("There was no room in {names}.", { names: quotedList(full) }),
    duplicates.length > 0 &&
      t("{names} had seen its id before.", { names: quotedList(duplicates.map(({ name }) => name)) }),
    held.some(({ has_route }) => !has_route) &&
      t("No queue would take it now. Unless a binding is added, it is dropped when it falls due."),
  ].filter((text) => typeof text === "string");

/** @param {Routing} routing */
const destinations = ({ queues, queue_count: n, held, replaced }) => [
  n > NAMED_QUEUES
    ? t("It went to {n} queues.", { n })
    : n > 0 && t("It went to {names}.", { names: quotedList(queues) }),
  ...held.map(({ exchange, due }) =>
    t("“{name}” holds it until {time}.", { name: exchangeLabel(exchange), time: dateTime(due) }),
  ),
  replaced && t("It replaced the pending message with the same id."),
];

/** @param {unknown} outcome what the broker remembers of an id that it no longer holds */
export function whyNotPending(outcome) {
  const reasons = new Map([
    ["cancelled", t("It has been cancelled already.")],
    ["released", t("It has been released already.")],
    ["unknown", t("It was never scheduled here, or too long ago to be remembered.")],
  ]);
  const reason = reasons.get(String(outcome)) ?? t("It may be due or cancelled already.");
  return sentences(t("No pending message has this id."), reason);
}

/** @param {Routing} routing @param {string} done what to call it if all went well @returns {{tone: Tone, text: string}} */
export function describeRouting(routing, done) {
  const problems = routingProblems(routing);
  /** @param {Tone} tone @param {(string | false)[]} texts */
  const say = (tone, ...texts) => ({ tone, text: sentences(...texts, ...problems) });
  switch (routing.outcome) {
    case "queued":
    case "scheduled":
      return problems.length ? say("warn", ...destinations(routing)) : say("good", done, ...destinations(routing));
    case "duplicate":
      return say("warn", t("The message was dropped as a duplicate."));
    case "unroutable":
      return say("warn", t("The message was dropped: no queue took it. Check the routing key and the bindings."));
    case "full":
      return say("bad", t("The message was not stored."));
    case "cancelled":
      return say("good", t("The scheduled message with that id was cancelled."));
    case "nothing_to_cancel":
      return say("warn", whyNotPending(routing.schedule_outcome));
    case "replied":
      return say("good", t("The reply went straight to its client."));
  }
}
