// The nodes of the cluster, and its last elections.

import { bytes, count, duration, relative } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { clusterNotice, isSkewed, loadCluster } from "../ui/cluster.js";
import { live } from "../ui/live.js";
import { badge, card, chips, heading, moment, nameText, note, notice, stats } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** An operator watches this page while a node restarts. */
const REFRESH_MS = 2000;

/** @param {ClusterNode} node */
function role({ role, standby }) {
  if (role === "leader") return badge(t("Leader"), "info");
  if (role === "follower") return t("Follower");
  return standby ? t("Standby") : t("Learner");
}

/** @param {ClusterNode} node */
function state({ state, figures }) {
  const badges = {
    ok: badge(t("Running"), "good"),
    down: badge(t("Down"), "bad"),
    joining: badge(t("Joining"), "warn"),
    behind: badge(t("Behind"), "warn"),
    cut_off: badge(t("Cut off"), "warn"),
  };
  return chips(badges[state], (figures?.mem_alarm || figures?.disk_free_alarm) && badge(t("Alarm"), "bad"));
}

/** @param {ClusterNode} node */
function skew(node) {
  const ms = node.running ? node.clock_skew_ms : null;
  const text = ms ? `${ms < 0 ? "−" : "+"}${duration(Math.abs(ms))}` : duration(ms);
  return isSkewed(node) ? badge(text, "warn") : text;
}

/** @param {Cluster} cluster */
function nodes({ nodes }) {
  /** @type {Column<ClusterNode>[]} */
  const columns = [
    { title: t("Node"), cell: ({ name, address }) => [nameText(name), note(address)] },
    { title: t("Role"), cell: role },
    { title: t("State"), cell: state },
    { title: t("Lag"), numeric: true, cell: ({ lag_bytes }) => bytes(lag_bytes) },
    { title: t("Clock skew"), numeric: true, minor: true, cell: skew },
    { title: t("Memory"), numeric: true, minor: true, cell: ({ figures }) => bytes(figures?.mem_used) },
    { title: t("Free disk"), numeric: true, minor: true, cell: ({ figures }) => bytes(figures?.disk_free) },
    { title: t("Up for"), numeric: true, minor: true, cell: ({ figures }) => duration(figures?.uptime) },
  ];
  return card(t("Nodes"), table(nodes, { columns, identify: ({ name }) => name, nothing: "" }));
}

/** @param {Cluster} cluster */
function elections({ elections }) {
  /** @type {Column<Election>[]} */
  const columns = [
    { title: t("Time"), cell: ({ at }) => moment(at) },
    { title: t("Leader"), cell: ({ leader }) => nameText(leader) },
    { title: t("Term"), numeric: true, cell: ({ term }) => count(term) },
  ];
  const identify = (/** @type {Election} */ { term, leader }) => [term, leader];
  return card(t("Last elections"), table(elections, { columns, identify, nothing: t("No election is known.") }));
}

/** @param {Cluster} cluster */
function figures({ leader, node, nodes, spare_nodes, elections: [last] }) {
  const running = nodes.filter(({ running }) => running).length;
  return stats([
    [
      t("Leader"),
      leader ? nameText(leader) : t("None"),
      last?.leader === leader && t("elected {when}", { when: relative(last.at) }),
    ],
    [t("Running"), `${running} / ${nodes.length}`, t("as “{name}” sees it", { name: node })],
    [t("Spare nodes"), count(spare_nodes), t("can be lost without an outage")],
  ]);
}

/** @param {Cluster} cluster */
function page(cluster) {
  if (cluster.nodes.every(({ address }) => address === null)) {
    return [notice("info", t("This is a single node. A cluster of three outlasts the loss of one.")), nodes(cluster)];
  }
  return [
    clusterNotice(cluster) ?? notice("good", t("Every node is running and up to date.")),
    figures(cluster),
    nodes(cluster),
    elections(cluster),
  ];
}

export const clusterView = () => [
  heading(t("Cluster"), t("The leader does the work, and each follower keeps a copy.")),
  live(loadCluster, page, { everyMs: REFRESH_MS }),
];
