// The pace at which a queue delivers, and the form that overrides it.

import { get, readForEditing } from "../../lib/api.js";
import { duration, rate } from "../../lib/format.js";
import { sentences, t } from "../../lib/i18n.js";
import { input, sideBySide } from "../../ui/fields.js";
import { notice, paragraph } from "../../ui/parts.js";

const DEFAULT_PERIOD_MS = 1000;

/** The limits of a queue's keys count in its period too. @param {QueueSettings} settings */
export const periodOf = ({ items }) =>
  Number(items.find(({ key }) => key === "rate-period")?.value ?? DEFAULT_PERIOD_MS);

/** @param {Pace} pace */
function origin({ source, policy, group, queue }) {
  switch (source) {
    case "override":
      return t("the override");
    case "policy":
      return t("the policy “{name}”", { name: policy ?? "" });
    case "operator_policy":
      return t("the operator policy “{name}”", { name: policy ?? "" });
    case "group":
      return t("the queue “{queue}” of its rate group “{group}”", { queue: queue ?? "", group: group ?? "" });
    default:
      return t("the queue’s argument");
  }
}

/** @param {Pace | null} pace */
export function describePace(pace) {
  if (!pace) return t("No rate limit is in force.");
  return t("In force: {n} per {time} ({rate}), set by {origin}.", {
    n: pace.limit,
    time: duration(pace.period_ms),
    rate: rate((pace.limit * 1000) / pace.period_ms),
    origin: origin(pace),
  });
}

/** An override is stored even where a lower limit wins, so only a second look tells. @param {string[]} path @returns {Promise<Outcome>} */
async function paceAfterSaving(path) {
  /** @type {QueueSettings | null} */
  const settings = await get(path).catch(() => null);
  if (!settings) return { tone: "warn", text: t("It is stored, but the pace in force could not be read.") };
  const { pace, overrides } = settings;
  if (Object.keys(overrides).length && pace?.source !== "override") {
    return { tone: "warn", text: sentences(t("The override is stored, but is not in force."), describePace(pace)) };
  }
  return sentences(t("Saved."), describePace(pace));
}

/** @param {string[]} queuePath @returns {Promise<import("../../ui/dialog.js").Question>} */
export async function rateEditor(queuePath) {
  const path = [...queuePath, "settings"];
  /** @type {import("../../lib/api.js").Editable<QueueSettings>} */
  const { value, save } = await readForEditing(path);
  const { overrides, pace } = value;
  const field = { type: "number", min: 1 };
  return {
    title: t("Rate limit of “{name}”", { name: queuePath[2] }),
    fields: [
      notice("info", describePace(pace)),
      paragraph(
        t(
          "An override takes the place of the queue’s argument and policy at once. Leave both fields empty to have none.",
        ),
      ),
      // Only what is overridden is filled in, or saving unchanged would make an override of the rest.
      sideBySide(
        input(t("Messages"), "limit", { ...field, value: overrides["rate-limit"] }),
        input(t("Per period (ms)"), "period", {
          ...field,
          value: overrides["rate-period"],
          placeholder: "rate-period" in overrides ? null : (pace?.period_ms ?? DEFAULT_PERIOD_MS),
        }),
      ),
    ],
    action: t("Save"),
    async run({ limit, period }) {
      await save({ "rate-limit": Number(limit) || undefined, "rate-period": Number(period) || undefined });
      return paceAfterSaving(path);
    },
  };
}
