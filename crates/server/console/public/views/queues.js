// The list of queues, and the form for a new one.

import { create } from "../lib/api.js";
import { count, duration, rate } from "../lib/format.js";
import { component, useState } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { isStream } from "../lib/queue.js";
import { go, href } from "../lib/route.js";
import { within } from "../lib/vhost.js";
import { addButton } from "../ui/buttons.js";
import { ask } from "../ui/dialog.js";
import { checkbox, input, select, sideBySide, vhostField } from "../ui/fields.js";
import { holdBadges, keyName } from "../ui/holds.js";
import { likelyMistakes, pairsField, readPairs, TYPED } from "../ui/pairs.js";
import { badge, heading, note, queueLink, vhostTag } from "../ui/parts.js";
import { byName, list, pagedByBroker, vhostPicker } from "../ui/table.js";

/** The policy keys that people set most. As arguments they begin with `x-`. */
export const USUAL_SETTINGS = [
  "dead-letter-exchange",
  "message-ttl",
  "max-length",
  "delivery-limit",
  "delayed-retry-min",
  "rate-limit",
  "ordering-key",
  "fairness-key",
  "key-rate-limit",
  "key-max-in-flight",
];

export const USUAL_STREAM_SETTINGS = ["max-age", "max-length-bytes"];

const FIELDS = [
  "vhost,name,type,paused,retry_after,largest_key,consumers,oldest_message_age_ms,message_stats",
  "messages_ready,messages_unacknowledged,messages_retrying,messages_kept",
].join();

const queueFields = component(() => {
  const [type, setType] = useState("classic");
  const usual = (type === "stream" ? USUAL_STREAM_SETTINGS : USUAL_SETTINGS).map((key) => `x-${key}`);
  return [
    input(t("Name"), "name", { required: true }),
    sideBySide(vhostField(), select(t("Type"), "type", ["classic", "quorum", "stream"], type, setType)),
    sideBySide(checkbox(t("Durable"), "durable", true), checkbox(t("Auto-delete"), "auto_delete")),
    pairsField({ label: t("Arguments"), name: "arguments", subject: "queue", usual }),
  ];
});

function addQueue() {
  ask({
    title: t("New queue"),
    fields: queueFields({}),
    action: t("Create"),
    warn: (values) => likelyMistakes([values.name], { subject: "queue", pairs: values.arguments }),
    async run(values) {
      const path = ["queues", values.vhost, values.name];
      const queue = {
        durable: "durable" in values,
        auto_delete: "auto_delete" in values,
        arguments: { "x-queue-type": { text: values.type }, ...readPairs(values.arguments) },
      };
      await create(path, queue, TYPED);
      go(href(path));
    },
  });
}

/** The ready messages, and under them those that wait for something other than a consumer. @param {Queue} queue */
const waiting = ({ messages_ready, messages_retrying = 0, messages_kept = 0 }) => [
  count(messages_ready),
  note(messages_retrying > 0 && t("+{n} retrying", { n: messages_retrying })),
  note(messages_kept > 0 && t("+{n} kept", { n: messages_kept })),
];

/** @param {Queue} queue */
const stored = ({ messages_ready: n = 0 }) => [count(null), note(t("{n} stored", { n }))];

/** @param {Queue} queue */
const largestKey = ({ largest_key: largest }) =>
  largest && note([t("Largest key:"), " ", keyName(largest.key), ` · ${count(largest.messages_ready)}`]);

export function queuesView() {
  /** @type {Column<Queue>[]} */
  const columns = [
    {
      title: t("Name"),
      sort: "name",
      cell: (queue) => [
        queueLink(queue.vhost, queue.name),
        vhostTag(queue.vhost),
        isStream(queue) && badge(queue.type),
        holdBadges(queue),
        largestKey(queue),
      ],
    },
    {
      title: t("Ready"),
      sort: "messages_ready",
      numeric: true,
      cell: (queue) => (isStream(queue) ? stored(queue) : waiting(queue)),
    },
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
    list({
      columns,
      identify: byName,
      load: pagedByBroker(within("queues"), { columns: FIELDS }),
      nothing: t("No queues yet."),
    }),
  ];
}
