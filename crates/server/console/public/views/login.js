// The login form.

import { nullOn, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { form, input, submitButton } from "../ui/form.js";
import { brand, preferences } from "../ui/preferences.js";

/** @param {() => Promise<void>} enter @param {() => void} redraw */
export function loginView(enter, redraw) {
  document.title = "WeirMQ";
  const fields = [
    input(t("User name"), "username", { required: true, autofocus: true, autocomplete: "username" }),
    input(t("Password"), "password", { type: "password", required: true, autocomplete: "current-password" }),
  ];
  const login = form(fields, submitButton(t("Log in")), async (credentials) => {
    if ((await post(["login"], credentials).catch(nullOn(401))) === null) {
      throw new Error(t("The name or password is wrong, or this user may not use the console from here."));
    }
    await enter();
  });
  return h("main", "login", h("h1", "", brand()), h("div", "card", login), h("div", "row", preferences(redraw)));
}
