// Vhosts, and the form for a new one.

import { create, get, readForEditing } from "../lib/api.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { checkSession } from "../lib/session.js";
import { actButton, addButton, linkButton } from "../ui/buttons.js";
import { ask, askAfterLoading } from "../ui/dialog.js";
import { input } from "../ui/fields.js";
import { deleteButton, deleteTitle } from "../ui/impact.js";
import { likelyMistakes } from "../ui/pairs.js";
import { badge, heading, nameLink, paragraph, tag } from "../ui/parts.js";
import { list, pagedHere } from "../ui/table.js";

function addVhost() {
  ask({
    title: t("New vhost"),
    fields: [input(t("Name"), "name", { required: true }), input(t("Description"), "description")],
    action: t("Create"),
    done: t("Saved."),
    warn: ({ name }) => likelyMistakes([name]),
    run: ({ name, description }) => create(["vhosts", name], { description }).then(checkSession),
  });
}

/** @param {string} name @returns {Promise<import("../ui/dialog.js").Question>} */
async function firehoseSwitch(name) {
  /** @type {import("../lib/api.js").Editable<Vhost>} */
  const { value, save } = await readForEditing(["vhosts", name]);
  const { tracing } = value;
  return {
    title: t("Firehose of “{name}”", { name }),
    fields: paragraph(
      t(
        "While it is on, every publish and delivery is copied, with its body, to the exchange amq.rabbitmq.trace. That slows the vhost.",
      ),
    ),
    action: tracing ? t("Turn off") : t("Turn on"),
    done: t("Saved."),
    run: () => save({ tracing: !tracing }),
  };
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
    {
      title: t("Name"),
      cell: ({ name, tracing }) => [
        nameLink(name, href(["queues"], { vhost: name })),
        tracing && badge(t("Firehose on"), "warn"),
      ],
    },
    { title: t("Description"), minor: true, cell: ({ description }) => description },
    { title: t("Messages"), numeric: true, cell: ({ messages }) => count(messages) },
    {
      title: "",
      cell: (vhost) => [
        linkButton(t("Trace"), href(["trace"], { vhost: vhost.name }), "quiet"),
        actButton(t("Firehose"), () => askAfterLoading(() => firehoseSwitch(vhost.name)), "quiet"),
        removal(vhost),
      ],
    },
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
