// Scheduled messages: when they fall due, and how to cancel, move or release one.

import { ApiError, exchangeName, get, nullOn, post, put, remove } from "../lib/api.js";
import { h, patch, replace } from "../lib/dom.js";
import { count, DAY_MS, dateTime, duration, HOUR_MS, MINUTE_MS, relative } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { live, watch } from "../lib/live.js";
import { currentQuery, go, href, hrefWith } from "../lib/route.js";
import { chart, WHOLE_STEPS } from "../ui/chart.js";
import { ask } from "../ui/dialog.js";
import { input, submitButton } from "../ui/form.js";
import { messageDetail, messageRow, SHOWN_BYTES } from "../ui/message.js";
import {
  button,
  card,
  choices,
  empty,
  exchangeLabel,
  heading,
  linkButton,
  moment,
  nameLink,
  trail,
  vhostTag,
} from "../ui/parts.js";
import { table, vhostPicker, within } from "../ui/table.js";

const PAGE_SIZE = 50;
const CHARTED_EXCHANGES = 20;
const RANGES = [
  { step_ms: MINUTE_MS, steps: 60 },
  { step_ms: HOUR_MS, steps: 24 },
  { step_ms: 6 * HOUR_MS, steps: 28 },
  { step_ms: DAY_MS, steps: 30 },
];

/** @param {() => Promise<Named[]>} exchanges those whose counts are added up */
function dueChart(exchanges) {
  const range = RANGES.find(({ step_ms }) => String(step_ms) === currentQuery().step) ?? RANGES[1];
  const { element, show } = chart({
    lines: [{ label: t("Messages"), colour: "teal", fill: true }],
    format: count,
    steps: WHOLE_STEPS,
    barMs: range.step_ms,
  });
  const later = h("span", "muted");
  /** @returns {Promise<DueCounts[]>} */
  const load = async () =>
    Promise.all((await exchanges()).map(({ vhost, name }) => get(["exchanges", vhost, name, "due"], range)));
  const { status } = watch(load, (answers) => {
    const sum = (/** @type {(due: DueCounts) => number} */ part) =>
      answers.reduce((total, due) => total + part(due), 0);
    const times = Array.from(
      { length: range.steps },
      (_, index) => (answers[0]?.from ?? Date.now()) + index * range.step_ms,
    );
    show(times, [times.map((_, index) => sum((due) => due.counts[index]))]);
    patch(later, t("{n} due later", { n: sum((due) => due.later) }));
  });
  const links = choices(
    "segments",
    t("Time range"),
    RANGES.map((each) => [duration(each.step_ms * each.steps), hrefWith({ step: each.step_ms }), each === range]),
  );
  return card(t("Falling due"), [status, element], later, links);
}

export function scheduledView() {
  const path = within("scheduled");
  /** @returns {Promise<ScheduledCount[]>} */
  const fullestFirst = async () => /** @type {ScheduledCount[]} */ (await get(path)).sort((a, b) => b.count - a.count);
  /** @type {Column<ScheduledCount>[]} */
  const columns = [
    {
      title: t("Exchange"),
      cell: ({ vhost, exchange }) => [
        nameLink(exchangeLabel(exchange), href(["scheduled", vhost, exchangeName(exchange)])),
        vhostTag(vhost),
      ],
    },
    { title: t("Pending"), numeric: true, cell: (row) => count(row.count) },
  ];
  async function exchanges() {
    const rows = await fullestFirst();
    return [
      table(columns, rows, t("No messages are scheduled.")),
      rows.length > CHARTED_EXCHANGES &&
        h("footer", "pager", t("The chart covers the first {n} exchanges.", { n: CHARTED_EXCHANGES })),
    ];
  }
  return [
    heading(t("Scheduled"), t("Messages that an exchange holds until they are due."), vhostPicker()),
    dueChart(async () =>
      (await fullestFirst())
        .slice(0, CHARTED_EXCHANGES)
        .map(({ vhost, exchange }) => ({ vhost, name: exchangeName(exchange) })),
    ),
    card(null, live(exchanges)),
  ];
}

/** @param {unknown} error */
function tooLate(error) {
  throw error instanceof ApiError && error.status === 404
    ? new Error(t("Too late: the message is already due or cancelled."))
    : error;
}

/** @param {string[]} path @param {string} id @param {number} due */
function actions(path, id, due) {
  const reschedule = () =>
    ask({
      title: t("Reschedule “{id}”", { id }),
      fields: input(
        t("Due"),
        "due",
        { type: "datetime-local", step: 1, required: true, value: dateTime(due) },
        t("In your local time."),
      ),
      action: t("Reschedule"),
      done: t("Rescheduled."),
      run: (values) => put([...path, id], { due: new Date(values.due).getTime() }).catch(tooLate),
    });
  const release = () =>
    ask({
      title: t("Release “{id}” now?", { id }),
      fields: h("p", "", t("It is routed at once, and not again at {time}.", { time: dateTime(due) })),
      action: t("Release now"),
      done: t("Released."),
      run: () => post([...path, id, "release"]).catch(tooLate),
    });
  const cancel = () =>
    ask({
      title: t("Cancel “{id}”?", { id }),
      fields: h("p", "", t("It will never be delivered.")),
      action: t("Cancel message"),
      danger: true,
      done: t("Cancelled."),
      run: () => remove([...path, id]).catch(tooLate),
    });
  return h(
    "div",
    "row",
    button(t("Reschedule"), reschedule, "quiet"),
    button(t("Release now"), release, "quiet"),
    button(t("Cancel"), cancel, "quiet danger"),
  );
}

/** @param {string[]} path @param {ScheduledMessage} message @param {boolean} open */
function row(path, message, open) {
  const { id, due } = message;
  const detail = () =>
    messageDetail(
      message,
      [
        [t("Id"), id && h("code", "", id)],
        [t("Due"), relative(due)],
        [t("Routing key"), h("code", "", message.routing_key)],
      ],
      id === null ? null : () => get([...path, id]),
    );
  return messageRow(message, {
    lead: moment(due),
    marks: id && h("bdi", "tag", id),
    after: id !== null && actions(path, id, due),
    detail,
    open,
  });
}

/** @param {string[]} path */
function pending(path) {
  const { id, cursor } = currentQuery();
  /** @returns {Promise<Page<ScheduledMessage>>} */
  async function load() {
    if (!id) return get(path, { cursor, limit: PAGE_SIZE, truncate: SHOWN_BYTES });
    const found = await get([...path, id]).catch(nullOn(404));
    return { items: found ? [found] : [], next: null };
  }
  const rows = h("div");
  /** @param {Page<ScheduledMessage>} page */
  function show({ items, next, count: n }) {
    const turns = [
      (cursor || id) && linkButton(t("Back to the start"), hrefWith({ cursor: null, id: null })),
      next && linkButton(t("Next"), hrefWith({ cursor: next })),
    ];
    replace(
      rows,
      h(
        "ul",
        "messages",
        items.map((message) => row(path, message, Boolean(id))),
      ),
      !items.length &&
        empty(
          id
            ? t("No pending message has this id. It may be due or cancelled already.")
            : t("No messages are scheduled."),
        ),
      h(
        "footer",
        "pager",
        h("span", "", n != null && t("{n} pending", { n })),
        h("div", "row", button(t("Refresh"), reload, "quiet"), turns),
      ),
    );
  }
  const { status, reload } = watch(load, show, { once: true });
  const search = h("input", { type: "search", value: id, placeholder: t("Find by id"), "aria-label": t("Find by id") });
  const finder = h("form", "toolbar", h("div", "row", search, submitButton(t("Find"), "")));
  finder.onsubmit = (event) => {
    event.preventDefault();
    go(hrefWith({ id: search.value, cursor: null }));
  };
  return card(null, [finder, status, rows]);
}

/** @param {Named} exchange */
export function scheduledExchangeView(exchange) {
  const path = ["scheduled", exchange.vhost, exchange.name];
  const name = exchangeLabel(exchange.name);
  const cancelAll = () =>
    ask({
      title: t("Cancel everything scheduled on “{name}”?", { name }),
      fields: h("p", "", t("None of these messages will be delivered.")),
      action: t("Cancel all"),
      danger: true,
      done: t("Cancelled."),
      run: () => remove(path),
    });
  return [
    heading(name, trail(t("Scheduled"), "scheduled", exchange.vhost), button(t("Cancel all"), cancelAll, "danger")),
    dueChart(async () => [exchange]),
    pending(path),
  ];
}
