// The replays and discards that are running or have lately ended.

import { get, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { live, refresh } from "../lib/live.js";
import { attempt } from "../ui/dialog.js";
import { badge, button, card, heading, moment, queueLink, vhostTag } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @param {Job} job */
export const jobProgress = (job) =>
  h("progress", { max: job.total || 1, value: job.scanned, "aria-label": t("Progress") });

/** @param {Job} job */
export function skipReasons({ skipped_by: { no_target, several_targets, target_full, unacknowledged } }) {
  return [
    no_target && t("{n} skipped: no queue to go back to.", { n: no_target }),
    several_targets && t("{n} skipped: the way back leads to several queues.", { n: several_targets }),
    target_full && t("{n} skipped: the target queue is full.", { n: target_full }),
    unacknowledged && t("{n} skipped: held by a consumer.", { n: unacknowledged }),
  ].filter((reason) => typeof reason === "string");
}

/** @param {Job} job */
function state(job) {
  if (job.state === "running") return jobProgress(job);
  if (job.state === "failed") return [badge(t("Failed"), "bad"), h("small", "", job.error)];
  return job.state === "done" ? badge(t("Done"), "good") : badge(t("Stopped"));
}

export function jobsView() {
  const stop = (/** @type {Job} */ { id }) => attempt(() => remove(["jobs", id]).then(refresh));
  /** @type {Column<Job>[]} */
  const columns = [
    { title: t("Queue"), cell: (job) => [queueLink(job.vhost, job.queue), vhostTag(job.vhost)] },
    { title: t("Job"), cell: (job) => (job.kind === "replay" ? t("Replay") : t("Discard")) },
    { title: t("State"), cell: state },
    { title: t("Started"), minor: true, cell: (job) => [moment(job.started_at), h("small", "", job.user)] },
    { title: t("Moved"), numeric: true, cell: (job) => count(job.moved) },
    {
      title: t("Skipped"),
      numeric: true,
      minor: true,
      cell: (job) => h("span", { title: skipReasons(job).join("\n") }, count(job.skipped)),
    },
    { title: "", cell: (job) => job.state === "running" && button(t("Stop"), () => stop(job), "quiet danger") },
  ];
  async function jobs() {
    /** @type {Job[]} */
    const all = await get(["jobs"]);
    return table(
      columns,
      all.filter((job) => !job.dry_run),
      t("No jobs yet. Start one from a queue’s messages or dead letters."),
    );
  }
  return [heading(t("Jobs"), t("Replays and discards since the broker started.")), card(null, live(jobs))];
}
