// The pages of scheduled messages: one for all exchanges, and one for each.

import { ApiError, exchangeName, get, nullOn } from "../../lib/api.js";
import { count } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { currentQuery, href } from "../../lib/route.js";
import { chosenVhost, within } from "../../lib/vhost.js";
import { button } from "../../ui/buttons.js";
import { askToDelete } from "../../ui/impact.js";
import { live } from "../../ui/live.js";
import { FOR_DISPLAY } from "../../ui/message.js";
import { card, exchangeLabel, heading, listFooter, nameLink, tag, trail, vhostTag } from "../../ui/parts.js";
import { table, vhostPicker } from "../../ui/table.js";
import { dueChart } from "./due.js";
import { finder, heldMessages } from "./list.js";

const PAGE_SIZE = 50;
/** The chart and the jump to a date ask each exchange by itself. */
const COMBINED_EXCHANGES = 20;

/** @typedef {import("./list.js").Held} Held */

/** @param {string[]} path @returns {Promise<Page<ScheduledMessage> & {outcome?: unknown}>} */
async function pageOfOne(path) {
  try {
    return { items: [await get(path, FOR_DISPLAY)], next: null };
  } catch (error) {
    if (error instanceof ApiError && error.status === 404)
      return { items: [], next: null, outcome: error.body.outcome };
    throw error;
  }
}

/** @param {Named} exchange @returns {Promise<import("./list.js").HeldPage>} */
async function pageOf({ vhost, name }) {
  const { id, since, cursor } = currentQuery();
  const path = ["scheduled", vhost, name];
  /** @type {Page<ScheduledMessage>} */
  const page = id
    ? await pageOfOne([...path, id])
    : await get(path, { since, cursor, limit: PAGE_SIZE, ...FOR_DISPLAY });
  return { ...page, items: page.items.map((message) => ({ ...message, vhost, exchange: name })) };
}

/** The messages with the address's id, or the first from its date on. @param {Named[]} exchanges @returns {Promise<Page<Held>>} */
async function searchAll(exchanges) {
  const { id } = currentQuery();
  if (id) {
    /** @type {{items: Held[]}} */
    const { items } = await get(within("scheduled-messages"), { id, ...FOR_DISPLAY });
    return { items: items.map((message) => ({ ...message, exchange: exchangeName(message.exchange) })), next: null };
  }
  const pages = await Promise.all(exchanges.map((exchange) => pageOf(exchange).catch(nullOn(401))));
  const items = pages.flatMap((page) => page?.items ?? []).sort((a, b) => a.due - b.due);
  return { items: items.slice(0, PAGE_SIZE), next: null };
}

/** @param {ScheduledCount[]} counts */
function overview(counts) {
  const { id, since } = currentQuery();
  const rows = counts.toSorted((a, b) => b.count - a.count);
  const combined = rows
    .slice(0, COMBINED_EXCHANGES)
    .map(({ vhost, exchange }) => ({ vhost, name: exchangeName(exchange) }))
    .sort((a, b) => a.vhost.localeCompare(b.vhost) || a.name.localeCompare(b.name));
  /** @type {Column<ScheduledCount>[]} */
  const columns = [
    {
      title: t("Exchange"),
      cell: ({ vhost, exchange }) => [
        nameLink(exchangeLabel(exchange), href(["scheduled", vhost, exchangeName(exchange)], { since })),
        vhostTag(vhost),
      ],
    },
    { title: t("Pending"), numeric: true, cell: (row) => count(row.count) },
  ];
  return [
    dueChart({ exchanges: combined }),
    card(null, [
      html`<div class="finders">${finder()}</div>`,
      (id || since) && heldMessages({ load: () => searchAll(combined), inputs: [chosenVhost(), combined] }),
    ]),
    card(null, [
      table(rows, {
        columns,
        identify: ({ vhost, exchange }) => [vhost, exchange],
        nothing: t("No messages are scheduled."),
      }),
      rows.length > COMBINED_EXCHANGES &&
        listFooter(t("The chart and the jump to a date cover the first {n} exchanges.", { n: COMBINED_EXCHANGES })),
    ]),
  ];
}

export const scheduledView = () => [
  heading(t("Scheduled"), t("Messages that an exchange holds until they are due."), vhostPicker()),
  live(() => get(within("scheduled")), overview, { inputs: chosenVhost() }),
];

/** @param {Named} exchange */
export function scheduledExchangeView(exchange) {
  const name = exchangeLabel(exchange.name);
  const cancelAll = () =>
    askToDelete({
      title: t("Cancel everything scheduled on “{name}”?", { name }),
      path: ["scheduled", exchange.vhost, exchange.name],
      about: [[t("Vhost"), tag(exchange.vhost)]],
      action: t("Cancel all"),
      done: t("Cancelled."),
    });
  return [
    heading(name, trail(t("Scheduled"), "scheduled", exchange.vhost), button(t("Cancel all"), cancelAll, "danger")),
    dueChart({ exchanges: [exchange] }),
    card(null, [html`<div class="finders">${finder()}</div>`, heldMessages({ load: () => pageOf(exchange) })]),
  ];
}
