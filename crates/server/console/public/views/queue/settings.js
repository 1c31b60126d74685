// A queue's settings with their sources, its bindings, and the form that changes its rate limit.

import { get, put } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { plain } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { live } from "../../lib/live.js";
import { href } from "../../lib/route.js";
import { ask } from "../../ui/dialog.js";
import { input, sideBySide } from "../../ui/form.js";
import { badge, button, card, linkButton, notice } from "../../ui/parts.js";
import { table } from "../../ui/table.js";
import { addBinding, bindingTable } from "../bindings.js";

/** @param {string[]} path */
export async function askForRateLimit(path) {
  /** @type {QueueSettings} */
  const { items } = await get([...path, "settings"]);
  const [limit, period] = ["rate-limit", "rate-period"].map((key) => items.find((item) => item.key === key));
  ask({
    title: t("Rate limit"),
    fields: [
      h(
        "p",
        "",
        t(
          "This overrides the queue’s argument and policy at once. Leave the number of messages empty to remove the override.",
        ),
      ),
      sideBySide(
        input(t("Messages"), "limit", { type: "number", min: 1, value: limit && plain(limit.value) }),
        input(t("Per period (ms)"), "period", {
          type: "number",
          min: 1,
          required: true,
          value: plain(period?.value ?? 1000),
        }),
      ),
    ],
    action: t("Save"),
    done: t("Saved."),
    run: (values) =>
      put(
        [...path, "settings"],
        values.limit ? { "rate-limit": Number(values.limit), "rate-period": Number(values.period) } : {},
      ),
  });
}

/** @param {string[]} path */
async function settings(path) {
  /** @type {QueueSettings} */
  const { items, skipped } = await get([...path, "settings"]);
  const sources = {
    argument: t("Argument"),
    policy: t("Policy"),
    operator_policy: t("Operator policy"),
    override: t("Override"),
    default: t("Default"),
  };
  /** @type {Column<QueueSettings["items"][0]>[]} */
  const columns = [
    { title: t("Setting"), cell: ({ key }) => h("code", "", key) },
    { title: t("Value"), cell: ({ value }) => h("code", "", plain(value)) },
    {
      title: t("Comes from"),
      cell: ({ source, policy }) => [
        badge(sources[source], source === "override" ? "info" : "neutral"),
        " ",
        h("bdi", "", policy),
      ],
    },
  ];
  return [
    skipped.map((skip) => notice("warn", t("“{key}” of the policy “{policy}” does not apply here: {reason}", skip))),
    card(t("Settings in force"), table(columns, items, t("This queue has no settings."))),
  ];
}

/** @param {string[]} path @param {Named} queue */
export const settingsTab = (path, { vhost, name }) => [
  live(() => settings(path)),
  card(
    t("Bindings"),
    live(async () => bindingTable(await get([...path, "bindings"])), { once: true }),
    linkButton(t("Show on the map"), href(["map"], { vhost, focus: name }), "quiet"),
    linkButton(t("Publish"), href(["publish"], { vhost, routing_key: name }), "quiet"),
    button(t("New binding"), () => addBinding({ vhost, destination: name })),
  ),
];
