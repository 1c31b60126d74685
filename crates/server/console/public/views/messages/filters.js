// The filters that choose messages, and their form.

import { keyed } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { currentQuery, go, hrefWith } from "../../lib/route.js";
import { linkButton } from "../../ui/buttons.js";
import { dateInput, input, select, timeOf } from "../../ui/fields.js";
import { searchButton, searchForm } from "../../ui/form.js";
import { badge, row } from "../../ui/parts.js";

const TEXT_FILTERS = ["contains", "routing_key", "header", "message_id", "correlation_id", "origin", "reason", "state"];
const TIME_FILTERS = ["since", "until"];

/** @returns {Record<QueuedMessage["state"], string>} */
export const stateNames = () => ({
  ready: t("Ready"),
  unacknowledged: t("Unacked"),
  retrying: t("Retrying"),
  kept: t("Kept"),
});

/** @returns {[reason: string, label: string][]} */
const deathReasons = () => [
  ["rejected", t("Rejected")],
  ["expired", t("Expired")],
  ["maxlen", t("Queue full")],
  ["delivery_limit", t("Out of attempts")],
  ["republished", t("Republished")],
];

/** @param {string} reason */
export const reasonBadge = (reason) => badge(new Map(deathReasons()).get(reason) ?? reason, "warn");

/** The filters in the address, as the API takes them. @returns {Record<string, string | number>} */
export function currentFilters() {
  const given = Object.entries(currentQuery()).filter(
    ([name, value]) => value && [...TEXT_FILTERS, ...TIME_FILTERS].includes(name),
  );
  // A time that is no number goes on as it is, for the broker to refuse: as NaN it would filter nothing.
  return Object.fromEntries(
    given.map(([name, value = ""]) => [
      name,
      TIME_FILTERS.includes(name) && /^\d+$/.test(value) ? Number(value) : value,
    ]),
  );
}

/** @param {() => void} searchAgain for when the filters are sent unchanged */
export function filterForm(searchAgain) {
  const given = currentQuery();
  const filters = currentFilters();
  /** @param {string} label @param {string} name */
  const text = (label, name, placeholder = "") => input(label, name, { value: given[name], placeholder });
  /** @type {[string, string]} */
  const any = ["", t("Any")];
  const cleared = Object.fromEntries([...Object.keys(filters), "cursor"].map((name) => [name, null]));
  const fields = [
    // A field named "contains" would hide the form's method of that name.
    input(t("Body contains"), "text", { value: given.contains }),
    text(t("Routing key"), "routing_key"),
    text(t("Header"), "header", t("name or name=value")),
    text(t("Message id"), "message_id"),
    text(t("Correlation id"), "correlation_id"),
    select(t("State"), "state", [any, ...Object.entries(stateNames())], given.state),
    text(t("Origin"), "origin"),
    select(t("Reason"), "reason", [any, ...deathReasons()], given.reason),
    dateInput(t("Since"), "since", Number(given.since)),
    dateInput(t("Until"), "until", Number(given.until)),
    row(
      Object.keys(filters).length > 0 && linkButton(t("Clear"), hrefWith(cleared), "quiet"),
      searchButton(t("Filter"), "primary"),
    ),
  ];
  /** @param {import("../../ui/form.js").Values} values */
  function apply({ text: contains, since, until, message_id, correlation_id, ...others }) {
    // Ids are mostly pasted, often with a space.
    const ids = { message_id: message_id.trim(), correlation_id: correlation_id.trim() };
    const address = hrefWith({ contains, ...others, ...ids, since: timeOf(since), until: timeOf(until), cursor: null });
    if (address === hrefWith({})) searchAgain();
    else go(address);
  }
  return keyed(filters, searchForm("card filters", fields, apply));
}
