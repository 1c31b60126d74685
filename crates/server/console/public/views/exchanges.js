// The list of exchanges, an exchange's page, and the form for a new one.

import { get, put } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { live } from "../lib/live.js";
import { parsePairs } from "../lib/pairs.js";
import { go, href } from "../lib/route.js";
import { ask, askToDelete, deleteButton } from "../ui/dialog.js";
import { checkbox, input, pairsField, select, sideBySide, vhostField } from "../ui/form.js";
import {
  addButton,
  badge,
  button,
  card,
  exchangeLabel,
  exchangeLink,
  facts,
  heading,
  linkButton,
  nameLink,
  pairList,
  trail,
  vhostTag,
} from "../ui/parts.js";
import { list, pagedByBroker, vhostPicker, within } from "../ui/table.js";
import { addBinding, bindingTable } from "./bindings.js";

const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash", "x-delayed-message"];

/** @param {string} name */
const isBuiltIn = (name) => name === "" || name.startsWith("amq.");

const consequence = () => t("Its bindings and scheduled messages are deleted with it.");

/** @param {Exchange} exchange */
const features = (exchange) =>
  h(
    "span",
    "chips",
    exchange.durable && badge(t("Durable")),
    exchange.auto_delete && badge(t("Auto-delete")),
    exchange.internal && badge(t("Internal")),
    pairList(exchange.arguments),
  );

function addExchange() {
  ask({
    title: t("New exchange"),
    fields: [
      input(t("Name"), "name", { required: true }),
      sideBySide(vhostField(), select(t("Type"), "type", TYPES)),
      sideBySide(
        checkbox(t("Durable"), "durable", true),
        checkbox(t("Auto-delete"), "auto_delete"),
        checkbox(t("Internal"), "internal"),
      ),
      pairsField(t("Arguments"), "arguments", ["alternate-exchange", "x-delayed-type", "x-message-deduplication"]),
    ],
    action: t("Create"),
    async run(values) {
      await put(["exchanges", values.vhost, values.name], {
        type: values.type,
        durable: "durable" in values,
        auto_delete: "auto_delete" in values,
        internal: "internal" in values,
        arguments: parsePairs(values.arguments),
      });
      go(href(["exchanges", values.vhost, values.name]));
    },
  });
}

export function exchangesView() {
  /** @type {Column<Exchange>[]} */
  const columns = [
    { title: t("Name"), sort: "name", cell: ({ vhost, name }) => [exchangeLink(vhost, name), vhostTag(vhost)] },
    { title: t("Type"), sort: "type", cell: ({ type }) => type },
    { title: t("Features"), minor: true, cell: features },
    {
      title: t("Scheduled"),
      sort: "messages_scheduled",
      numeric: true,
      minor: true,
      cell: (exchange) => count(exchange.messages_scheduled || null),
    },
    {
      title: "",
      cell: ({ vhost, name }) => !isBuiltIn(name) && deleteButton(name, consequence(), ["exchanges", vhost, name]),
    },
  ];
  return [
    heading(
      t("Exchanges"),
      t("Where publishers send messages."),
      vhostPicker(),
      addButton(t("New exchange"), addExchange),
    ),
    list({ columns, load: pagedByBroker(within("exchanges")), nothing: t("No exchanges yet.") }),
  ];
}

/** @param {Named} exchange */
export function exchangeView({ vhost, name }) {
  const path = ["exchanges", vhost, name];
  async function about() {
    /** @type {Exchange} */
    const exchange = await get(path);
    return facts([
      [t("Type"), exchange.type],
      [t("Features"), features(exchange)],
      [t("Policy"), exchange.policy],
      [t("Scheduled"), nameLink(count(exchange.messages_scheduled ?? 0), href(["scheduled", vhost, name]))],
    ]);
  }
  const bindings = async () =>
    bindingTable((await Promise.all(["source", "destination"].map((end) => get([...path, "bindings", end])))).flat());
  return [
    heading(
      exchangeLabel(name),
      trail(t("Exchanges"), "exchanges", vhost),
      linkButton(t("Publish"), href(["publish"], { vhost, exchange: name })),
      !isBuiltIn(name) &&
        button(t("Delete"), () => askToDelete(name, consequence(), path, () => go(href(["exchanges"]))), "danger"),
    ),
    card(null, h("div", "padded", live(about))),
    name !== "amq.default" &&
      card(
        t("Bindings"),
        live(bindings, { once: true }),
        linkButton(t("Show on the map"), href(["map"], { vhost, focus: name }), "quiet"),
        button(t("New binding"), () => addBinding({ vhost, source: name })),
      ),
  ];
}
