// Puts into words what keeps a queue or one of its keys back, and names the keys of a fair queue.

import { dateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { badge, nameText } from "./parts.js";

/** @param {RetryAfter} hold */
export const whoAsked = ({ user, peer, until }) =>
  t("A consumer of the user “{user}” at {peer} asked for a wait until {time}.", { user, peer, time: dateTime(until) });

/** @param {Queue} queue */
export const holdBadges = ({ paused, paused_until, retry_after }) => [
  paused && badge(paused_until ? t("Paused until {time}", { time: dateTime(paused_until) }) : t("Paused"), "info"),
  retry_after && badge("Retry-After", "info"),
];

/** The two that have no name look unlike any that has one. @param {string | null} key */
export const keyName = (key) =>
  key ? nameText(key) : html`<span class="muted">${key === "" ? t("(no key)") : t("(keys that share a turn)")}</span>`;

/** @param {LargestKey} largest */
export function whichKeyIsLargest({ key, messages_ready: n }) {
  if (key === null) return t("The largest backlog, {n}, is that of keys that share a turn.", { n });
  return key
    ? t("The largest backlog, {n}, is that of the key “{key}”.", { n, key })
    : t("The largest backlog, {n}, is that of the messages without a key.", { n });
}
