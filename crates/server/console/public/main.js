// Starts the console: logs in, then draws the view that the address names.

import { broker, explain, get, nullOn, post } from "./lib/api.js";
import { h, replace } from "./lib/dom.js";
import { language, t } from "./lib/i18n.js";
import { endView } from "./lib/live.js";
import { currentPath } from "./lib/route.js";
import { loadSession, session } from "./lib/session.js";
import { sections } from "./sections.js";
import { shell } from "./shell.js";
import { attempt } from "./ui/dialog.js";
import { button, heading, notice } from "./ui/parts.js";
import { applyTheme } from "./ui/preferences.js";
import { loginView } from "./views/login.js";

const RETRY_MS = 3000;

const toasts = h("div", { class: "toasts", role: "status" });
const root = h("div", "contents");
document.body.append(root, toasts);

/** @returns {[section: string, view: Child]} */
function currentView() {
  try {
    const [name = "overview", ...rest] = currentPath();
    const view = sections()
      .flatMap(({ entries }) => entries)
      .find((entry) => entry.name === name)
      ?.view(rest);
    if (view) return [name, view];
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
  }
  return ["", heading(t("Page not found"), t("There is no page at this address, or your user may not see it."))];
}

function draw() {
  endView();
  applyTheme();
  document.documentElement.lang = language();
  if (session.user) replace(root, shell(...currentView(), { redraw: draw, logOut }));
  else replace(root, loginView(start, draw));
  root.querySelector("input[autofocus]")?.closest("input")?.focus();
}

const logOut = () => attempt(() => post(["logout"]).then(start));

async function start() {
  try {
    await loadSession();
    draw();
  } catch (error) {
    const timer = setTimeout(start, RETRY_MS);
    const retry = () => {
      clearTimeout(timer);
      start();
    };
    replace(root, h("main", "login", notice("bad", explain(error)), button(t("Try again"), retry)));
  }
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  const samePage = oldURL.split("?")[0] === newURL.split("?")[0];
  const top = samePage ? scrollY : 0;
  draw();
  scrollTo({ top });
  root.querySelector("h1")?.focus({ preventScroll: true });
});

// Charts are painted in fixed colours, so they must be drawn again.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

broker.addEventListener("unreachable", () => document.body.classList.add("offline"));
broker.addEventListener("reachable", () => document.body.classList.remove("offline"));

// A 401 means either a missing right or an ended session, and only `whoami` tells which.
broker.addEventListener("refused", () =>
  attempt(async () => {
    if ((await get(["whoami"]).catch(nullOn(401))) || !session.user) return;
    session.user = null;
    replace(toasts);
    draw();
    root.querySelector("form")?.prepend(notice("info", t("Your session has ended. Log in to go on.")));
  }),
);

applyTheme();
start();
