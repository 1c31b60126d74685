// A queue's dead letters, grouped by where they died and why.

import { get } from "../../lib/api.js";
import { count } from "../../lib/format.js";
import { component, html } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { useLive } from "../../lib/live.js";
import { isStream } from "../../lib/queue.js";
import { href } from "../../lib/route.js";
import { button, linkButton } from "../../ui/buttons.js";
import { status } from "../../ui/live.js";
import { card, listFooter, moment, queueLink } from "../../ui/parts.js";
import { table } from "../../ui/table.js";
import { reasonBadge } from "../messages/filters.js";
import { askToMove } from "./move.js";

const MAX_ROWS = 200;

/** `groups` is null until all is counted. @typedef {{scanned: number, groups: DeathGroup[] | null}} Sum */

/**
 * Adds up the pages, since each covers one stretch of the queue.
 * @param {string[]} path @param {Query} filters @param {AbortSignal} signal @param {(sum: Sum) => void} show
 * @returns {Promise<Sum>}
 */
async function sumDeaths(path, filters, signal, show) {
  /** @type {Map<string, DeathGroup>} */
  const groups = new Map();
  let cursor = null;
  let scanned = 0;
  do {
    /** @type {Page<DeathGroup>} */
    const page = await get([...path, "deaths"], { ...filters, cursor });
    for (const group of page.items.filter(({ reason }) => reason !== null)) {
      const key = JSON.stringify([group.origin, group.reason]);
      const sum = groups.get(key) ?? { ...group, count: 0 };
      groups.set(key, {
        ...sum,
        count: sum.count + group.count,
        first: Math.min(sum.first, group.first),
        last: Math.max(sum.last, group.last),
      });
    }
    scanned += page.scanned ?? 0;
    cursor = page.next;
    if (cursor) show({ scanned, groups: null });
  } while (cursor && !signal.aborted);
  return { scanned, groups: [...groups.values()].sort((a, b) => b.count - a.count) };
}

/** `copies` holds for a stream. @typedef {{path: string[], filters: Query, copies?: boolean}} Source */

/** @param {Source} source @param {DeathGroup} group */
function actions({ path, filters, copies }, { origin, reason }) {
  const choice = { ...filters, origin, reason };
  return [
    linkButton(t("Browse"), href([...path, "messages"], choice), "quiet"),
    // No filter says "without an origin", so for such a group these would take the other origins too.
    origin !== null && [
      !copies && button(t("Discard"), () => askToMove({ kind: "discard", path, filters: choice }), "quiet danger"),
      button(t("Replay"), () => askToMove({ kind: "replay", path, filters: choice, copies })),
    ],
  ];
}

const groupsCard = component((/** @type {Source & {title: string}} */ { title, path, filters, copies }) => {
  const state = useLive((signal, /** @type {(sum: Sum) => void} */ show) => sumDeaths(path, filters, signal, show), {
    everyMs: null,
  });
  /** @type {Column<DeathGroup>[]} */
  const columns = [
    { title: t("Origin"), cell: ({ origin }) => (origin === null ? t("Unknown") : queueLink(path[1], origin)) },
    { title: t("Reason"), cell: ({ reason }) => reasonBadge(reason ?? "") },
    { title: t("Messages"), numeric: true, cell: (group) => count(group.count) },
    { title: t("First"), minor: true, cell: ({ first }) => moment(first) },
    { title: t("Last"), minor: true, cell: ({ last }) => moment(last) },
    { title: "", cell: (group) => actions({ path, filters, copies }, group) },
  ];
  const groups = state.data?.groups;
  const rows = groups && [
    table(groups.slice(0, MAX_ROWS), {
      columns,
      identify: ({ origin, reason }) => [origin, reason],
      nothing: t("This queue holds no dead letters from other queues."),
    }),
    groups.length > MAX_ROWS &&
      listFooter(t("{first}–{last} of {total}", { first: 1, last: MAX_ROWS, total: groups.length })),
  ];
  return card(
    title,
    [status(groups === null && !state.error ? { ...state, data: undefined, pending: true } : state), rows],
    state.data && html`<span class="muted">${t("{n} examined", { n: state.data.scanned })}</span>`,
    button(t("Refresh"), state.reload),
  );
});

/** @param {import("./view.js").Tab} tab */
export const deathsTab = ({ path, queue }) => [
  Boolean(queue.messages_kept) &&
    groupsCard({ title: t("Kept here, since they cannot leave"), path, filters: { state: "kept" } }),
  groupsCard({ title: t("By origin and reason"), path, filters: {}, copies: isStream(queue) }),
];
