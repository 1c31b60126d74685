// The rule by which a scheduled message repeats: in words, and as fields of the publish form.

import { exactDuration, HOUR_MS } from "../../lib/format.js";
import { component, html, keyed, useState } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { dateInput, durationFields, durationOf, input, select, sideBySide, timeOf } from "../../ui/fields.js";
import { code, moment, note } from "../../ui/parts.js";

/** @param {Rule} rule */
export const describeRule = ({ every_ms, cron, timezone }) =>
  every_ms === null ? `${cron} (${timezone ?? "UTC"})` : t("Every {time}", { time: exactDuration(every_ms) });

/** @param {Rule | null} rule @returns {[string, Child][]} */
export const ruleFacts = (rule) =>
  rule
    ? [
        [t("Repeats"), code(describeRule(rule))],
        [t("Until"), rule.until && moment(rule.until)],
        [t("Next times"), html`<ul>${rule.next_times.map((ms) => html`<li>${moment(ms)}</li>`)}</ul>`],
      ]
    : [];

const cronFields = () =>
  sideBySide(
    input(
      t("Cron expression"),
      "cron",
      { required: true, placeholder: "0 9 * * MON-FRI" },
      note(t("Minute, hour, day, month and weekday. Seconds may come first.")),
    ),
    input(t("Time zone"), "timezone", { value: Intl.DateTimeFormat().resolvedOptions().timeZone, placeholder: "UTC" }),
  );

export const ruleFields = component(() => {
  const [kind, setKind] = useState("");
  /** @type {[string, string][]} */
  const kinds = [
    ["", t("Never")],
    ["every", t("At an interval")],
    ["cron", t("By a cron expression")],
  ];
  return [
    select(t("Repeats"), "repeats", kinds, kind, setKind),
    kind && [
      keyed(kind, kind === "cron" ? cronFields() : durationFields(t("Interval"), "every", HOUR_MS)),
      sideBySide(
        input(t("Schedule id"), "schedule_id", { required: true }, note(t("The same id replaces or cancels it."))),
        dateInput(t("Until"), "until", null, {}, t("In your local time.")),
      ),
    ],
  ];
});

/** The headers for what `ruleFields` hold. @param {import("../../ui/form.js").Values} values @returns {Table} */
export function ruleHeaders(values) {
  if (!values.repeats) return {};
  const headers = {
    "x-schedule-id": values.schedule_id,
    "x-schedule-every": values.repeats === "every" && durationOf(values, "every"),
    "x-schedule-cron": values.cron,
    "x-schedule-timezone": values.timezone?.trim(),
    "x-schedule-until": timeOf(values.until),
  };
  return Object.fromEntries(Object.entries(headers).filter(([, value]) => value));
}
