// The console's sections: their place in the menu, and the view for each address.

import { t } from "./lib/i18n.js";
import { hasTag } from "./lib/session.js";
import { bindingsView } from "./views/bindings.js";
import { clusterView } from "./views/cluster.js";
import { connectionsView } from "./views/connections.js";
import { exchangesView, exchangeView } from "./views/exchanges.js";
import { jobsView } from "./views/jobs.js";
import { mapView } from "./views/map/view.js";
import { overviewView } from "./views/overview.js";
import { policiesView } from "./views/policies.js";
import { publishView } from "./views/publish.js";
import { queueView } from "./views/queue/view.js";
import { queuesView } from "./views/queues.js";
import { scheduledExchangeView, scheduledView } from "./views/scheduled/view.js";
import { searchView } from "./views/search.js";
import { traceView } from "./views/trace/view.js";
import { usersView } from "./views/users.js";
import { vhostsView } from "./views/vhosts.js";

/** @typedef {{name: import("./ui/icons.js").IconName, label: string, view: (path: string[]) => Child}} Entry */

/**
 * A section that shows a list at its root and one object below it.
 * @param {() => Child} all @param {(object: Named, tab?: string) => Child} one @returns {Entry["view"]}
 */
const listOrOne =
  (all, one) =>
  ([vhost, name, tab]) =>
    name ? one({ vhost, name }, tab) : all();

/** The sections that the user may see. @returns {{title: string, entries: Entry[]}[]} */
export function sections() {
  /** @type {Entry[]} */
  const manage = [];
  if (hasTag("policymaker")) manage.push({ name: "policies", label: t("Policies"), view: policiesView });
  if (hasTag("administrator")) {
    manage.push(
      { name: "users", label: t("Users"), view: usersView },
      { name: "vhosts", label: t("Vhosts"), view: vhostsView },
    );
  }
  /** @type {Entry[]} */
  const cluster = hasTag("monitoring") ? [{ name: "cluster", label: t("Cluster"), view: clusterView }] : [];
  return [
    {
      title: t("Watch"),
      entries: [
        { name: "overview", label: t("Overview"), view: overviewView },
        { name: "queues", label: t("Queues"), view: listOrOne(queuesView, queueView) },
        { name: "search", label: t("Find messages"), view: searchView },
        { name: "trace", label: t("Trace"), view: traceView },
        { name: "scheduled", label: t("Scheduled"), view: listOrOne(scheduledView, scheduledExchangeView) },
        { name: "jobs", label: t("Jobs"), view: jobsView },
        { name: "connections", label: t("Connections"), view: connectionsView },
        ...cluster,
      ],
    },
    {
      title: t("Route"),
      entries: [
        { name: "map", label: t("Map"), view: mapView },
        { name: "exchanges", label: t("Exchanges"), view: listOrOne(exchangesView, exchangeView) },
        { name: "bindings", label: t("Bindings"), view: bindingsView },
        { name: "publish", label: t("Publish"), view: publishView },
      ],
    },
    { title: t("Manage"), entries: manage },
  ];
}
