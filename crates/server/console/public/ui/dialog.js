// Modal dialogs: every change is asked for and confirmed in one.

import { component, html, keyed, redraw, useLayoutEffect, useRef } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { refresh } from "../lib/live.js";
import { session } from "../lib/session.js";
import { actButton } from "./buttons.js";
import { form } from "./form.js";
import { toast } from "./toasts.js";

/** @typedef {{id: number, title: string, body: (close: () => void) => Child}} Dialog */

/** @type {Dialog | null} */
let current = null;
let lastId = 0;

/** @param {string} title @param {Dialog["body"]} body */
export function openDialog(title, body) {
  current = { id: ++lastId, title, body };
  redraw();
}

/** Closes that dialog if it is still the open one. Without an id, closes any. @param {number} [id] */
export function closeDialog(id = current?.id) {
  if (current?.id !== id) return;
  current = null;
  redraw();
}

const modal = component((/** @type {Dialog} */ { id, title, body }) => {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  // It steps aside for the login form, and comes back with what was typed.
  useLayoutEffect(() => {
    const dialog = element.current;
    if (session.ended || !dialog) return;
    dialog.showModal();
    return () => dialog.close();
  }, [session.ended]);
  const close = () => closeDialog(id);
  return html`
    <dialog ref=${element} aria-label=${title} onClose=${() => session.ended || close()}>
      <h2>${title}</h2>
      ${body(close)}
    </dialog>`;
});

export const openedDialog = () => current && keyed(current.id, modal(current));

const focused = component((/** @type {{content: Child}} */ { content }) => {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    /** @type {HTMLElement | null | undefined} */
    const first = element.current?.querySelector("input:not([type=hidden]), select, button");
    first?.focus();
  }, []);
  return html`<div ref=${element} aria-live="polite">${content}</div>`;
});

/**
 * One step of a dialog. Its buttons are new ones, so that no press meant for the step before reaches them.
 * @param {unknown} key @param {Child} content
 */
export const step = (key, content) => keyed(key, focused({ content }));

/** @param {() => unknown} back */
export const backButton = (back) => actButton(t("Back"), back);

/**
 * `run` may answer an outcome to report in place of `done`.
 * @typedef {{title: string, fields: Child, action: string, danger?: boolean, done?: string,
 *   warn?: import("./form.js").Form["warn"], run: (values: import("./form.js").Values) => Promise<Outcome | void>}} Question
 */

/** Shows a form. Once `run` succeeds, closes it and says what came of it. @param {Question} question */
export function ask({ title, fields, action, danger, done, warn, run }) {
  openDialog(title, (close) =>
    form({
      fields,
      action,
      warn,
      style: danger ? "destroy" : "primary",
      others: backButton(close),
      async submit(values) {
        // A refusal often means that the page is out of date, so it is reloaded either way.
        const outcome = (await run(values).finally(refresh)) ?? done;
        close();
        if (outcome) toast(outcome);
      },
    }),
  );
}

/**
 * Asks a question that is made from what the broker has now, not from what the page last showed.
 * @param {() => Promise<Question>} prepare
 */
export async function askAfterLoading(prepare) {
  const before = [location.hash, lastId].join();
  try {
    const question = await prepare();
    // Meanwhile the user may have turned to something else.
    if ([location.hash, lastId].join() === before) ask(question);
  } catch (error) {
    refresh();
    throw error;
  }
}
