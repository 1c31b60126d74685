// Pausing a queue, and what a consumer's Retry-After does to it.

import { put } from "../../lib/api.js";
import { MINUTE_MS } from "../../lib/format.js";
import { sentences, t } from "../../lib/i18n.js";
import { refresh } from "../../lib/live.js";
import { actButton, button } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { durationFields, durationOf } from "../../ui/fields.js";
import { whoAsked } from "../../ui/holds.js";
import { notice, paragraph, queueLink } from "../../ui/parts.js";

/** @param {string[]} path */
const pauseFor = (path) =>
  ask({
    title: t("Pause “{name}” for a time", { name: path[2] }),
    fields: [
      paragraph(t("It takes messages meanwhile, and resumes by itself.")),
      durationFields(t("Duration"), "duration", 5 * MINUTE_MS),
    ],
    action: t("Pause"),
    run: (values) => put([...path, "pause"], { duration_ms: durationOf(values, "duration") }),
  });

/** @param {Queue} queue @param {string[]} path */
export function pauseButtons({ paused }, path) {
  const pauseOrResume = () => put([...path, paused ? "resume" : "pause"]).finally(refresh);
  return [
    actButton(paused ? t("Resume") : t("Pause"), pauseOrResume, paused ? "primary" : ""),
    button(t("Pause for…"), () => pauseFor(path)),
  ];
}

/** @param {string[]} path @param {RetryAfter} hold */
const endWait = (path, hold) =>
  ask({
    title: t("End the wait of “{name}”?", { name: path[2] }),
    fields: paragraph(sentences(whoAsked(hold), t("Deliveries would start again before that."))),
    action: t("End the wait"),
    done: t("Resumed."),
    run: () => put([...path, "resume"]),
  });

/** A paused queue has Resume, which ends the wait too. @param {Queue} queue @param {string[]} path */
export const endWaitButton = ({ name, paused, retry_after: hold }, path) =>
  hold?.queue === name && !paused && button(t("End the wait"), () => endWait(path, hold));

/** @param {Queue} queue */
export function retryAfterNotice({ vhost, name, retry_after: hold }) {
  if (!hold) return null;
  const asker = hold.queue !== name && [
    t("It consumes from another queue of the rate group:"),
    " ",
    queueLink(vhost, hold.queue),
  ];
  return notice("info", paragraph(whoAsked(hold)), asker && paragraph(asker));
}
