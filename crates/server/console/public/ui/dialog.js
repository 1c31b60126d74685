// Modal dialogs: every change is asked for and confirmed in one.

import { explain, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { refresh, viewSignal } from "../lib/live.js";
import { form, submitButton } from "./form.js";
import { button, toast } from "./parts.js";

/** @param {string} title @param {Child} body */
export function openDialog(title, body) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", "", title), body);
  dialog.addEventListener("close", () => dialog.remove());
  viewSignal().addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Shows a form. Once `run` succeeds, closes it, says `done` and refreshes the view.
 * @param {{title: string, fields: Child, action: string, danger?: boolean, done?: string,
 *   run: (values: import("./form.js").Values) => Promise<unknown>}} question
 */
export function ask({ title, fields, action, danger, done, run }) {
  const buttons = [button(t("Back"), () => dialog.close()), submitButton(action, danger ? "destroy" : "primary")];
  const body = form(fields, buttons, async (values) => {
    await run(values);
    dialog.close();
    if (done) toast(done);
    refresh();
  });
  const dialog = openDialog(title, body);
}

/** @param {string} name @param {string} consequence @param {string[]} path @param {() => unknown} [after] */
export function askToDelete(name, consequence, path, after) {
  ask({
    title: t("Delete “{name}”?", { name }),
    fields: h("p", "", consequence),
    action: t("Delete"),
    danger: true,
    done: t("Deleted."),
    run: () => remove(path).then(after),
  });
}

/** A table row's button for `askToDelete`. @param {Parameters<typeof askToDelete>} question */
export const deleteButton = (...question) => button(t("Delete"), () => askToDelete(...question), "quiet danger");

/** Runs what needs no question, and reports a failure. @param {() => Promise<unknown>} run */
export async function attempt(run) {
  try {
    await run();
  } catch (error) {
    toast(explain(error), "bad");
  }
}
