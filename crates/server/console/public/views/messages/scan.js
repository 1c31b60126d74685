// Finds and lists the messages that pass the address's filters, in one queue or a whole vhost.

import { get } from "../../lib/api.js";
import { count, plain } from "../../lib/format.js";
import { html, keyed } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { useLive } from "../../lib/live.js";
import { currentQuery, hrefWith } from "../../lib/route.js";
import { button, linkButton } from "../../ui/buttons.js";
import { keyName } from "../../ui/holds.js";
import { status } from "../../ui/live.js";
import { FOR_DISPLAY, messageDetail, messageList, messageRow, traceFact } from "../../ui/message.js";
import { badge, code, empty, exchangeLink, listFooter, moment, queueLink, tag } from "../../ui/parts.js";
import { currentFilters, reasonBadge, stateNames } from "./filters.js";

const PAGE_SIZE = 50;

/** @typedef {QueuedMessage & {queue: string}} Found */
/** @typedef {{items: Found[], next: string | null, scanned: number, searching: boolean}} Scan */

/** Lists cut the bodies. @param {string} vhost @param {Found} message */
async function wholeMessage(vhost, { queue, position }) {
  /** @type {Page<QueuedMessage>} */
  const { items } = await get(["queues", vhost, queue, "messages"], { position });
  if (!items.length) throw new Error(t("The message has left the queue."));
  return items[0];
}

/**
 * One request examines only so much, so this goes on until the page is full or the messages end.
 * @param {string[]} path @param {AbortSignal} signal @param {(scan: Scan) => void} show
 */
async function fillPage(path, signal, show) {
  const filters = currentFilters();
  /** @type {Scan} */
  let scan = { items: [], next: currentQuery().cursor ?? null, scanned: 0, searching: true };
  while (scan.searching && !signal.aborted) {
    const query = { ...filters, limit: PAGE_SIZE - scan.items.length, cursor: scan.next };
    /** @type {Page<QueuedMessage>} */
    const { items: found, next, scanned = 0 } = await get(path, { ...query, ...FOR_DISPLAY });
    // Only the search of a vhost names the queue of each message.
    const items = [...scan.items, ...found.map((item) => ({ queue: path[2], ...item }))];
    scan = { items, next, scanned: scan.scanned + scanned, searching: next !== null && items.length < PAGE_SIZE };
    show(scan);
  }
  return scan;
}

/** What was found for other filters is never shown. @param {string[] | null} path null to search nothing */
export function useScan(path) {
  const state = useLive(
    async (signal, /** @type {(scan: Scan | null) => void} */ show) => path && fillPage(path, signal, show),
    {
      inputs: [path, currentFilters(), currentQuery().cursor],
      everyMs: null,
    },
  );
  return { ...state, data: state.pending ? undefined : (state.data ?? undefined) };
}

/** @param {string} vhost @param {Found} message @param {Child} before */
function foundRow(vhost, message, before) {
  const { queue, position, state, reason, origin, offset, fairness_key } = message;
  const key = typeof fairness_key === "object" ? plain(fairness_key) : fairness_key;
  /** @returns {[string, Child][]} */
  const about = () => [
    [t("Queue"), queueLink(vhost, queue)],
    offset == null ? [t("Position"), position] : [t("Offset"), offset],
    [t("Fairness key"), key == null ? null : keyName(key)],
    [t("Exchange"), exchangeLink(vhost, message.exchange)],
    [t("Routing key"), code(message.routing_key)],
    [t("Origin"), origin && queueLink(vhost, origin)],
    [t("Deliveries"), offset == null ? count(message.delivery_count) : null],
    [t("Expires"), message.deadline && moment(message.deadline)],
    traceFact(vhost, message),
  ];
  return messageRow({
    message,
    before,
    lead: moment(message.enqueued_at),
    marks: [
      offset != null && tag(`#${offset}`),
      key && tag(key),
      reason && reasonBadge(reason),
      message.replayed && badge(t("Replayed")),
      state !== "ready" && badge(stateNames()[state], "info"),
    ],
    detail: () => messageDetail(message, about(), () => wholeMessage(vhost, message)),
  });
}

/** @param {ReturnType<typeof useScan>} state @param {string} vhost @param {(message: Found) => Child} before what leads each row */
export function scanResults(state, vhost, before) {
  const restart = currentQuery().cursor && linkButton(t("Back to the start"), hrefWith({ cursor: null }));
  if (!state.data) return [status(state), null, restart && listFooter(null, restart)];
  const { items, next, scanned, searching } = state.data;
  const nothing = Object.keys(currentFilters()).length ? t("Nothing matches.") : t("No messages here.");
  const rows = items.map((message) =>
    keyed([message.queue, message.position], foundRow(vhost, message, before(message))),
  );
  return [
    status(state),
    messageList(rows),
    searching
      ? html`<p class="loading">${t("{n} examined", { n: scanned })}</p>`
      : [
          !items.length && empty(nothing),
          listFooter(
            t("Browsing does not change the queue."),
            button(t("Refresh"), state.reload, "quiet"),
            restart,
            next && linkButton(t("Next"), hrefWith({ cursor: next })),
          ),
        ],
  ];
}
