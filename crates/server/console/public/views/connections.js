// The clients that are connected.

import { remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plain } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { currentQuery } from "../lib/route.js";
import { ask } from "../ui/dialog.js";
import { badge, button, heading, moment, vhostTag } from "../ui/parts.js";
import { list, pagedByBroker, vhostPicker } from "../ui/table.js";

/** @param {Connection} connection */
function close({ name }) {
  ask({
    title: t("Close “{name}”?", { name }),
    fields: h("p", "", t("The messages that it holds go back to their queues. The client may connect again.")),
    action: t("Close connection"),
    danger: true,
    done: t("Closed."),
    run: () => remove(["connections", name]),
  });
}

/** @param {Connection} connection */
function client({ name, vhost, client_properties: properties }) {
  const label = properties?.connection_name ?? properties?.product;
  return [h("bdi", "name", label ? plain(label) : name), vhostTag(vhost), Boolean(label) && h("small", "", name)];
}

/** @param {Connection} connection */
function state({ state = "running" }) {
  if (state === "running") return badge(t("Running"), "good");
  return state.startsWith("block") ? badge(t("Blocked"), "bad") : badge(state);
}

export function connectionsView() {
  const { vhost } = currentQuery();
  /** @type {Column<Connection>[]} */
  const columns = [
    { title: t("Client"), sort: "name", cell: client },
    { title: t("User"), sort: "user", minor: true, cell: ({ user }) => h("bdi", "", user) },
    { title: t("State"), sort: "state", cell: (connection) => [state(connection), connection.ssl && badge("TLS")] },
    { title: t("Connected"), sort: "connected_at", minor: true, cell: ({ connected_at }) => moment(connected_at) },
    { title: t("Channels"), sort: "channels", numeric: true, minor: true, cell: ({ channels }) => count(channels) },
    { title: "", cell: (connection) => button(t("Close"), () => close(connection), "quiet danger") },
  ];
  return [
    heading(t("Connections"), t("The clients that are connected now."), vhostPicker()),
    list({
      columns,
      load: pagedByBroker(vhost ? ["vhosts", vhost, "connections"] : ["connections"]),
      nothing: t("No client is connected."),
    }),
  ];
}
