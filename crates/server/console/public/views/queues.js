// The list of queues, and the form for a new one.

import { put } from "../lib/api.js";
import { count, duration, rate } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { parsePairs } from "../lib/pairs.js";
import { go, href } from "../lib/route.js";
import { ask } from "../ui/dialog.js";
import { checkbox, input, pairsField, select, sideBySide, vhostField } from "../ui/form.js";
import { addButton, badge, heading, queueLink, vhostTag } from "../ui/parts.js";
import { list, pagedByBroker, vhostPicker, within } from "../ui/table.js";

/** The policy keys that people set most. As arguments they begin with `x-`. */
export const USUAL_SETTINGS = [
  "dead-letter-exchange",
  "message-ttl",
  "max-length",
  "delivery-limit",
  "delayed-retry-min",
  "rate-limit",
  "ordering-key",
];

const FIELDS = "vhost,name,paused,consumers,messages_ready,messages_unacknowledged,oldest_message_age_ms,message_stats";

function addQueue() {
  ask({
    title: t("New queue"),
    fields: [
      input(t("Name"), "name", { required: true }),
      sideBySide(vhostField(), select(t("Type"), "type", ["classic", "quorum"])),
      sideBySide(checkbox(t("Durable"), "durable", true), checkbox(t("Auto-delete"), "auto_delete")),
      pairsField(
        t("Arguments"),
        "arguments",
        USUAL_SETTINGS.map((key) => `x-${key}`),
      ),
    ],
    action: t("Create"),
    async run(values) {
      await put(["queues", values.vhost, values.name], {
        durable: "durable" in values,
        auto_delete: "auto_delete" in values,
        arguments: { "x-queue-type": values.type, ...parsePairs(values.arguments) },
      });
      go(href(["queues", values.vhost, values.name]));
    },
  });
}

export function queuesView() {
  /** @type {Column<Queue>[]} */
  const columns = [
    {
      title: t("Name"),
      sort: "name",
      cell: (queue) => [
        queueLink(queue.vhost, queue.name),
        vhostTag(queue.vhost),
        queue.paused && badge(t("Paused"), "info"),
      ],
    },
    { title: t("Ready"), sort: "messages_ready", numeric: true, cell: (queue) => count(queue.messages_ready) },
    {
      title: t("Unacked"),
      sort: "messages_unacknowledged",
      numeric: true,
      minor: true,
      cell: (queue) => count(queue.messages_unacknowledged),
    },
    {
      title: t("Oldest message"),
      sort: "oldest_message_age_ms",
      numeric: true,
      minor: true,
      cell: (queue) => duration(queue.oldest_message_age_ms),
    },
    { title: t("Consumers"), sort: "consumers", numeric: true, cell: (queue) => count(queue.consumers) },
    {
      title: t("Published"),
      sort: "message_stats.publish_details.rate",
      numeric: true,
      minor: true,
      cell: (queue) => rate(queue.message_stats?.publish_details?.rate),
    },
    {
      title: t("Acked"),
      sort: "message_stats.ack_details.rate",
      numeric: true,
      minor: true,
      cell: (queue) => rate(queue.message_stats?.ack_details?.rate),
    },
  ];
  return [
    heading(t("Queues"), t("Where messages wait for consumers."), vhostPicker(), addButton(t("New queue"), addQueue)),
    list({ columns, load: pagedByBroker(within("queues"), FIELDS), nothing: t("No queues yet.") }),
  ];
}
