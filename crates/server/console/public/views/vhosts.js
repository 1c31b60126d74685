// Vhosts, and the form for a new one.

import { create, get } from "../lib/api.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { checkSession } from "../lib/session.js";
import { addButton } from "../ui/buttons.js";
import { ask } from "../ui/dialog.js";
import { input } from "../ui/fields.js";
import { deleteButton, deleteTitle } from "../ui/impact.js";
import { slips } from "../ui/pairs.js";
import { heading, nameLink, tag } from "../ui/parts.js";
import { list, pagedHere } from "../ui/table.js";

function addVhost() {
  ask({
    title: t("New vhost"),
    fields: [input(t("Name"), "name", { required: true }), input(t("Description"), "description")],
    action: t("Create"),
    done: t("Saved."),
    warn: ({ name }) => slips([name]),
    run: ({ name, description }) => create(["vhosts", name], { description }).then(checkSession),
  });
}

/** @param {Vhost} vhost */
const removal = ({ name }) =>
  deleteButton({
    title: deleteTitle(name),
    path: ["vhosts", name],
    about: [[t("Vhost"), tag(name)]],
    after: checkSession,
  });

export function vhostsView() {
  /** @type {Column<Vhost>[]} */
  const columns = [
    { title: t("Name"), cell: ({ name }) => nameLink(name, href(["queues"], { vhost: name })) },
    { title: t("Description"), minor: true, cell: ({ description }) => description },
    { title: t("Messages"), numeric: true, cell: ({ messages }) => count(messages) },
    { title: "", cell: removal },
  ];
  const nameOf = (/** @type {Vhost} */ { name }) => name;
  return [
    heading(
      t("Vhosts"),
      t("Separate spaces for queues, exchanges and permissions."),
      addButton(t("New vhost"), addVhost),
    ),
    list({ columns, identify: nameOf, load: pagedHere(() => get(["vhosts"]), nameOf), nothing: t("No vhosts yet.") }),
  ];
}
