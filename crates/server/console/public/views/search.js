// Finds messages in all the queues of a vhost.

import { component, html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { session } from "../lib/session.js";
import { chosenVhost } from "../lib/vhost.js";
import { card, empty, heading, nameLink } from "../ui/parts.js";
import { vhostPicker } from "../ui/table.js";
import { currentFilters, filterForm } from "./messages/filters.js";
import { scanResults, useScan } from "./messages/scan.js";

const search = component((/** @type {{vhost: string}} */ { vhost }) => {
  const filters = currentFilters();
  const isAsked = Object.keys(filters).length > 0;
  const state = useScan(isAsked ? ["messages", vhost] : null);
  /** @param {QueuedMessage} message */
  const itsQueue = ({ queue = "" }) =>
    html`<span class="home">${nameLink(queue, href(["queues", vhost, queue, "messages"], filters))}</span>`;
  return [
    filterForm(state.reload),
    card(
      null,
      isAsked
        ? scanResults(state, vhost, itsQueue)
        : empty(t("Give a filter to search every queue that you may read.")),
    ),
  ];
});

export function searchView() {
  const vhost = chosenVhost() ?? session.vhosts[0];
  return [
    heading(t("Find messages"), t("In all the queues of a vhost."), vhostPicker(vhost)),
    vhost ? search({ vhost }) : card(null, empty(t("No vhosts yet."))),
  ];
}
