// The list of exchanges, an exchange's page, and the form for a new one.

import { create, get, isBuiltIn } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { go, href } from "../lib/route.js";
import { within } from "../lib/vhost.js";
import { addButton, button, linkButton } from "../ui/buttons.js";
import { ask } from "../ui/dialog.js";
import { checkbox, input, select, sideBySide, vhostField } from "../ui/fields.js";
import { askToDelete, deleteButton, deleteTitle } from "../ui/impact.js";
import { live } from "../ui/live.js";
import { likelyMistakes, pairsField, readPairs, TYPED } from "../ui/pairs.js";
import {
  badge,
  card,
  chips,
  exchangeLabel,
  exchangeLink,
  facts,
  heading,
  nameLink,
  pairList,
  tag,
  trail,
  vhostTag,
} from "../ui/parts.js";
import { byName, list, pagedByBroker, vhostPicker } from "../ui/table.js";
import { addBinding, bindingTable } from "./bindings.js";

const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash", "x-delayed-message"];
const USUAL_ARGUMENTS = ["alternate-exchange", "x-delayed-type", "x-message-deduplication"];

/** @param {Named} exchange @returns {import("../ui/impact.js").Deletion} */
const deletion = ({ vhost, name }) => ({
  title: deleteTitle(name),
  path: ["exchanges", vhost, name],
  about: [[t("Vhost"), tag(vhost)]],
});

/** @param {Exchange} exchange */
const features = (exchange) =>
  chips(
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
      pairsField({ label: t("Arguments"), name: "arguments", subject: "exchange", usual: USUAL_ARGUMENTS }),
    ],
    action: t("Create"),
    warn: (values) => likelyMistakes([values.name], { subject: "exchange", pairs: values.arguments }),
    async run(values) {
      const path = ["exchanges", values.vhost, values.name];
      const exchange = {
        type: values.type,
        durable: "durable" in values,
        auto_delete: "auto_delete" in values,
        internal: "internal" in values,
        arguments: readPairs(values.arguments),
      };
      await create(path, exchange, TYPED);
      go(href(path));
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
    { title: "", cell: (exchange) => !isBuiltIn(exchange.name) && deleteButton(deletion(exchange)) },
  ];
  return [
    heading(
      t("Exchanges"),
      t("Where publishers send messages."),
      vhostPicker(),
      addButton(t("New exchange"), addExchange),
    ),
    list({ columns, identify: byName, load: pagedByBroker(within("exchanges")), nothing: t("No exchanges yet.") }),
  ];
}

/** @param {Named} exchange */
function bindingsCard({ vhost, name }) {
  const load = () =>
    Promise.all(["source", "destination"].map((end) => get(["exchanges", vhost, name, "bindings", end])));
  return card(
    t("Bindings"),
    live(load, (ends) => bindingTable(ends.flat(), name), { everyMs: null }),
    linkButton(t("Show on the map"), href(["map"], { vhost, focus: name }), "quiet"),
    button(t("New binding"), () => addBinding({ vhost, source: name })),
  );
}

/** @param {Named} named */
export function exchangeView(named) {
  const { vhost, name } = named;
  /** @param {Exchange} exchange */
  function details(exchange) {
    const about = facts([
      [t("Type"), exchange.type],
      [t("Features"), features(exchange)],
      [t("Policy"), exchange.policy],
      [t("Scheduled"), nameLink(count(exchange.messages_scheduled ?? 0), href(["scheduled", vhost, name]))],
    ]);
    return [card(null, html`<div class="padded">${about}</div>`), name !== "amq.default" && bindingsCard(named)];
  }
  const after = () => go(href(["exchanges"]));
  return [
    heading(
      exchangeLabel(name),
      trail(t("Exchanges"), "exchanges", vhost),
      linkButton(t("Publish"), href(["publish"], { vhost, exchange: name })),
      !isBuiltIn(name) && button(t("Delete"), () => askToDelete({ ...deletion(named), after }), "danger"),
    ),
    live(() => get(["exchanges", vhost, name]), details),
  ];
}
