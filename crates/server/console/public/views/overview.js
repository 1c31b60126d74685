// The first page: the queues that need attention, then the broker's totals and history.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, rate } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { live } from "../lib/live.js";
import { currentQuery, hrefWith } from "../lib/route.js";
import { hasTag } from "../lib/session.js";
import { drainTime, verdict } from "../ui/diagnosis.js";
import { historyCharts } from "../ui/history.js";
import { badge, card, heading, linkButton, notice, queueLink, stats, vhostTag } from "../ui/parts.js";

const FEW = 6;
const MANY = 200;

/** @param {Diagnosis & Named} queue */
function troubled(queue) {
  const { label, tone, sentence, advice } = verdict(queue);
  return h(
    "li",
    "",
    h("div", "cause", badge(label, tone)),
    h("div", "", queueLink(queue.vhost, queue.name), vhostTag(queue.vhost), h("p", "", sentence, " ", advice)),
    h("div", "numeric", h("strong", "", count(queue.evidence.messages_ready)), h("p", "", drainTime(queue))),
  );
}

async function attention() {
  const expanded = currentQuery().attention === "more";
  /** @type {{items: (Diagnosis & Named)[], total: number}} */
  const { items, total } = await get(["attention"], { limit: expanded ? MANY : FEW });
  if (!total) return notice("good", t("No queue needs attention."));
  return card(
    t("{n} queue needs attention|{n} queues need attention", { n: total }),
    h("ul", "attention", items.map(troubled)),
    total > FEW &&
      linkButton(
        expanded ? t("Show fewer") : t("Show more"),
        hrefWith({ attention: expanded ? null : "more" }),
        "quiet",
      ),
  );
}

/** @param {BrokerNode} node @returns {Parameters<typeof stats>[0]} */
const resources = (node) => [
  [t("Memory"), bytes(node.mem_used), t("alarm at {size}", { size: bytes(node.mem_limit) })],
  [t("Free disk"), bytes(node.disk_free), t("alarm at {size}", { size: bytes(node.disk_free_limit) })],
];

async function totals() {
  /** @type {[Overview, BrokerNode[]]} */
  const [overview, nodes] = await Promise.all([get(["overview"]), hasTag("monitoring") ? get(["nodes"]) : []]);
  const { queue_totals: messages, message_stats: rates, object_totals: objects } = overview;
  return stats([
    [t("Ready"), count(messages?.messages_ready ?? 0), t("in {n} queue|in {n} queues", { n: objects.queues })],
    [
      t("Unacked"),
      count(messages?.messages_unacknowledged ?? 0),
      t("{n} consumer|{n} consumers", { n: objects.consumers }),
    ],
    [
      t("Published"),
      rate(rates?.publish_details?.rate ?? 0),
      t("{rate} acked", { rate: rate(rates?.ack_details?.rate ?? 0) }),
    ],
    [t("Scheduled"), count(overview.messages_scheduled ?? 0), t("not yet due")],
    ...nodes.flatMap(resources),
  ]);
}

export const overviewView = () => [
  heading(t("Overview"), t("What is backing up, and why.")),
  live(attention),
  live(totals),
  historyCharts(["history"], { age: false }),
];
