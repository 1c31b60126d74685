// The frame around every view: the menu, and the banners for alarms and a lost connection.

import { ApiError, get } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { t } from "./lib/i18n.js";
import { live } from "./lib/live.js";
import { currentQuery, href } from "./lib/route.js";
import { session } from "./lib/session.js";
import { sections } from "./sections.js";
import { icon } from "./ui/icons.js";
import { button, notice } from "./ui/parts.js";
import { brand, preferences } from "./ui/preferences.js";

async function alarms() {
  try {
    await get(["health", "checks", "alarms"]);
    return null;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    // Any other failure also hits the view, which reports it.
    const raised = /** @type {{resource: string}[]} */ (error.body.alarms ?? []);
    return raised.map(({ resource }) =>
      notice(
        "bad",
        resource === "memory"
          ? t("Memory alarm: publishers are blocked until use falls below the limit.")
          : t("Disk alarm: publishers are blocked until there is more free space."),
      ),
    );
  }
}

/** @param {string} current */
function menu(current) {
  const { vhost } = currentQuery();
  const link = (/** @type {import("./sections.js").Entry} */ { name, label }) =>
    h("a", { href: href([name], { vhost }), "aria-current": name === current && "page" }, icon(name), label);
  const groups = sections().filter(({ entries }) => entries.length);
  return h(
    "nav",
    { "aria-label": t("Menu") },
    groups.map(({ title, entries }) => [h("p", "", title), entries.map(link)]),
  );
}

/** @param {string} section @param {Child} view @param {{redraw: () => void, logOut: () => void}} actions */
export function shell(section, view, { redraw, logOut }) {
  const opener = h(
    "button",
    { class: "button quiet opener", "aria-label": t("Menu"), "aria-expanded": "false" },
    icon("menu"),
  );
  opener.onclick = () => {
    opener.ariaExpanded = String(opener.ariaExpanded !== "true");
  };
  const footer = h(
    "footer",
    "",
    h("bdi", "user", session.user?.name),
    preferences(redraw),
    h(
      "button",
      { class: "button quiet", title: t("Log out"), "aria-label": t("Log out"), onclick: logOut },
      icon("logout"),
    ),
  );
  const lost = notice("warn", t("The connection to the broker is lost. What you see may be out of date. Retrying…"));
  const main = h(
    "main",
    "",
    h("div", { class: "lost", role: "alert" }, lost),
    h("div", { class: "alarms contents", role: "alert" }, live(alarms)),
    view,
  );
  return h(
    "div",
    "shell",
    button(t("Skip to content"), () => main.querySelector("h1")?.focus(), "skip"),
    h("aside", "", h("header", "", brand(), opener), menu(section), footer),
    main,
  );
}
