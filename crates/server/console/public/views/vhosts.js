// Vhosts, and the form for a new one.

import { get, put } from "../lib/api.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { loadSession } from "../lib/session.js";
import { ask, deleteButton } from "../ui/dialog.js";
import { input } from "../ui/form.js";
import { addButton, heading, nameLink } from "../ui/parts.js";
import { list, pagedHere } from "../ui/table.js";

function addVhost() {
  ask({
    title: t("New vhost"),
    fields: [input(t("Name"), "name", { required: true }), input(t("Description"), "description")],
    action: t("Create"),
    done: t("Saved."),
    run: ({ name, description }) => put(["vhosts", name], { description }).then(loadSession),
  });
}

export function vhostsView() {
  /** @type {Column<Vhost>[]} */
  const columns = [
    { title: t("Name"), cell: ({ name }) => nameLink(name, href(["queues"], { vhost: name })) },
    { title: t("Description"), minor: true, cell: ({ description }) => description },
    { title: t("Messages"), numeric: true, cell: ({ messages }) => count(messages) },
    {
      title: "",
      cell: ({ name }) =>
        deleteButton(
          name,
          t("All its queues, messages, exchanges and policies are deleted for good."),
          ["vhosts", name],
          loadSession,
        ),
    },
  ];
  return [
    heading(
      t("Vhosts"),
      t("Separate spaces for queues, exchanges and permissions."),
      addButton(t("New vhost"), addVhost),
    ),
    list({
      columns,
      load: pagedHere(
        () => get(["vhosts"]),
        (/** @type {Vhost} */ { name }) => name,
      ),
      nothing: t("No vhosts yet."),
    }),
  ];
}
