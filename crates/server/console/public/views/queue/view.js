// A queue's page: its name, what can be done to it, and its tabs.

import { get } from "../../lib/api.js";
import { component, keyed, useState } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { useLive } from "../../lib/live.js";
import { isFair, isStream } from "../../lib/queue.js";
import { go, href } from "../../lib/route.js";
import { actButton, button } from "../../ui/buttons.js";
import { askAfterLoading } from "../../ui/dialog.js";
import { holdBadges } from "../../ui/holds.js";
import { askToDelete, deleteTitle } from "../../ui/impact.js";
import { status } from "../../ui/live.js";
import { badge, choices, heading, tag, trail } from "../../ui/parts.js";
import { consumersTab } from "./consumers.js";
import { deathsTab } from "./deaths.js";
import { healthTab } from "./health.js";
import { keysTab } from "./keys.js";
import { messagesTab } from "./messages.js";
import { endWaitButton, pauseButtons, retryAfterNotice } from "./pause.js";
import { rateEditor } from "./rate.js";
import { settingsTab } from "./settings.js";

/**
 * What a tab is given. The positions of the `ticked` messages are kept here, so that they outlast the tab and its pages.
 * @typedef {{path: string[], queue: Queue, ticked: Set<number>, setTicked: (positions: Set<number>) => void}} Tab
 */

/** @type {[name: string, label: import("../../lib/i18n.js").Phrase, view: (tab: Tab) => Child][]} */
const TABS = [
  ["health", "Health", healthTab],
  ["keys", "Keys", keysTab],
  ["messages", "Messages", messagesTab],
  ["deaths", "Dead letters", deathsTab],
  ["consumers", "Consumers", consumersTab],
  ["settings", "Settings", settingsTab],
];

/** @param {Queue} queue @param {string[]} path */
function actions(queue, path) {
  const { vhost, name } = queue;
  /** @type {[string, Child][]} */
  const about = [[t("Vhost"), tag(vhost)]];
  const purge = () =>
    askToDelete({
      title: t("Purge “{name}”?", { name }),
      path: [...path, "contents"],
      about,
      remark: t("Messages that consumers hold stay."),
      action: t("Purge"),
      done: t("Purged."),
    });
  const remove = () =>
    askToDelete({
      title: deleteTitle(name),
      path,
      about,
      remark: t("Scheduled messages and dead letters that are meant for it will have nowhere to go."),
      after: () => go(href(["queues"])),
    });
  return [
    endWaitButton(queue, path),
    pauseButtons(queue, path),
    !isStream(queue) && [
      actButton(t("Rate limit"), () => askAfterLoading(() => rateEditor(path))),
      button(t("Purge"), purge, "danger"),
    ],
    button(t("Delete"), remove, "danger"),
  ];
}

/** @param {Queue} queue */
const badges = (queue) => [
  badge(queue.type),
  queue.durable && badge(t("Durable")),
  queue.auto_delete && badge(t("Auto-delete")),
  queue.exclusive && badge(t("Exclusive")),
  isFair(queue) && badge(t("Fair")),
  holdBadges(queue),
];

const queuePage = component((/** @type {Named & {tab: typeof TABS[0]}} */ { vhost, name, tab: [current, , view] }) => {
  const path = ["queues", vhost, name];
  const state = useLive(() => /** @type {Promise<Queue>} */ (get(path)));
  const [ticked, setTicked] = useState(/** @type {Set<number>} */ (new Set()));
  const queue = state.data;
  // A queue that is made anew gives its positions to other messages.
  if (!queue && ticked.size) setTicked(new Set());
  const tabs = TABS.filter(([tab]) => tab !== "keys" || tab === current || (queue && isFair(queue)));
  return [
    heading(name, [trail(t("Queues"), "queues", vhost), queue && badges(queue)], queue && actions(queue, path)),
    choices(
      "tabs",
      t("Queue"),
      tabs.map(([tab, label]) => [t(label), href([...path, tab]), tab === current]),
    ),
    status(state),
    queue && current !== "health" && retryAfterNotice(queue),
    // The tab waits for the queue, so that a queue that is not there gives one error and not one for each part.
    queue && keyed(current, view({ path, queue, ticked, setTicked })),
  ];
});

/** @param {Named} queue */
export function queueView(queue, current = "health") {
  const tab = TABS.find(([name]) => name === current);
  return tab && queuePage({ ...queue, tab });
}
