// The replays and discards that are running or have lately ended.

import { get, remove } from "../lib/api.js";
import { count, dateTime, rate } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { refresh } from "../lib/live.js";
import { translate } from "../lib/refusals.js";
import { actButton } from "../ui/buttons.js";
import { live } from "../ui/live.js";
import { badge, card, chips, heading, moment, note, pairList, queueLink, vhostTag } from "../ui/parts.js";
import { table } from "../ui/table.js";

const REFRESH_MS = 2000;

/** @param {Job} job */
export const jobProgress = (job) =>
  html`<progress max=${job.total || 1} value=${job.scanned} aria-label=${t("Progress")} />`;

/** @param {Job} job */
export function skipReasons({ gone, skipped_by: { no_target, several_targets, target_full, unacknowledged, kept } }) {
  return [
    no_target && t("{n} skipped: no queue to go back to.", { n: no_target }),
    several_targets && t("{n} skipped: the way back leads to several queues.", { n: several_targets }),
    target_full && t("{n} skipped: the target queue is full.", { n: target_full }),
    unacknowledged && t("{n} skipped: held by a consumer.", { n: unacknowledged }),
    kept && t("{n} skipped: kept dead letters go only when they are chosen.", { n: kept }),
    gone && t("{n} had left the queue already.", { n: gone }),
  ].filter((reason) => typeof reason === "string");
}

/** @param {Job} job */
export const failure = ({ error, error_code }) =>
  error && (error_code ? translate({ ...error_code, reason: error }) : error);

/** Which messages are meant. @param {Table} filters @param {number | null} [positions] how many were ticked */
export function scope(filters, positions) {
  if (positions) return t("{n} selected message|{n} selected messages", { n: positions });
  const shown = Object.entries(filters).map(([name, value]) => [
    name,
    typeof value === "number" && ["since", "until"].includes(name) ? dateTime(value) : value,
  ]);
  return shown.length ? pairList(Object.fromEntries(shown)) : t("Every message in the queue");
}

/** @param {string} id */
export const stopButton = (id, style = "danger") =>
  actButton(t("Stop"), () => remove(["jobs", id]).finally(refresh), style);

/** What tells a job from another of its queue. @param {Job} job */
const request = (job) =>
  note(
    chips(
      scope(job.filters, job.positions),
      job.to !== null && badge(`→ ${job.to}`),
      job.limit !== null && badge(t("at most {n}", { n: job.limit })),
      job.rate !== null && badge(rate(job.rate)),
    ),
  );

/** @param {Job} job */
function state(job) {
  if (job.state === "running") return jobProgress(job);
  if (job.state === "failed") return [badge(t("Failed"), "bad"), note(failure(job))];
  return job.state === "done" ? badge(t("Done"), "good") : badge(t("Stopped"));
}

export function jobsView() {
  /** @type {Column<Job>[]} */
  const columns = [
    {
      title: t("Job"),
      cell: (job) => [
        job.kind === "replay" ? t("Replay") : t("Discard"),
        " ",
        queueLink(job.vhost, job.queue),
        vhostTag(job.vhost),
        request(job),
      ],
    },
    { title: t("Started"), minor: true, cell: (job) => [moment(job.started_at), note(job.user)] },
    { title: t("State"), cell: (job) => [state(job), note(t("{n} moved", { n: job.moved }))] },
    {
      title: t("Skipped"),
      minor: true,
      cell: (job) => (job.skipped || job.gone ? skipReasons(job).map(note) : count(0)),
    },
    { title: "", cell: (job) => job.state === "running" && stopButton(job.id, "quiet danger") },
  ];
  const nothing = t("No jobs yet. Start one from a queue’s messages or dead letters.");
  const jobs = live(
    () => get(["jobs"], { dry_run: false }),
    (/** @type {Job[]} */ all) => table(all, { columns, identify: ({ id }) => id, nothing }),
    { everyMs: REFRESH_MS },
  );
  return [heading(t("Jobs"), t("Replays and discards since the broker started.")), card(null, jobs)];
}
