// A queue's settings with their sources, and its bindings.

import { get } from "../../lib/api.js";
import { plain } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { isStream } from "../../lib/queue.js";
import { translate } from "../../lib/refusals.js";
import { href } from "../../lib/route.js";
import { button, linkButton } from "../../ui/buttons.js";
import { live } from "../../ui/live.js";
import { badge, card, code, notice } from "../../ui/parts.js";
import { table } from "../../ui/table.js";
import { addBinding, bindingTable } from "../bindings.js";
import { describePace } from "./rate.js";

/** The broker's own reason is in English only. @param {Queue} queue @param {QueueSettings["skipped"][0]} skip */
function whySkipped(queue, skip) {
  if (isStream(queue)) return t("“{key}” of the policy “{policy}” does not apply to a stream.", skip);
  if (["ordering-key", "fairness-key"].includes(skip.key)) {
    return t("“{key}” of the policy “{policy}” does not apply, since this queue has priorities.", skip);
  }
  return skip.key.startsWith("key-")
    ? t("“{key}” of the policy “{policy}” does not apply, since this queue has no fairness key.", skip)
    : t("“{key}” of the policy “{policy}” applies only to streams.", skip);
}

/** @param {Queue} queue @param {QueueSettings} settings */
function settingsCard(queue, { items, skipped, pace, warnings }) {
  const sources = {
    argument: t("Argument"),
    policy: t("Policy"),
    operator_policy: t("Operator policy"),
    override: t("Override"),
    default: t("Default"),
  };
  /** @type {Column<QueueSettings["items"][0]>[]} */
  const columns = [
    { title: t("Setting"), cell: ({ key }) => code(key) },
    { title: t("Value"), cell: ({ value }) => code(plain(value)) },
    {
      title: t("Comes from"),
      cell: ({ source, policy }) =>
        html`${badge(sources[source], source === "override" ? "info" : "neutral")} <bdi>${policy}</bdi>`,
    },
  ];
  return [
    warnings.map((warning) => notice("warn", translate(warning))),
    skipped.map((skip) => notice("warn", whySkipped(queue, skip))),
    pace && notice("info", describePace(pace)),
    card(
      t("Settings in force"),
      table(items, { columns, identify: ({ key }) => key, nothing: t("This queue has no settings.") }),
    ),
  ];
}

/** @param {import("./view.js").Tab} tab */
export const settingsTab = ({ path, queue, queue: { vhost, name } }) => [
  live(
    () => get([...path, "settings"]),
    (settings) => settingsCard(queue, settings),
  ),
  card(
    t("Bindings"),
    live(
      () => get([...path, "bindings"]),
      (bindings) => bindingTable(bindings, name),
      { everyMs: null },
    ),
    linkButton(t("Show on the map"), href(["map"], { vhost, focus: name }), "quiet"),
    linkButton(t("Publish"), href(["publish"], { vhost, routing_key: name }), "quiet"),
    button(t("New binding"), () => addBinding({ vhost, destination: name })),
  ),
];
