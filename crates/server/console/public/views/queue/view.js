// A queue's page: its name, what can be done to it, and its tabs.

import { get, put, remove } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { t } from "../../lib/i18n.js";
import { refresh, watch } from "../../lib/live.js";
import { go, href } from "../../lib/route.js";
import { ask, askToDelete, attempt } from "../../ui/dialog.js";
import { badge, button, choices, heading, trail } from "../../ui/parts.js";
import { consumersTab } from "./consumers.js";
import { deathsTab } from "./deaths.js";
import { healthTab } from "./health.js";
import { messagesTab } from "./messages.js";
import { askForRateLimit, settingsTab } from "./settings.js";

/** @param {Queue} queue @param {string[]} path */
function actions(queue, path) {
  const { name, paused } = queue;
  const loss = t("Its {n} message is deleted for good.|Its {n} messages are deleted for good.", {
    n: queue.messages ?? 0,
  });
  const purge = () =>
    ask({
      title: t("Purge “{name}”?", { name }),
      fields: h("p", "", t("Every waiting message is deleted for good. Messages that consumers hold are kept.")),
      action: t("Purge"),
      danger: true,
      done: t("Purged."),
      run: () => remove([...path, "contents"]),
    });
  const pauseOrResume = () => attempt(() => put([...path, paused ? "resume" : "pause"]).then(refresh));
  return [
    button(paused ? t("Resume") : t("Pause"), pauseOrResume, paused ? "primary" : ""),
    button(t("Rate limit"), () => attempt(() => askForRateLimit(path))),
    button(t("Purge"), purge, "danger"),
    button(t("Delete"), () => askToDelete(name, loss, path, () => go(href(["queues"]))), "danger"),
  ];
}

/** @param {Named} queue */
export function queueView(queue, current = "health") {
  const path = ["queues", queue.vhost, queue.name];
  /** @type {[name: string, label: string, view: (path: string[], queue: Named) => Child][]} */
  const tabs = [
    ["health", t("Health"), healthTab],
    ["messages", t("Messages"), messagesTab],
    ["deaths", t("Dead letters"), deathsTab],
    ["consumers", t("Consumers"), consumersTab],
    ["settings", t("Settings"), settingsTab],
  ];
  const tab = tabs.find(([name]) => name === current);
  if (!tab) return null;

  const badges = h("span", "contents");
  const buttons = h("div", "contents");
  const body = h("div", "contents");
  // The tab waits for the queue, so that a queue that is not there gives one error and not one for each part.
  const { status } = watch(
    () => get(path),
    (/** @type {Queue} */ details) => {
      patch(
        badges,
        badge(details.type),
        details.durable && badge(t("Durable")),
        details.exclusive && badge(t("Exclusive")),
        details.paused && badge(t("Paused"), "info"),
      );
      patch(buttons, actions(details, path));
      if (!body.hasChildNodes()) body.append(h("div", "contents", tab[2](path, queue)));
    },
  );
  return [
    heading(queue.name, [trail(t("Queues"), "queues", queue.vhost), badges], buttons),
    choices(
      "tabs",
      t("Queue"),
      tabs.map(([name, label]) => [label, href([...path, name]), name === current]),
    ),
    status,
    body,
  ];
}
