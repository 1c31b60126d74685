// The login form.

import { hasCode, post } from "../lib/api.js";
import { component, html, useLayoutEffect, useRef } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { loadSession, session } from "../lib/session.js";
import { input } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { notice, row } from "../ui/parts.js";
import { brand, preferences } from "../ui/preferences.js";

/** @param {import("../ui/form.js").Values} credentials */
async function logIn(credentials) {
  await post(["login"], credentials).catch((error) => {
    throw hasCode(error, "not_authorized") ? new Error(t("The name or password is wrong.")) : error;
  });
  await loadSession();
  if (!session.user || session.ended) throw new Error(t("The browser did not keep the session’s cookie."));
}

export const loginView = component(() => {
  document.title = "WeirMQ";
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => element.current?.querySelector("input")?.focus(), []);
  const fields = [
    session.ended && notice("info", t("Your session has ended. Log in to go on where you were.")),
    input(t("User name"), "username", { required: true, autocomplete: "username" }),
    input(t("Password"), "password", { type: "password", required: true, autocomplete: "current-password" }),
  ];
  return html`
    <main class="login" ref=${element}>
      <h1>${brand()}</h1>
      <div class="card">${form({ fields, action: t("Log in"), submit: logIn })}</div>
      ${row(preferences())}
    </main>`;
});
