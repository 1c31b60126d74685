// A queue's dead letters, grouped by where they died and why.

import { get } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { viewSignal, watch } from "../../lib/live.js";
import { href } from "../../lib/route.js";
import { badge, button, card, linkButton, moment, queueLink } from "../../ui/parts.js";
import { table } from "../../ui/table.js";
import { askToMove } from "./move.js";

const MAX_ROWS = 200;

/** @returns {[reason: string, label: string][]} */
export const deathReasons = () => [
  ["rejected", t("Rejected")],
  ["expired", t("Expired")],
  ["maxlen", t("Queue full")],
  ["delivery_limit", t("Out of attempts")],
  ["republished", t("Republished")],
];

/** @param {string} reason */
export const reasonBadge = (reason) => badge(new Map(deathReasons()).get(reason) ?? reason, "warn");

/** Adds up the pages, since each covers one stretch of the queue. @param {string[]} path @param {(scanned: number) => void} report */
async function sumDeaths(path, report) {
  const signal = viewSignal();
  /** @type {Map<string, DeathGroup>} */
  const groups = new Map();
  let cursor = null;
  let scanned = 0;
  do {
    /** @type {Page<DeathGroup>} */
    const page = await get([...path, "deaths"], { cursor });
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
    report(scanned);
    cursor = page.next;
  } while (cursor && !signal.aborted);
  return [...groups.values()].sort((a, b) => b.count - a.count);
}

/** @param {string[]} path @param {Named} queue */
export function deathsTab(path, { vhost }) {
  /** @param {DeathGroup} group */
  const actions = ({ origin, reason }) => [
    linkButton(t("Browse"), href([...path, "messages"], { origin, reason }), "quiet"),
    // No filter says "without an origin", so for such a group these would take the other origins too.
    origin !== null && [
      button(t("Discard"), () => askToMove("discard", path, { origin, reason }), "quiet danger"),
      button(t("Replay"), () => askToMove("replay", path, { origin, reason })),
    ],
  ];
  /** @type {Column<DeathGroup>[]} */
  const columns = [
    { title: t("Origin"), cell: ({ origin }) => (origin === null ? t("Unknown") : queueLink(vhost, origin)) },
    { title: t("Reason"), cell: ({ reason }) => reasonBadge(reason ?? "") },
    { title: t("Messages"), numeric: true, cell: (group) => count(group.count) },
    { title: t("First"), minor: true, cell: ({ first }) => moment(first) },
    { title: t("Last"), minor: true, cell: ({ last }) => moment(last) },
    { title: "", cell: actions },
  ];
  const progress = h("span", "muted");
  const rows = h("div");
  const { status, reload } = watch(
    () => sumDeaths(path, (n) => patch(progress, t("{n} examined", { n }))),
    (groups) =>
      patch(
        rows,
        table(columns, groups.slice(0, MAX_ROWS), t("This queue holds no dead letters.")),
        groups.length > MAX_ROWS &&
          h("footer", "pager", t("{first}–{last} of {total}", { first: 1, last: MAX_ROWS, total: groups.length })),
      ),
    { once: true },
  );
  return card(t("By origin and reason"), [status, rows], progress, button(t("Refresh"), reload));
}
