// Buttons. One that changes something in the broker, or stands in a dialog, is an `actButton`.

import { component, html } from "../lib/html.js";
import { icon } from "./icons.js";
import { usePressGuard } from "./presses.js";
import { toastError } from "./toasts.js";

/** For what is harmless to do twice. @param {Child} label @param {() => unknown} onClick @param {Attributes} [attributes] */
export const button = (label, onClick, style = "", attributes = {}) =>
  html`<button type="button" class="button ${style}" onClick=${onClick} ...${attributes}>${label}</button>`;

/** @param {import("./icons.js").IconName} name @param {string} label @param {() => unknown} onClick */
export const iconButton = (name, label, onClick) =>
  button(icon(name), onClick, "quiet", { title: label, "aria-label": label });

/** @param {string} label @param {() => unknown} onClick */
export const addButton = (label, onClick) => button([icon("plus"), label], onClick, "primary");

/** @param {Child} label @param {string} address */
export const linkButton = (label, address, style = "") => html`<a class="button ${style}" href=${address}>${label}</a>`;

const guarded = component((/** @type {{label: string, act: () => unknown, style: string}} */ { label, act, style }) => {
  const guard = usePressGuard(label);
  return button(label, () => guard.press(act).catch(toastError), style, guard.attributes);
});

/** Acts once for each gesture, and reports a failure. @param {string} label @param {() => unknown} act */
export const actButton = (label, act, style = "") => guarded({ label, act, style });
