// Draws the events of a trace in order, with the gaps between them.

import { dateTime, duration, plain, preciseTime } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { badge, code, exchangeLink, moment, nameText, note, queueLink } from "../../ui/parts.js";
import { deathReasons } from "../messages/filters.js";

/** @returns {Record<TraceEvent["event"], [label: string, tone: Tone]>} */
const kinds = () => ({
  scheduled: [t("Scheduled for later"), "info"],
  rescheduled: [t("Rescheduled"), "info"],
  cancelled: [t("Cancelled"), "neutral"],
  released: [t("Released"), "info"],
  enqueued: [t("Enqueued"), "info"],
  duplicate: [t("Duplicate"), "warn"],
  unroutable: [t("Unroutable"), "bad"],
  refused: [t("Refused"), "bad"],
  delivered: [t("Delivered"), "info"],
  returned: [t("Returned"), "warn"],
  acknowledged: [t("Acknowledged"), "good"],
  dead_lettered: [t("Dead-lettered"), "warn"],
  dropped: [t("Dropped"), "bad"],
  replayed: [t("Replayed"), "info"],
  discarded: [t("Discarded"), "bad"],
});

const reasons = () =>
  new Map([
    ...deathReasons(),
    ["nacked", t("The consumer gave it back")],
    ["channel_closed", t("Its channel closed")],
    ["retry_after", "Retry-After"],
    ["auto_ack", t("Acknowledged automatically")],
    ["no_route", t("No route")],
    ["replaced", t("Replaced by another with its id")],
    ["purged", t("Purged")],
    ["deleted", t("Its queue or exchange was deleted")],
    ["imported", t("Imported")],
  ]);

/** @param {string} vhost @param {{queue: string | null, exchange: string}} place */
const placeLink = (vhost, { queue, exchange }) =>
  queue === null ? exchangeLink(vhost, exchange) : queueLink(vhost, queue);

/** Several messages can share the id that was searched for, and their other ids tell them apart. @param {TraceEvent} event @param {string} searched @returns {[string, Child][]} */
function otherIds(event, searched) {
  /** @type {[string, string | null][]} */
  const ids = [
    [t("Message id"), event.message_id],
    [t("Correlation id"), event.correlation_id],
    [t("Schedule id"), event.schedule_id],
    [t("Deduplication id"), event.deduplication_id],
  ];
  return ids.map(([label, id]) => [label, id !== searched && id && code(id)]);
}

/** @param {string} vhost @param {string} id @param {TraceEvent} event */
function details(vhost, id, event) {
  const { queue, exchange, routing_key, attempt, due, user, peer, channel, consumer_tag } = event;
  const isArrival = queue === null || event.event === "enqueued";
  /** @type {[string, Child][]} */
  const all = [
    [t("Attempt"), attempt],
    [t("Due"), due && moment(due)],
    [t("Exchange"), isArrival && queue !== null && exchangeLink(vhost, exchange)],
    [t("Routing key"), isArrival && code(plain(routing_key ?? ""))],
    [t("User"), user && nameText(user)],
    [t("Client"), peer && code(channel ? `${peer} (${channel})` : peer)],
    [t("Consumer tag"), consumer_tag && code(consumer_tag)],
    ...otherIds(event, id),
  ];
  const shown = all.filter(([, value]) => value);
  return html`<dl>${shown.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;
}

/** @param {string} vhost @param {string} id @param {TraceEvent} event @param {TraceEvent | undefined} previous */
function eventEntry(vhost, id, event, previous) {
  const [label, tone] = kinds()[event.event];
  const reason = event.reason && (reasons().get(event.reason) ?? event.reason);
  return html`
    <li class=${tone}>
      <div><time>${preciseTime(event.at)}</time>${note(previous && `+${duration(Math.max(0, event.at - previous.at))}`)}</div>
      <div>
        <p class="row">${badge(label, tone)}${placeLink(vhost, event)}${reason && html`<span>${reason}</span>`}</p>
        ${details(vhost, id, event)}
      </div>
    </li>`;
}

/** @param {TraceGap} gap */
const gapEntry = ({ from, until }) => html`
  <li class="gap warn">
    <div><time>${preciseTime(from)}</time></div>
    <div><p class="row">${badge(t("Gap"), "warn")}<span>${t("Events may be missing until {time}.", { time: dateTime(until) })}</span></p></div>
  </li>`;

/** @param {string} vhost @param {string} id @param {Story} story */
export function timeline(vhost, id, { items, gaps }) {
  const entries = items.map((event, index) => ({
    at: event.at,
    entry: eventEntry(vhost, id, event, items[index - 1]),
  }));
  // The events keep the broker's order, even if its clock was set back between them.
  for (const gap of gaps) {
    const later = entries.findIndex(({ at }) => at > gap.from);
    entries.splice(later < 0 ? entries.length : later, 0, { at: gap.from, entry: gapEntry(gap) });
  }
  return entries.length > 0 && html`<ul class="timeline">${entries.map(({ entry }) => entry)}</ul>`;
}
