// Replays or discards messages: the options, a dry run as the preview, then the job itself.

import { explain, get, post, remove } from "../../lib/api.js";
import { h, patch, replace } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { refresh } from "../../lib/live.js";
import { attempt, openDialog } from "../../ui/dialog.js";
import { form, input, sideBySide, submitButton } from "../../ui/form.js";
import { button, notice, pairList } from "../../ui/parts.js";
import { jobProgress, skipReasons } from "../jobs.js";

const POLL_MS = 300;

/** @param {Job} job */
function outcome({ kind, dry_run, moved: n }) {
  if (kind === "discard") {
    return dry_run
      ? t("{n} message will be deleted for good.|{n} messages will be deleted for good.", { n })
      : t("Discarded {n} message.|Discarded {n} messages.", { n });
  }
  return dry_run
    ? t("{n} message will be replayed.|{n} messages will be replayed.", { n })
    : t("Replayed {n} message.|Replayed {n} messages.", { n });
}

/** @param {Job} job */
const report = (job) => [
  h("p", "outcome", outcome(job)),
  job.state === "running" && jobProgress(job),
  h(
    "ul",
    "targets",
    Object.entries(job.targets).map(([queue, n]) => h("li", "", h("bdi", "", `→ ${queue}`), count(n))),
  ),
  job.skipped > 0 &&
    notice(
      "warn",
      skipReasons(job).map((reason) => h("p", "", reason)),
    ),
  job.error && notice("bad", job.error),
  job.state === "cancelled" && notice("info", t("Stopped. What was moved stays moved.")),
];

/** @param {Job["kind"]} kind @param {string[]} path @param {Table & {positions?: number[]}} choice filters or positions */
export function askToMove(kind, path, choice) {
  const action = kind === "replay" ? t("Replay") : t("Discard");
  const step = h("div", { "aria-live": "polite" });
  const close = () => dialog.close();

  /** @param {Child} content */
  function showStep(content) {
    replace(step, content);
    step.querySelector("button")?.focus();
  }

  /** Runs a job and shows it until it ends or the dialog is closed. @param {Table} request */
  async function run(request) {
    const { id } = await post([...path, kind], request);
    const state = h("div", "contents");
    const stop = button(t("Stop"), () => attempt(() => remove(["jobs", id])), "danger");
    const buttons = request.dry_run ? button(t("Back"), close) : [button(t("Run in the background"), close), stop];
    showStep(h("div", "form", state, h("footer", "row", buttons)));
    if (!request.dry_run) dialog.addEventListener("close", refresh);
    while (dialog.open) {
      /** @type {Job} */
      const job = await get(["jobs", id]);
      if (job.state !== "running") return job;
      patch(state, request.dry_run ? [h("p", "", t("Counting…")), jobProgress(job)] : report(job));
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
    if (request.dry_run) await remove(["jobs", id]);
    return null;
  }

  /** @param {Child} content */
  const finish = (content) =>
    showStep(h("div", "form", content, h("footer", "row", button(t("Close"), close, "primary"))));
  const fail = (/** @type {unknown} */ error) => finish(notice("bad", explain(error)));

  /** @param {Table} request */
  async function preview(request) {
    const job = await run({ ...request, dry_run: true });
    if (!job) return;
    const buttons = [
      button(t("Back"), () => showStep(options)),
      job.state === "done" && job.moved > 0 && submitButton(action, kind === "discard" ? "destroy" : "primary"),
    ];
    // The limit keeps the job to the number that was agreed to, however many have arrived since.
    const confirm = () => run({ ...request, limit: job.moved }).then((done) => done && finish(report(done)), fail);
    showStep(form(report(job), buttons, confirm));
  }

  const scope = choice.positions
    ? t("{n} selected message|{n} selected messages", { n: choice.positions.length })
    : pairList(choice);
  const fields = [
    h("p", "", Object.keys(choice).length ? scope : t("Every message in the queue")),
    kind === "replay" && input(t("To queue"), "to", { placeholder: t("The queue that each one died in") }),
    sideBySide(
      input(t("At most"), "limit", { type: "number", min: 1, placeholder: t("All") }),
      input(t("Messages per second"), "rate", { type: "number", min: 1, placeholder: t("Unlimited") }),
    ),
  ];
  const options = form(fields, [button(t("Back"), close), submitButton(t("Preview"))], async ({ to, limit, rate }) => {
    const request = {
      ...choice,
      to: to || undefined,
      limit: Number(limit) || undefined,
      rate: Number(rate) || undefined,
    };
    await preview(request).catch((error) => {
      showStep(options);
      throw error;
    });
  });
  step.append(options);
  const name = path[2];
  const dialog = openDialog(
    kind === "replay" ? t("Replay from “{name}”", { name }) : t("Discard from “{name}”", { name }),
    step,
  );
}
