// The list of bindings, and the form for a new one.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { parsePairs } from "../lib/pairs.js";
import { href } from "../lib/route.js";
import { ask, deleteButton } from "../ui/dialog.js";
import { input, pairsField, select, sideBySide, vhostField } from "../ui/form.js";
import { addButton, badge, exchangeLink, heading, linkButton, pairList, queueLink, vhostTag } from "../ui/parts.js";
import { list, pagedHere, table, vhostPicker, within } from "../ui/table.js";

const MAX_ROWS = 100;

/** @param {Record<string, string> | Binding} binding */
const pathOf = ({ vhost, source, destination_type, destination }) => [
  "bindings",
  vhost,
  "e",
  source,
  destination_type[0],
  destination,
];

/** Every queue is bound to the default exchange by its name, which says nothing. @param {Binding[]} bindings */
const declared = (bindings) => bindings.filter(({ source }) => source !== "");

/** @param {Partial<Binding>} [given] */
export function addBinding({ vhost, source, destination } = {}) {
  ask({
    title: t("New binding"),
    fields: [
      sideBySide(vhostField(vhost), input(t("From exchange"), "source", { required: true, value: source })),
      sideBySide(
        select(t("To"), "destination_type", [
          ["queue", t("Queue")],
          ["exchange", t("Exchange")],
        ]),
        input(t("Name"), "destination", { required: true, value: destination }),
      ),
      input(t("Routing key"), "routing_key"),
      pairsField(t("Arguments"), "arguments", ["x-match"]),
    ],
    action: t("Create"),
    done: t("Saved."),
    run: (values) => post(pathOf(values), { routing_key: values.routing_key, arguments: parsePairs(values.arguments) }),
  });
}

/** @returns {Column<Binding>[]} */
const columns = () => [
  { title: t("From exchange"), cell: ({ vhost, source }) => [exchangeLink(vhost, source), vhostTag(vhost)] },
  {
    title: t("Routing key"),
    cell: (binding) => [h("code", "", binding.routing_key), " ", pairList(binding.arguments)],
  },
  {
    title: t("To"),
    cell: ({ vhost, destination, destination_type }) =>
      destination_type === "queue"
        ? queueLink(vhost, destination)
        : [exchangeLink(vhost, destination), badge(t("Exchange"))],
  },
  {
    title: "",
    cell: (binding) =>
      deleteButton(`${binding.source} → ${binding.destination}`, t("Messages will no longer be routed this way."), [
        ...pathOf(binding),
        binding.properties_key,
      ]),
  },
];

/** The bindings of one queue or exchange. @param {Binding[]} all */
export function bindingTable(all) {
  const bindings = declared(all);
  return [
    table(columns(), bindings.slice(0, MAX_ROWS), t("No bindings yet.")),
    bindings.length > MAX_ROWS &&
      h(
        "footer",
        "pager",
        t("{first}–{last} of {total}", { first: 1, last: MAX_ROWS, total: bindings.length }),
        linkButton(t("Show more"), href(["bindings"], { vhost: bindings[0].vhost })),
      ),
  ];
}

export function bindingsView() {
  const path = within("bindings");
  const load = pagedHere(
    async () => declared(await get(path)),
    (binding) => `${binding.source}\n${binding.destination}\n${binding.routing_key}`,
  );
  return [
    heading(
      t("Bindings"),
      t("The rules by which exchanges route."),
      vhostPicker(),
      addButton(t("New binding"), () => addBinding()),
    ),
    list({ columns: columns(), load, nothing: t("No bindings yet."), once: true }),
  ];
}
