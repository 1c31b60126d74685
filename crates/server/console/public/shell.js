// The frame around every view: the menu, and the banners for alarms and a lost connection.

import { ApiError, broker, get } from "./lib/api.js";
import { component, html, keyed, useLayoutEffect, useRef, useState } from "./lib/html.js";
import { t } from "./lib/i18n.js";
import { useLive } from "./lib/live.js";
import { currentPath, href } from "./lib/route.js";
import { logOut, session } from "./lib/session.js";
import { chosenVhost } from "./lib/vhost.js";
import { sections } from "./sections.js";
import { button, iconButton } from "./ui/buttons.js";
import { openedDialog } from "./ui/dialog.js";
import { icon } from "./ui/icons.js";
import { heading, notice } from "./ui/parts.js";
import { brand, preferences } from "./ui/preferences.js";
import { toastError } from "./ui/toasts.js";

/** In a cluster the leader answers, and only its alarms block anybody. @returns {Promise<{resource: string}[]>} */
async function raisedAlarms() {
  try {
    await get(["health", "checks", "local-alarms"]);
    return [];
  } catch (error) {
    if (error instanceof ApiError && Array.isArray(error.body.alarms)) return error.body.alarms;
    throw error;
  }
}

const banners = component(() => {
  // A failure here also hits the view, which reports it.
  const alarms = (useLive(raisedAlarms).data ?? []).map(({ resource }) =>
    notice(
      "bad",
      resource === "memory"
        ? t("Memory alarm: publishers are blocked until use falls below the limit.")
        : t("Disk alarm: publishers are blocked until there is more free space."),
    ),
  );
  const lost = notice("warn", t("The connection to the broker is lost. What you see may be out of date. Retrying…"));
  const leaderless = notice(
    "bad",
    t("The cluster has no leader, and serves nobody. What you see may be out of date. Retrying…"),
  );
  const outage = broker.reachable ? !session.hasLeader && leaderless : html`<div class="lost">${lost}</div>`;
  return html`<div class="banners" role="alert">${outage}${alarms}</div>`;
});

/** @param {string} current */
function menu(current) {
  const link = (/** @type {import("./sections.js").Entry} */ { name, label }) =>
    html`<a href=${href([name], { vhost: chosenVhost() })} aria-current=${name === current ? "page" : null}>
      ${icon(name)}${label}
    </a>`;
  const groups = sections().filter(({ entries }) => entries.length);
  return html`<nav aria-label=${t("Menu")}>
    ${groups.map(({ title, entries }) => html`<p>${title}</p>${entries.map(link)}`)}
  </nav>`;
}

/** @param {string[]} path */
function viewAt([name = "overview", ...rest]) {
  const entry = sections()
    .flatMap(({ entries }) => entries)
    .find((entry) => entry.name === name);
  // One object keeps its state from tab to tab, and hands none of it to another object.
  const view = entry?.view(rest);
  if (view) return keyed([name, rest.slice(0, 2)], view);
  return heading(t("Page not found"), t("There is no page at this address, or your user may not see it."));
}

export const shell = component(() => {
  const path = currentPath();
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const focusTitle = () => main.current?.querySelector("h1")?.focus({ preventScroll: true });
  useLayoutEffect(() => {
    setMenuOpen(false);
    scrollTo({ top: 0 });
    focusTitle();
  }, [href(path)]);
  const opener = button(icon("menu"), () => setMenuOpen(!isMenuOpen), "quiet opener", {
    "aria-label": t("Menu"),
    "aria-expanded": isMenuOpen,
  });
  return html`
    <div class="shell">
      ${button(t("Skip to content"), focusTitle, "skip")}
      <aside>
        <header>${brand()}${opener}</header>
        ${menu(path[0] ?? "overview")}
        <footer>
          <bdi class="user">${session.user?.name}</bdi>
          ${preferences()}
          ${iconButton("logout", t("Log out"), () => logOut().catch(toastError))}
        </footer>
      </aside>
      <main ref=${main}>${banners({})}${viewAt(path)}</main>
    </div>
    ${openedDialog()}`;
});
