// The clients that are connected.

import { count, plain } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { chosenVhost } from "../lib/vhost.js";
import { button } from "../ui/buttons.js";
import { askToDelete } from "../ui/impact.js";
import { badge, chips, code, heading, moment, nameText, note, tag, vhostTag } from "../ui/parts.js";
import { list, pagedByBroker, vhostPicker } from "../ui/table.js";

/** What the client calls itself. @param {Connection} connection */
function clientName({ client_properties: properties }) {
  const label = properties?.connection_name ?? properties?.product;
  return label ? plain(label) : null;
}

/** @param {Connection} connection */
function close(connection) {
  const { name, user, vhost } = connection;
  askToDelete({
    title: t("Close “{name}”?", { name: clientName(connection) ?? name }),
    path: ["connections", name],
    about: [
      [t("Connection"), code(name)],
      [t("User"), nameText(user)],
      [t("Vhost"), tag(vhost)],
    ],
    remark: t("The client may connect again."),
    action: t("Close connection"),
    done: t("Closed."),
  });
}

/** @param {Connection} connection */
function client(connection) {
  const label = clientName(connection);
  return [nameText(label ?? connection.name), vhostTag(connection.vhost), note(label && connection.name)];
}

/** @param {Connection} connection */
function state({ state = "running" }) {
  if (state === "running") return badge(t("Running"), "good");
  return state.startsWith("block") ? badge(t("Blocked"), "bad") : badge(state);
}

export function connectionsView() {
  const vhost = chosenVhost();
  /** @type {Column<Connection>[]} */
  const columns = [
    { title: t("Client"), sort: "name", cell: client },
    { title: t("User"), sort: "user", minor: true, cell: ({ user }) => html`<bdi>${user}</bdi>` },
    {
      title: t("State"),
      sort: "state",
      cell: (connection) => chips(state(connection), connection.ssl && badge("TLS")),
    },
    { title: t("Connected"), sort: "connected_at", minor: true, cell: ({ connected_at }) => moment(connected_at) },
    { title: t("Channels"), sort: "channels", numeric: true, minor: true, cell: ({ channels }) => count(channels) },
    { title: "", cell: (connection) => button(t("Close"), () => close(connection), "quiet danger") },
  ];
  return [
    heading(t("Connections"), t("The clients that are connected now."), vhostPicker()),
    list({
      columns,
      identify: ({ name, connected_at }) => [name, connected_at],
      load: pagedByBroker(vhost ? ["vhosts", vhost, "connections"] : ["connections"], {}, "search"),
      searchLabel: t("Search by client, user or address"),
      nothing: t("No client is connected."),
    }),
  ];
}
