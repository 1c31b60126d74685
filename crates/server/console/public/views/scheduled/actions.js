// Reschedules, releases or cancels one scheduled message.

import { ApiError, brokerNow, get, post, put, remove } from "../../lib/api.js";
import { dateTime, plain } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { actButton } from "../../ui/buttons.js";
import { askAfterLoading } from "../../ui/dialog.js";
import { dateInput, timeOf } from "../../ui/fields.js";
import { FOR_DISPLAY } from "../../ui/message.js";
import { describeRouting, WITH_DETAILS, whyNotPending } from "../../ui/outcome.js";
import { code, exchangeLabel, facts, nameText, notice, paragraph, row, tag } from "../../ui/parts.js";
import { describeRule } from "./rule.js";

/** @typedef {import("../../ui/dialog.js").Question} Question */
/** @typedef {(path: string[], message: ScheduledMessage) => Question} Act */

/** @param {unknown} error @returns {never} */
function tooLate(error) {
  throw error instanceof ApiError && error.status === 404 ? new Error(whyNotPending(error.body.outcome)) : error;
}

/** @type {Act} */
const reschedule = (path, { id, due, rule }) => ({
  title: t("Reschedule “{id}”", { id: id ?? "" }),
  fields: [
    rule && paragraph(t("This moves the next tick. The rule goes on from there.")),
    dateInput(t("Due"), "due", due, { required: true }, t("In your local time.")),
  ],
  action: t("Reschedule"),
  warn: async (values) =>
    Number(timeOf(values.due)) <= brokerNow() ? [t("That time is past, so the message is routed at once.")] : [],
  async run(values) {
    /** @type {Routing} */
    const routing = await put(path, { due: timeOf(values.due) }, WITH_DETAILS).catch(tooLate);
    return describeRouting(routing, routing.outcome === "scheduled" ? t("Rescheduled.") : t("Released."));
  },
});

/** @param {ScheduledMessage} message */
function whatReleasingDoes({ due, rule, has_route }) {
  if (rule) {
    return [
      paragraph(t("One more tick is routed at once. The rule stays, and so do its next times.")),
      !has_route && notice("warn", t("No queue would take it now, so this tick would be dropped.")),
    ];
  }
  return has_route
    ? paragraph(t("It is routed at once, and not again at {time}.", { time: dateTime(due) }))
    : notice("bad", t("No queue would take it now, so it would be dropped for good."));
}

/** @type {Act} */
const release = (path, message) => ({
  title: t("Release “{id}” now?", { id: message.id ?? "" }),
  fields: whatReleasingDoes(message),
  action: t("Release now"),
  danger: !message.has_route && !message.rule,
  run: async () =>
    describeRouting(await post([...path, "release"], undefined, WITH_DETAILS).catch(tooLate), t("Released.")),
});

/** @type {Act} */
const cancel = (path, { id, rule }) => ({
  title: t("Cancel “{id}”?", { id: id ?? "" }),
  fields: paragraph(rule ? t("The rule ends, and no further tick is sent.") : t("It will never be delivered.")),
  action: t("Cancel message"),
  danger: true,
  done: t("Cancelled."),
  run: () => remove(path).catch(tooLate),
});

/** @param {string[]} path @returns {Promise<ScheduledMessage>} */
const read = (path) => get(path, FOR_DISPLAY).catch(tooLate);

/** A rule's times move on with each tick, which is no change to it. @param {ScheduledMessage} message */
const withoutTimes = (message) =>
  JSON.stringify(message.rule ? { ...message, due: null, rule: { ...message.rule, next_times: null } } : message);

/**
 * A publisher can replace a message under its id at any time. So it is read when the dialog opens, and again before
 * the act.
 * @param {Act} act @param {string[]} path @returns {Promise<Question>}
 */
async function question(act, path) {
  const message = await read(path);
  const asked = act(path, message);
  const about = facts([
    [t("Vhost"), tag(path[1])],
    [t("Exchange"), nameText(exchangeLabel(path[2]))],
    [t("Routing key"), code(plain(message.routing_key))],
    [t("Scheduled for"), dateTime(message.due)],
    [t("Repeats"), message.rule && code(describeRule(message.rule))],
  ]);
  /** @type {Question["run"]} */
  async function run(values) {
    if (withoutTimes(await read(path)) === withoutTimes(message)) return asked.run(values);
    throw new Error(t("The message or its route has changed since you opened this, so nothing was done."));
  }
  return { ...asked, fields: [about, asked.fields], run };
}

/** @param {string[]} path that of the message */
export function messageActions(path) {
  const asking = (/** @type {Act} */ act) => () => askAfterLoading(() => question(act, path));
  return row(
    actButton(t("Reschedule"), asking(reschedule), "quiet"),
    actButton(t("Release now"), asking(release), "quiet"),
    actButton(t("Cancel"), asking(cancel), "quiet danger"),
  );
}
