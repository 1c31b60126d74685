// The filters that choose messages of a queue, and their form.

import { h } from "../../lib/dom.js";
import { dateTime } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { currentQuery, go, href } from "../../lib/route.js";
import { input, select, submitButton, valuesOf } from "../../ui/form.js";
import { linkButton } from "../../ui/parts.js";
import { deathReasons } from "./deaths.js";

const TEXT_FILTERS = ["contains", "routing_key", "header", "origin", "reason", "state"];
const TIME_FILTERS = ["since", "until"];

/** @returns {Record<QueuedMessage["state"], string>} */
export const stateNames = () => ({ ready: t("Ready"), unacknowledged: t("Unacked"), retrying: t("Retrying") });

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

/** @param {string[]} page the address of the list */
export function filterForm(page) {
  const given = currentQuery();
  /** @param {string} label @param {string} name */
  const text = (label, name, placeholder = "") => input(label, name, { value: given[name], placeholder });
  /** @param {string} label @param {string} name */
  const time = (label, name) =>
    input(label, name, { type: "datetime-local", step: 1, value: given[name] && dateTime(Number(given[name])) });
  /** @type {[string, string]} */
  const any = ["", t("Any")];
  const form = h(
    "form",
    "card filters",
    // A field named "contains" would hide the form's method of that name.
    input(t("Body contains"), "text", { value: given.contains }),
    text(t("Routing key"), "routing_key"),
    text(t("Header"), "header", t("name or name=value")),
    select(t("State"), "state", [any, ...Object.entries(stateNames())], given.state),
    text(t("Origin"), "origin"),
    select(t("Reason"), "reason", [any, ...deathReasons()], given.reason),
    time(t("Since"), "since"),
    time(t("Until"), "until"),
    h(
      "div",
      "row",
      Object.keys(currentFilters()).length > 0 && linkButton(t("Clear"), href(page), "quiet"),
      submitButton(t("Filter")),
    ),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const { text: contains, ...values } = valuesOf(form);
    const times = TIME_FILTERS.map((name) => [name, values[name] && new Date(values[name]).getTime()]);
    go(href(page, { contains, ...values, ...Object.fromEntries(times) }));
  };
  return form;
}
