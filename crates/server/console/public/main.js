// Starts the console: logs in, then draws the view that the address names.

import { component, html, keyed, redraw, useLayoutEffect, useRedraw, useRef } from "./lib/html.js";
import { t } from "./lib/i18n.js";
import { refresh } from "./lib/live.js";
import { explain } from "./lib/refusals.js";
import { checkSession, followSession, session } from "./lib/session.js";
import { adoptVhost, chooseVhost } from "./lib/vhost.js";
import { shell } from "./shell.js";
import { button } from "./ui/buttons.js";
import { closeDialog } from "./ui/dialog.js";
import { notice } from "./ui/parts.js";
import { followPreferences } from "./ui/preferences.js";
import { dropStrayPresses } from "./ui/presses.js";
import { clearToasts, toasts } from "./ui/toasts.js";
import { render } from "./vendor/preact/preact.js";
import { loginView } from "./views/login.js";

const unreachable = () =>
  html`<main class="login">${notice("bad", explain(session.problem))}${button(t("Try again"), checkSession)}</main>`;

/** Leaves nothing of one user to the next, and catches up when the same one has logged in again. */
function useChangeOfUser() {
  const name = session.user?.name;
  const last = useRef(name);
  if (last.current !== undefined && last.current !== name) {
    clearToasts();
    closeDialog();
    chooseVhost("");
  }
  last.current = name;
  useLayoutEffect(adoptVhost, [name]);
  const wasEnded = useRef(false);
  useLayoutEffect(() => {
    if (wasEnded.current && !session.ended) refresh();
    wasEnded.current = session.ended;
  }, [session.ended]);
}

const app = component(() => {
  useRedraw();
  useChangeOfUser();
  const { known, problem, user, ended } = session;
  if (!known) return problem ? unreachable() : null;
  // The pages of a session that has ended are only hidden, so that their forms outlast the new login.
  return [
    user && keyed(user.name, html`<div hidden=${ended}>${shell({})}</div>`),
    (!user || ended) && loginView({}),
    toasts(),
  ];
});

addEventListener("hashchange", () => {
  adoptVhost();
  closeDialog();
  redraw();
});

dropStrayPresses();
followPreferences();
const root = document.body.appendChild(document.createElement("div"));
if ("rawJSON" in JSON && "groupBy" in Map) {
  render(app({}), root);
  followSession();
} else {
  render(html`<main class="login">${notice("bad", t("This browser is too old for the console."))}</main>`, root);
}
