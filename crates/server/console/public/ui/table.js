// Tables, and lists that are searched, sorted and paged by the address's filters.

import { get, nullOn } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { live } from "../lib/live.js";
import { currentQuery, go, hrefWith, remember } from "../lib/route.js";
import { session } from "../lib/session.js";
import { dropDown } from "./form.js";
import { button, card, empty } from "./parts.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/** @typedef {{vhost?: string, search: string, page: number, sort?: string, reverse: boolean}} Wanted */

/** @template T @param {Column<T>[]} columns @param {T[]} rows @param {string} nothing what to say when there are no rows */
export function table(columns, rows, nothing) {
  if (!rows.length) return empty(nothing);
  const classes = columns.map(({ numeric, minor, title }) =>
    [numeric && "numeric", minor && "minor", !title && "actions"].filter(Boolean).join(" "),
  );
  const head = columns.map(({ title }, index) =>
    h("th", { class: classes[index], scope: "col" }, title || h("span", "unseen", t("Actions"))),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      "",
      columns.map(({ cell }, index) => h("td", classes[index], cell(row))),
    ),
  );
  return h("div", "scroll", h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)));
}

/** Chooses the vhost that a view is narrowed to. @param {string} [required] the present one, if "all" is no choice */
export function vhostPicker(required) {
  if (session.vhosts.length < 2) return null;
  /** @type {[string, string][]} */
  const all = required ? [] : [["", t("All vhosts")]];
  const picker = dropDown([...all, ...session.vhosts], required ?? currentQuery().vhost, { "aria-label": t("Vhost") });
  picker.onchange = () => go(hrefWith({ vhost: picker.value, page: null, focus: null }));
  return picker;
}

/** The path of a list, for one vhost or all. @param {string} kind */
export const within = (kind, vhost = currentQuery().vhost) => (vhost ? [kind, vhost] : [kind]);

/** A list that the broker pages. @param {string[]} path @param {string} [columns] */
export const pagedByBroker = (path, columns) => (/** @type {Wanted} */ wanted) => {
  const query = { columns, name: wanted.search, sort: wanted.sort, sort_reverse: wanted.reverse, page_size: PAGE_SIZE };
  const page = get(path, { ...query, page: wanted.page });
  // A page past the end is a 400.
  return wanted.page > 1 ? page.catch(nullOn(400)) : page;
};

/**
 * A list that comes whole.
 * @template T @param {() => Promise<T[]>} load @param {(row: T) => string} text what a search looks at
 */
export const pagedHere =
  (load, text) =>
  async (/** @type {Wanted} */ { search, page }) => {
    const rows = (await load()).filter((row) => text(row).toLowerCase().includes(search.toLowerCase()));
    return { items: rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), filtered_count: rows.length };
  };

/** @returns {Wanted} */
function wantedByAddress() {
  const { search = "", page, sort, reverse } = currentQuery();
  return { search, page: Math.max(1, Number.parseInt(page ?? "", 10) || 1), sort, reverse: reverse === "true" };
}

/** @param {number} page @param {number} total @param {(changes: Query) => void} change */
function pager(page, total, change) {
  const last = Math.min(page * PAGE_SIZE, total);
  /** @param {string} label @param {number} to @param {boolean} possible */
  const turn = (label, to, possible) =>
    Object.assign(
      button(label, () => change({ page: to })),
      { disabled: !possible },
    );
  return h(
    "footer",
    "pager",
    h("span", "", t("{first}–{last} of {total}", { first: (page - 1) * PAGE_SIZE + 1, last, total })),
    total > PAGE_SIZE &&
      h("div", "row", turn(t("Previous"), page - 1, page > 1), turn(t("Next"), page + 1, last < total)),
  );
}

/** @template T @param {Column<T>} column @param {Wanted} wanted @param {(changes: Query) => void} change @returns {Column<T>} */
function sortable(column, wanted, change) {
  if (!column.sort) return column;
  const active = wanted.sort === column.sort;
  const onclick = () => change({ sort: column.sort, reverse: active ? !wanted.reverse : column.numeric, page: null });
  const arrow = active && (wanted.reverse ? " ↓" : " ↑");
  return {
    ...column,
    title: h("button", { class: "sort", "aria-pressed": String(active), onclick }, column.title, arrow),
  };
}

/**
 * @template T
 * @param {{columns: Column<T>[], load: (wanted: Wanted) => Promise<NumberedPage<T> | null>, nothing: string, once?: boolean}} options
 */
export function list({ columns, load, nothing, once }) {
  /** @param {Query} changes */
  function change(changes) {
    remember(changes);
    rows.reload();
  }

  /** @returns {Promise<Child>} */
  async function render() {
    let wanted = wantedByAddress();
    let page = await load(wanted);
    if (!page?.items.length && wanted.page > 1) {
      wanted = { ...wanted, page: 1 };
      page = await load(wanted);
    }
    if (!page?.items.length) return empty(wanted.search ? t("Nothing matches.") : nothing);
    return [
      table(
        columns.map((column) => sortable(column, wanted, change)),
        page.items,
        nothing,
      ),
      pager(wanted.page, page.filtered_count, change),
    ];
  }

  const rows = live(render, { once });
  const search = h("input", {
    type: "search",
    placeholder: t("Search by name"),
    "aria-label": t("Search by name"),
    value: currentQuery().search,
  });
  let timer = 0;
  search.oninput = () => {
    clearTimeout(timer);
    remember({ search: search.value, page: null });
    timer = window.setTimeout(rows.reload, TYPING_PAUSE_MS);
  };
  return card(null, [h("div", "toolbar", search), rows]);
}
