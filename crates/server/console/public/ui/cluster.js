// How the cluster stands, in words.

import { ApiError, get } from "../lib/api.js";
import { bytes, duration } from "../lib/format.js";
import { quotedList, sentences, t } from "../lib/i18n.js";
import { hasTag } from "../lib/session.js";
import { notice } from "./parts.js";

/** The broker logs a greater one too. */
const NOTABLE_SKEW_MS = 500;

/** Each node with its own figures, if it runs. @returns {Promise<Cluster>} */
export async function loadCluster() {
  /** @type {[Cluster, BrokerNode[]]} */
  const [cluster, figures] = await Promise.all([get(["cluster"]), get(["nodes"])]);
  for (const node of cluster.nodes) node.figures = figures.find(({ name }) => name === node.name);
  return cluster;
}

/** @param {ClusterNode} node */
export const isSkewed = ({ running, clock_skew_ms }) => running && Math.abs(clock_skew_ms ?? 0) > NOTABLE_SKEW_MS;

/** Why a majority cannot rely on it. @param {ClusterNode} node */
function trouble({ name, state, lag_bytes, cannot_reach }) {
  if (state === "down") return t("The node “{name}” is down.", { name });
  if (state === "joining") return t("The node “{name}” has not joined yet.", { name });
  if (state === "behind") return t("The node “{name}” is {size} behind.", { name, size: bytes(lag_bytes) });
  if (state === "cut_off")
    return t("The node “{name}” cannot reach {others}.", { name, others: quotedList(cannot_reach) });
  return null;
}

/** The leader's own alarms have a banner. @param {ClusterNode} node */
function warnings(node) {
  const { name, role, figures } = node;
  const skew = duration(Math.abs(node.clock_skew_ms ?? 0));
  return [
    role !== "leader" && figures?.mem_alarm && t("The node “{name}” is short of memory.", { name }),
    role !== "leader" && figures?.disk_free_alarm && t("The node “{name}” is short of disk space.", { name }),
    isSkewed(node) && t("The clock of “{name}” differs by {skew}. Keep all clocks in time.", { name, skew }),
  ];
}

/** @param {Cluster} cluster */
function describeMargin({ state, spare_nodes }) {
  if (state === "no_leader") return t("A leader needs a majority of the nodes.");
  if (!spare_nodes) return t("Clients are served, but the loss of one more node may stop the cluster.");
  return t("{n} more node can be lost.|{n} more nodes can be lost.", { n: spare_nodes });
}

/** What is wrong with the cluster, or null. @param {Cluster} cluster @param {Child} [action] */
export function clusterNotice(cluster, action) {
  const isWhole = cluster.state === "ok";
  const text = sentences(
    ...cluster.nodes.map(trouble),
    !isWhole && describeMargin(cluster),
    ...cluster.nodes.flatMap(warnings),
  );
  return text ? notice(isWhole || cluster.spare_nodes ? "warn" : "bad", text, " ", action) : null;
}

/** @returns {Promise<string[]>} */
const missingNodes = () =>
  get(["health", "checks", "reached-target-cluster-size"]).then(
    () => [],
    (error) => {
      if (error instanceof ApiError && Array.isArray(error.body.missing)) return error.body.missing;
      throw error;
    },
  );

/** A user without the monitoring tag may learn only which nodes are missing. @returns {Promise<Cluster | string[]>} */
export const loadTroubles = () => (hasTag("monitoring") ? loadCluster() : missingNodes());

/** @param {Cluster | string[]} troubles @param {Child} action */
export function troublesNotice(troubles, action) {
  if (!Array.isArray(troubles)) return clusterNotice(troubles, action);
  const text = sentences(...troubles.map((name) => t("The node “{name}” is missing.", { name })));
  return text ? notice("bad", text) : null;
}
