// The filters that choose messages, and their form.

import { keyed } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { isFair, isStream } from "../../lib/queue.js";
import { currentQuery, go, hrefWith } from "../../lib/route.js";
import { linkButton } from "../../ui/buttons.js";
import { checkbox, dateInput, input, select, timeOf } from "../../ui/fields.js";
import { searchButton, searchForm } from "../../ui/form.js";
import { badge, row } from "../../ui/parts.js";

const TEXT_FILTERS = ["contains", "routing_key", "header", "message_id", "correlation_id", "origin", "reason", "state"];
const NUMBER_FILTERS = ["since", "until", "from_offset", "to_offset"];

/** @returns {Record<QueuedMessage["state"], string>} */
export const stateNames = () => ({
  ready: t("Ready"),
  unacknowledged: t("Unacked"),
  retrying: t("Retrying"),
  kept: t("Kept"),
});

/** @returns {[reason: string, label: string][]} */
export const deathReasons = () => [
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
    ([name, value]) => name === "key" || (value && [...TEXT_FILTERS, ...NUMBER_FILTERS].includes(name)),
  );
  // A time or an offset that is no number goes on as it is, for the broker to refuse: as NaN it would filter nothing.
  return Object.fromEntries(
    given.map(([name, value = ""]) => [
      name,
      NUMBER_FILTERS.includes(name) && /^\d+$/.test(value) ? Number(value) : value,
    ]),
  );
}

/** @param {string | undefined} key */
const keyFields = (key) => [
  input(t("Fairness key"), "key", { value: key }),
  checkbox(t("Without a key"), "keyless", key === ""),
];

/** @param {Record<string, string | undefined>} given */
const offsetFields = (given) => [
  input(t("From offset"), "from_offset", { type: "number", min: 0, value: given.from_offset }),
  input(t("To offset"), "to_offset", { type: "number", min: 0, value: given.to_offset }),
];

/** @param {() => void} searchAgain for when the filters are sent unchanged @param {Queue} [queue] if just one is searched */
export function filterForm(searchAgain, queue) {
  const given = currentQuery();
  const filters = currentFilters();
  /** @param {string} label @param {string} name */
  const text = (label, name, placeholder = "") => input(label, name, { value: given[name], placeholder });
  /** @type {[string, string]} */
  const any = ["", t("Any")];
  const cleared = Object.fromEntries([...Object.keys(filters), "cursor"].map((name) => [name, null]));
  const ofStream = queue !== undefined && isStream(queue);
  // A filter that is in force always has its field.
  const fields = [
    ((queue && isFair(queue)) || "key" in filters) && keyFields(given.key),
    (ofStream || "from_offset" in filters || "to_offset" in filters) && offsetFields(given),
    // A field named "contains" would hide the form's method of that name.
    input(t("Body contains"), "text", { value: given.contains }),
    text(t("Routing key"), "routing_key"),
    text(t("Header"), "header", t("name or name=value")),
    text(t("Message id"), "message_id"),
    text(t("Correlation id"), "correlation_id"),
    (!ofStream || "state" in filters) &&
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
  function apply({ text: contains, since, until, message_id, correlation_id, key, keyless, ...others }) {
    // Ids are mostly pasted, often with a space.
    const ids = { message_id: message_id.trim(), correlation_id: correlation_id.trim() };
    const times = { since: timeOf(since), until: timeOf(until) };
    const address = hrefWith({
      contains,
      ...others,
      ...ids,
      ...times,
      key: key || (keyless ? "" : null),
      cursor: null,
    });
    if (address === hrefWith({})) searchAgain();
    else go(address);
  }
  return keyed(filters, searchForm("card filters", fields, apply));
}
