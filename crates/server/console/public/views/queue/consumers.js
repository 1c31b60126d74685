// A queue's consumers.

import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { href } from "../../lib/route.js";
import { badge, nameLink } from "../../ui/parts.js";
import { list, pagedHere } from "../../ui/table.js";

/** @param {string[]} path */
export function consumersTab(path) {
  /** @type {Column<Consumer>[]} */
  const columns = [
    { title: t("Consumer tag"), cell: (consumer) => h("code", "", consumer.consumer_tag) },
    {
      title: t("Connection"),
      cell: ({ channel_details: { connection_name: search = "" } }) =>
        nameLink(search, href(["connections"], { search })),
    },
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
    {
      title: t("Prefetch"),
      numeric: true,
      cell: (consumer) => (consumer.prefetch_count ? count(consumer.prefetch_count) : t("Unlimited")),
    },
  ];
  /** @returns {Promise<Consumer[]>} */
  const load = async () => (await get(path)).consumer_details ?? [];
  return list({
    columns,
    load: pagedHere(load, (consumer) => consumer.consumer_tag),
    nothing: t("Nobody is consuming from this queue."),
  });
}
