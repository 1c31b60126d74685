// Browses a queue's messages, and chooses some to replay or discard.

import { address, get } from "../../lib/api.js";
import { h, patch, replace } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { viewSignal, watch } from "../../lib/live.js";
import { currentQuery, hrefWith } from "../../lib/route.js";
import { messageDetail, messageRow, SHOWN_BYTES } from "../../ui/message.js";
import { badge, button, card, empty, exchangeLink, facts, linkButton, moment, queueLink } from "../../ui/parts.js";
import { reasonBadge } from "./deaths.js";
import { currentFilters, filterForm, stateNames } from "./filters.js";
import { askToMove } from "./move.js";

const PAGE_SIZE = 50;

/**
 * The pages from the address's cursor on. A filtered page can be empty without being the last.
 * @param {string[]} path @param {Query} query @returns {AsyncGenerator<Page<QueuedMessage>>}
 */
async function* pages(path, query) {
  const signal = viewSignal();
  const filters = currentFilters();
  /** @type {string | null | undefined} */
  let cursor = currentQuery().cursor;
  do {
    /** @type {Page<QueuedMessage>} */
    const page = await get([...path, "messages"], { ...filters, limit: PAGE_SIZE, cursor, ...query });
    yield page;
    cursor = page.next;
  } while (cursor && !signal.aborted);
}

/** @param {string[]} path @param {(scanned: number) => void} report @returns {Promise<Page<QueuedMessage>>} */
async function firstMatches(path, report) {
  let scanned = 0;
  for await (const page of pages(path, { truncate: SHOWN_BYTES })) {
    if (page.items.length) return page;
    scanned += page.scanned ?? 0;
    report(scanned);
  }
  return { items: [], next: null };
}

/** No route reads one message, so this reads its page again without cutting the bodies. @param {string[]} path @param {QueuedMessage} message */
async function wholeMessage(path, { position }) {
  let examined = 0;
  for await (const { items } of pages(path, {})) {
    const found = items.find((item) => item.position === position);
    if (found) return found;
    examined += items.length;
    if (examined >= PAGE_SIZE) break;
  }
  throw new Error(t("The message has left the queue."));
}

/** @param {string[]} path @param {string} vhost @param {QueuedMessage} message */
function row(path, vhost, message) {
  const { position, state, reason, origin } = message;
  /** @returns {Parameters<typeof facts>[0]} */
  const about = () => [
    [t("Position"), position],
    [t("Exchange"), exchangeLink(vhost, message.exchange)],
    [t("Routing key"), h("code", "", message.routing_key)],
    [t("Origin"), origin && queueLink(vhost, origin)],
    [t("Deliveries"), count(message.delivery_count)],
    [t("Expires"), message.deadline && moment(message.deadline)],
  ];
  return messageRow(message, {
    before: h("input", {
      type: "checkbox",
      value: position,
      "aria-label": t("Select message {position}", { position: String(position) }),
    }),
    lead: moment(message.enqueued_at),
    marks: [reason && reasonBadge(reason), state !== "ready" && badge(stateNames()[state], "info")],
    detail: () => messageDetail(message, about(), () => wholeMessage(path, message)),
  });
}

/** @param {string[]} path @param {Named} queue */
export function messagesTab(path, { vhost }) {
  const filters = currentFilters();
  const filtered = Object.keys(filters).length > 0;
  const rows = h("ul", "messages");
  const footer = h("div");
  const actions = h("div", "row");
  const all = h("input", { type: "checkbox" });
  const boxes = () => [...rows.querySelectorAll("input")];

  function showActions() {
    const positions = boxes()
      .filter((box) => box.checked)
      .map((box) => Number(box.value));
    const n = positions.length;
    all.checked = n > 0 && n === boxes().length;
    all.indeterminate = n > 0 && !all.checked;
    const choice = n ? { positions } : filters;
    const scope = filtered ? t("All matching messages:") : t("All messages:");
    patch(
      actions,
      boxes().length > 0 && [
        h("span", "muted", n ? t("{n} selected:", { n }) : scope),
        !n &&
          h(
            "a",
            { class: "button quiet", href: address([...path, "export"], filters), download: "messages.jsonl" },
            t("Export"),
          ),
        button(t("Discard"), () => askToMove("discard", path, choice), "danger"),
        button(t("Replay"), () => askToMove("replay", path, choice)),
      ],
    );
  }
  rows.onchange = showActions;
  all.onchange = () => {
    for (const box of boxes()) box.checked = all.checked;
    showActions();
  };

  /** @param {Page<QueuedMessage>} page */
  function show({ items, next }) {
    replace(
      rows,
      items.map((message) => row(path, vhost, message)),
    );
    const turns = [
      currentQuery().cursor && linkButton(t("Back to the start"), hrefWith({ cursor: null })),
      next && linkButton(t("Next"), hrefWith({ cursor: next })),
    ];
    replace(
      footer,
      !items.length && empty(filtered ? t("Nothing matches.") : t("No messages here.")),
      h(
        "footer",
        "pager",
        h("span", "", t("Browsing does not change the queue.")),
        h("div", "row", button(t("Refresh"), reload, "quiet"), turns),
      ),
    );
    showActions();
  }
  const search = () => firstMatches(path, (n) => replace(footer, empty(t("{n} examined", { n }))));
  const { status, reload } = watch(search, show, { once: true });
  return [
    filterForm([...path, "messages"]),
    card(null, [h("div", "toolbar", h("label", "check", all, t("Select page")), actions), status, rows, footer]),
  ];
}
