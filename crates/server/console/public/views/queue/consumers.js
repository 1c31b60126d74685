// A queue's consumers, and what each holds.

import { get } from "../../lib/api.js";
import { count, duration } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { isStream } from "../../lib/queue.js";
import { href } from "../../lib/route.js";
import { badge, code, nameLink, note } from "../../ui/parts.js";
import { list, pagedHere } from "../../ui/table.js";

/** @param {Consumer} consumer @param {string} vhost */
function connection({ channel_details: { connection_name: search = "", client_name } }, vhost) {
  return [nameLink(client_name || search, href(["connections"], { vhost, search })), note(client_name && search)];
}

/** @param {Consumer} consumer */
const held = ({ messages_unacknowledged, held_ms }) => [
  count(messages_unacknowledged),
  note(held_ms !== null && t("for {time}", { time: duration(held_ms) })),
];

/** @param {string[]} path @returns {Column<Consumer>[]} */
const readerColumns = (path) => [
  {
    title: t("Offset"),
    numeric: true,
    cell: ({ offset }) =>
      offset == null ? count(offset) : nameLink(String(offset), href([...path, "messages"], { from_offset: offset })),
  },
  { title: t("Reader lag"), numeric: true, cell: ({ lag }) => count(lag) },
];

/** @returns {Column<Consumer>[]} */
const workerColumns = () => [
  {
    title: t("Acknowledges"),
    minor: true,
    cell: (consumer) => (consumer.ack_required ? t("Manually") : t("Automatically")),
  },
  {
    title: t("State"),
    minor: true,
    cell: (consumer) => (consumer.active ? badge(t("Active"), "good") : badge(t("Standing by"))),
  },
];

/** @param {import("./view.js").Tab} tab */
export function consumersTab({ path, queue }) {
  /** @type {Column<Consumer>[]} */
  const columns = [
    { title: t("Consumer tag"), cell: (consumer) => code(consumer.consumer_tag) },
    { title: t("Connection"), cell: (consumer) => connection(consumer, queue.vhost) },
    ...(isStream(queue) ? readerColumns(path) : workerColumns()),
    {
      title: t("Prefetch"),
      numeric: true,
      minor: true,
      cell: (consumer) => (consumer.prefetch_count ? count(consumer.prefetch_count) : t("Unlimited")),
    },
    { title: t("Holds"), numeric: true, minor: isStream(queue), cell: held },
  ];
  /** @returns {Promise<Consumer[]>} */
  const load = async () => (await get(path)).consumer_details ?? [];
  return list({
    columns,
    identify: ({ channel_details, consumer_tag }) => [channel_details.name, consumer_tag],
    load: pagedHere(load, ({ consumer_tag, channel_details: { name, client_name } }) =>
      [consumer_tag, name, client_name].join("\n"),
    ),
    nothing: t("Nobody is consuming from this queue."),
  });
}
