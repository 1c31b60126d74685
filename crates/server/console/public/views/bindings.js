// The list of bindings, and the form for a new one.

import { get, post } from "../lib/api.js";
import { plain } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { within } from "../lib/vhost.js";
import { addButton, linkButton } from "../ui/buttons.js";
import { ask } from "../ui/dialog.js";
import { input, select, sideBySide, vhostField } from "../ui/fields.js";
import { deleteButton, deleteTitle } from "../ui/impact.js";
import { likelyMistakes, pairsField, readPairs, TYPED } from "../ui/pairs.js";
import { badge, code, exchangeLink, heading, listFooter, pairList, queueLink, tag, vhostTag } from "../ui/parts.js";
import { list, pagedHere, table, vhostPicker } from "../ui/table.js";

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

/** @param {Binding} binding */
const identify = (binding) => [...pathOf(binding), binding.properties_key];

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
      pairsField({ label: t("Arguments"), name: "arguments", subject: "binding", usual: ["x-match"] }),
    ],
    action: t("Create"),
    done: t("Saved."),
    warn: (values) =>
      likelyMistakes([values.source, values.destination, values.routing_key], {
        subject: "binding",
        pairs: values.arguments,
      }),
    async run(values) {
      await post(pathOf(values), { routing_key: values.routing_key, arguments: readPairs(values.arguments) }, TYPED);
    },
  });
}

/** @param {Binding} binding */
const removal = (binding) =>
  deleteButton({
    title: deleteTitle(`${binding.source} → ${binding.destination}`),
    path: identify(binding),
    about: [
      [t("Vhost"), tag(binding.vhost)],
      [t("Routing key"), code(plain(binding.routing_key))],
      [t("Arguments"), Object.keys(binding.arguments).length ? pairList(binding.arguments) : null],
    ],
    remark: t("Messages will no longer be routed this way."),
  });

/** @returns {import("../ui/table.js").Layout<Binding>} */
const layout = () => ({
  identify,
  nothing: t("No bindings yet."),
  columns: [
    { title: t("From exchange"), cell: ({ vhost, source }) => [exchangeLink(vhost, source), vhostTag(vhost)] },
    { title: t("Routing key"), cell: (binding) => [code(binding.routing_key), " ", pairList(binding.arguments)] },
    {
      title: t("To"),
      cell: ({ vhost, destination, destination_type }) =>
        destination_type === "queue"
          ? queueLink(vhost, destination)
          : [exchangeLink(vhost, destination), badge(t("Exchange"))],
    },
    { title: "", cell: removal },
  ],
});

/** The bindings of the queue or exchange `name`. @param {Binding[]} all @param {string} name */
export function bindingTable(all, name) {
  // An exchange that is bound to itself has that binding at both ends.
  const bindings = [...new Map(declared(all).map((binding) => [JSON.stringify(identify(binding)), binding])).values()];
  return [
    table(bindings.slice(0, MAX_ROWS), layout()),
    bindings.length > MAX_ROWS &&
      listFooter(
        t("{first}–{last} of {total}", { first: 1, last: MAX_ROWS, total: bindings.length }),
        linkButton(t("Show more"), href(["bindings"], { vhost: bindings[0].vhost, search: name })),
      ),
  ];
}

export function bindingsView() {
  const load = pagedHere(
    async () => declared(await get(within("bindings"))),
    (binding) => `${binding.source}\n${binding.destination}\n${binding.routing_key}`,
  );
  return [
    heading(
      t("Bindings"),
      t("The rules by which exchanges route."),
      vhostPicker(),
      addButton(t("New binding"), () => addBinding()),
    ),
    list({ ...layout(), load, everyMs: null }),
  ];
}
