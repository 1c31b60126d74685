// Replays or discards messages: the options, a preview, then a job that takes exactly what the preview counted.

import { get, hasStatus, post, remove } from "../../lib/api.js";
import { count } from "../../lib/format.js";
import { component, html, useCleanup, useLayoutEffect, useRef, useState } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { refresh, useLive } from "../../lib/live.js";
import { actButton } from "../../ui/buttons.js";
import { backButton, openDialog, step } from "../../ui/dialog.js";
import { input, sideBySide } from "../../ui/fields.js";
import { form, panel } from "../../ui/form.js";
import { likelyMistakes } from "../../ui/pairs.js";
import { facts, notice, paragraph, paragraphs, tag } from "../../ui/parts.js";
import { toast } from "../../ui/toasts.js";
import { failure, jobProgress, scope, skipReasons, stopButton } from "../jobs.js";

const POLL_MS = 300;

/**
 * The messages are those at `positions`, or else all that pass `filters`. `after` runs once the job has started.
 * A replay from a stream `copies` them.
 * @typedef {{kind: Job["kind"], path: string[], filters?: Table, positions?: number[], copies?: boolean, after?: () => void}} Move
 */

/** @param {Job} job */
function outcome({ kind, dry_run, state, moved: n }) {
  if (kind === "discard") {
    if (dry_run) return t("{n} message will be deleted for good.|{n} messages will be deleted for good.", { n });
    return state === "running"
      ? t("Discarding: {n} so far.", { n })
      : t("Discarded {n} message.|Discarded {n} messages.", { n });
  }
  if (dry_run) return t("{n} message will be replayed.|{n} messages will be replayed.", { n });
  return state === "running"
    ? t("Replaying: {n} so far.", { n })
    : t("Replayed {n} message.|Replayed {n} messages.", { n });
}

/** @param {Job} job */
function report(job) {
  const targets = Object.entries(job.targets).map(([queue, n]) => html`<li><bdi>→ ${queue}</bdi>${count(n)}</li>`);
  const skips = skipReasons(job);
  return [
    html`<p class="outcome">${outcome(job)}</p>`,
    job.state === "running" && jobProgress(job),
    html`<ul class="targets">${targets}</ul>`,
    skips.length > 0 && notice("warn", paragraphs(skips)),
    job.error && notice("bad", t("The job failed: {reason}", { reason: failure(job) ?? "" })),
    job.state === "cancelled" && notice("info", t("Stopped. What was moved stays moved.")),
  ];
}

/** Follows a job until it ends. A failed poll says nothing of the job, so it is only tried again. @param {string} id */
function useJob(id) {
  const { data: job, error } = useLive(() => /** @type {Promise<Job>} */ (get(["jobs", id])), {
    everyMs: POLL_MS,
    isFinal: ({ state }) => state !== "running",
  });
  if (job && job.state !== "running") return { job, trouble: null, isOver: true };
  const isLost = hasStatus(error, 404);
  const trouble = isLost
    ? notice("warn", t("The broker no longer knows this job. It may have restarted. What was moved stays moved."))
    : Boolean(error) &&
      notice("info", t("The progress cannot be read at present. The job may well be going on. Retrying…"));
  return { job, trouble, isOver: isLost };
}

/** @typedef {{id: string, kind: Job["kind"], back: () => void, confirm: () => Promise<void>}} Preview */

const previewStep = component((/** @type {Preview} */ { id, kind, back, confirm }) => {
  const { job, trouble, isOver } = useJob(id);
  const isConfirmed = useRef(false);
  // A preview that is left would run on and take room. If it cannot be freed now, it expires by itself.
  useCleanup(() => {
    if (!isConfirmed.current) remove(["jobs", id]).catch(() => {});
  });
  if (!isOver)
    return step("counting", panel([paragraph(t("Counting…")), job && jobProgress(job), trouble], backButton(back)));
  if (job?.state !== "done" || !job.moved)
    return step("nothing", panel([job && report(job), trouble], backButton(back)));
  function submit() {
    isConfirmed.current = true;
    return confirm();
  }
  const [action, style] = kind === "discard" ? [t("Discard"), "destroy"] : [t("Replay"), "primary"];
  return step("counted", form({ fields: report(job), action, style, others: backButton(back), submit }));
});

const jobStep = component((/** @type {{id: string, close: () => void}} */ { id, close }) => {
  const { job, trouble, isOver } = useJob(id);
  // The page behind is reloaded when the job ends, and when it is left running.
  useLayoutEffect(() => refresh, [isOver]);
  const buttons = isOver
    ? actButton(t("Close"), close, "primary")
    : [actButton(t("Run in the background"), close), stopButton(id)];
  return step(isOver, panel([job && report(job), trouble], buttons));
});

/** @param {Job["kind"]} kind @param {import("../../ui/form.js").Values} given @param {boolean} needsTarget */
const optionFields = (kind, { to, limit, rate }, needsTarget) => [
  kind === "replay" &&
    input(t("To queue"), "to", {
      value: to,
      required: needsTarget,
      placeholder: needsTarget ? null : t("The queue that each one died in"),
    }),
  sideBySide(
    input(t("At most"), "limit", { type: "number", min: 1, value: limit, placeholder: t("All") }),
    input(t("Messages per second"), "rate", { type: "number", min: 1, value: rate, placeholder: t("Unlimited") }),
  ),
];

const steps = component(
  (/** @type {Move & {close: () => void}} */ { kind, path, filters, positions, copies = false, after, close }) => {
    const [options, setOptions] = useState(/** @type {import("../../ui/form.js").Values} */ ({}));
    const [ids, setIds] = useState(/** @type {{preview?: string, job?: string}} */ ({}));
    const isOpen = useRef(true);
    useCleanup(() => {
      isOpen.current = false;
    });

    /** @param {import("../../ui/form.js").Values} values */
    async function preview(values) {
      setOptions(values);
      const request = { ...filters, positions, to: values.to || undefined, limit: Number(values.limit) || undefined };
      const { id } = await post([...path, kind], { ...request, dry_run: true });
      setIds({ preview: id });
    }
    async function confirm() {
      const { id } = await post([...path, kind], { preview: ids.preview, rate: Number(options.rate) || undefined });
      setIds({ job: id });
      after?.();
      if (!isOpen.current) toast({ tone: "info", text: t("The job had started already. It is listed under Jobs.") });
    }
    function currentStep() {
      if (ids.job) return jobStep({ id: ids.job, close });
      if (ids.preview) return previewStep({ id: ids.preview, kind, back: () => setIds({}), confirm });
      const warn = (/** @type {import("../../ui/form.js").Values} */ { to = "" }) => likelyMistakes([to]);
      const fields = optionFields(kind, options, copies && !filters?.origin);
      return step("options", form({ fields, action: t("Preview"), others: backButton(close), warn, submit: preview }));
    }
    const about = facts([
      [t("Vhost"), tag(path[1])],
      [t("Messages"), scope(filters ?? {}, positions?.length)],
    ]);
    const remark = copies && notice("info", t("The messages are copied. The stream keeps them."));
    return html`<div class="form">${about}${remark}${currentStep()}</div>`;
  },
);

/** @param {Move} move */
export function askToMove(move) {
  const name = move.path[2];
  const title = move.kind === "replay" ? t("Replay from “{name}”", { name }) : t("Discard from “{name}”", { name });
  openDialog(title, (close) => steps({ ...move, close }));
}
