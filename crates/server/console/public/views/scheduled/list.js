// Lists scheduled messages, and finds them by id or by date.

import { get } from "../../lib/api.js";
import { relative } from "../../lib/format.js";
import { component, keyed } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { useLive } from "../../lib/live.js";
import { currentQuery, go, href, hrefWith } from "../../lib/route.js";
import { button, linkButton } from "../../ui/buttons.js";
import { dateInput, input, timeOf } from "../../ui/fields.js";
import { searchButton, searchForm } from "../../ui/form.js";
import { status } from "../../ui/live.js";
import { messageDetail, messageList, messageRow, traceFact } from "../../ui/message.js";
import { whyNotPending } from "../../ui/outcome.js";
import { badge, code, empty, exchangeLabel, listFooter, moment, nameLink, tag, vhostTag } from "../../ui/parts.js";
import { messageActions } from "./actions.js";
import { ruleFacts } from "./rule.js";

/** A message with the place where it waits. @typedef {ScheduledMessage & {vhost: string, exchange: string}} Held */
/** `outcome` says why an id was not found. @typedef {Page<Held> & {outcome?: unknown}} HeldPage */

/** The form for an id, or for the date from which to list. */
export function finder() {
  const { id, since } = currentQuery();
  return keyed(
    [id, since],
    [
      searchForm(
        "finder",
        [input(t("Find by id"), "wanted", { type: "search", value: id }), searchButton(t("Find"))],
        (values) => go(hrefWith({ id: values.wanted.trim(), since: null, cursor: null })),
      ),
      searchForm(
        "finder",
        [dateInput(t("Jump to a date"), "since", Number(since)), searchButton(t("Jump"))],
        (values) => go(hrefWith({ id: null, since: timeOf(values.since), cursor: null })),
      ),
    ],
  );
}

/** @param {Held} message @param {boolean} open */
function heldRow(message, open) {
  const { vhost, exchange, id, due, rule } = message;
  const path = ["scheduled", vhost, exchange];
  /** @returns {[string, Child][]} */
  const about = () => [
    [t("Id"), id && code(id)],
    [t("Exchange"), [nameLink(exchangeLabel(exchange), href(path)), vhostTag(vhost)]],
    [t("Due"), relative(due)],
    ...ruleFacts(rule),
    [t("Routing key"), code(message.routing_key)],
    traceFact(vhost, message),
  ];
  return messageRow({
    message,
    lead: [moment(due), rule && [" ", badge(t("Repeats"), "info")]],
    marks: id && tag(id),
    after: id !== null && messageActions([...path, id]),
    detail: () => messageDetail(message, about(), id === null ? null : () => get([...path, id])),
    open,
  });
}

/** @param {string | undefined} id @param {string | undefined} since @param {unknown} outcome */
function nothing(id, since, outcome) {
  if (id) return whyNotPending(outcome);
  return since ? t("Nothing falls due from then on.") : t("No messages are scheduled.");
}

/** `inputs` are what `load` depends on besides the address. */
export const heldMessages = component(
  (/** @type {{load: () => Promise<HeldPage>, inputs?: unknown}} */ { load, inputs }) => {
    const { id, since, cursor } = currentQuery();
    const state = useLive(load, { inputs: [id, since, cursor, inputs], everyMs: null });
    const page = state.pending ? undefined : state.data;
    // A message without an id has no buttons, and nothing better than its place to be known by.
    const rows = page?.items.map((message, index) =>
      keyed([message.vhost, message.exchange, message.id ?? [message.due, index]], heldRow(message, Boolean(id))),
    );
    return [
      status({ ...state, data: page }),
      messageList(rows),
      rows?.length === 0 && empty(nothing(id, since, page?.outcome)),
      listFooter(
        page?.count != null && t("{n} pending", { n: page.count }),
        button(t("Refresh"), state.reload, "quiet"),
        (cursor || id || since) &&
          linkButton(t("Back to the start"), hrefWith({ cursor: null, id: null, since: null })),
        page?.next && linkButton(t("Next"), hrefWith({ cursor: page.next })),
      ),
    ];
  },
);
