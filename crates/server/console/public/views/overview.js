// The first page: a missing node, the queues that need attention, then the broker's totals and history.

import { get } from "../lib/api.js";
import { bytes, count, rate } from "../lib/format.js";
import { component, html, keyed } from "../lib/html.js";
import { sentences, t } from "../lib/i18n.js";
import { useLive } from "../lib/live.js";
import { currentQuery, href, hrefWith } from "../lib/route.js";
import { hasTag } from "../lib/session.js";
import { linkButton } from "../ui/buttons.js";
import { loadTroubles, troublesNotice } from "../ui/cluster.js";
import { backlog, drainTime, verdict } from "../ui/diagnosis.js";
import { historyCharts } from "../ui/history.js";
import { live } from "../ui/live.js";
import { badge, card, heading, notice, queueLink, stats, vhostTag } from "../ui/parts.js";
import { byName } from "../ui/table.js";

const FEW = 6;
const MANY = 200;

const clusterTroubles = component(() => {
  // A failure here also hits the rest of the page, which reports it.
  const { data } = useLive(loadTroubles);
  return data && troublesNotice(data, html`<a href=${href(["cluster"])}>${t("See the cluster")}</a>`);
});

/** @param {Diagnosis & Named} queue */
function troubled(queue) {
  const { label, tone, sentence, advice } = verdict(queue);
  return html`
    <li>
      <div class="cause">${badge(label, tone)}</div>
      <div>${queueLink(queue.vhost, queue.name)}${vhostTag(queue.vhost)}<p>${sentences(sentence, advice)}</p></div>
      <div class="numeric">
        <strong>${count(backlog(queue))}</strong>
        <p>${drainTime(queue)}</p>
      </div>
    </li>`;
}

/** @param {{items: (Diagnosis & Named)[], total: number}} answer @param {boolean} expanded */
function attention({ items, total }, expanded) {
  if (!total) return notice("good", t("No queue needs attention."));
  return card(
    t("{n} queue needs attention|{n} queues need attention", { n: total }),
    html`<ul class="attention">${items.map((queue) => keyed(byName(queue), troubled(queue)))}</ul>`,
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

/** @param {[Overview, BrokerNode[]]} answers */
function totals([overview, nodes]) {
  const { queue_totals: messages, message_stats: rates, object_totals: objects } = overview;
  const ready = (messages?.messages_ready ?? 0) - (overview.messages_in_streams ?? 0);
  return stats([
    [t("Ready"), count(ready), t("in {n} queue|in {n} queues", { n: objects.queues })],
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
    ...nodes.filter(({ name }) => name === overview.node).flatMap(resources),
  ]);
}

export function overviewView() {
  const expanded = currentQuery().attention === "more";
  return [
    heading(t("Overview"), t("What is backing up, and why.")),
    clusterTroubles({}),
    live(
      () => get(["attention"], { limit: expanded ? MANY : FEW }),
      (answer) => attention(answer, expanded),
      { inputs: expanded },
    ),
    live(() => Promise.all([get(["overview"]), hasTag("monitoring") ? get(["nodes"]) : []]), totals),
    historyCharts({ path: ["history"], of: "broker" }),
  ];
}
