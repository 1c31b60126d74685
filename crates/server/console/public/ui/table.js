// Tables, and lists that are searched, sorted and paged by the address's filters.

import { get, nullOn } from "../lib/api.js";
import { component, html, keyed } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { useLive, useSettled } from "../lib/live.js";
import { currentQuery, remember } from "../lib/route.js";
import { session } from "../lib/session.js";
import { chooseVhost, chosenVhost } from "../lib/vhost.js";
import { button } from "./buttons.js";
import { dropDown, searchBox } from "./fields.js";
import { status } from "./live.js";
import { card, empty, listFooter } from "./parts.js";

const PAGE_SIZE = 50;

/** @typedef {{search: string, page: number, sort?: string, reverse: boolean}} Wanted */

/**
 * `identify` tells a row from all others, so that its buttons stay with it when rows come and go.
 * `nothing` is what to say when there are no rows.
 * @template T @typedef {{columns: Column<T>[], identify: (row: T) => unknown, nothing: string}} Layout
 */

/** @param {Named} object */
export const byName = ({ vhost, name }) => [vhost, name];

/** @template T @param {T[]} rows @param {Layout<T>} layout */
export function table(rows, { columns, identify, nothing }) {
  if (!rows.length) return empty(nothing);
  const classes = columns.map(({ numeric, minor, title }) =>
    [numeric && "numeric", minor && "minor", !title && "actions"].filter(Boolean).join(" "),
  );
  const unseenTitle = html`<span class="unseen">${t("Actions")}</span>`;
  const head = columns.map(({ title }, at) => html`<th class=${classes[at]} scope="col">${title || unseenTitle}</th>`);
  const cells = (/** @type {T} */ row) =>
    columns.map(({ cell }, at) => html`<td class=${classes[at]}>${cell(row)}</td>`);
  return html`
    <div class="scroll">
      <table>
        <thead><tr>${head}</tr></thead>
        <tbody>${rows.map((row) => keyed(identify(row), html`<tr>${cells(row)}</tr>`))}</tbody>
      </table>
    </div>`;
}

/** Chooses the vhost that a view is narrowed to. @param {string} [required] the present one, if "all" is no choice */
export function vhostPicker(required) {
  const chosen = required ?? chosenVhost();
  if (session.vhosts.length < 2 && (!chosen || chosen === session.vhosts[0])) return null;
  /** @type {[string, string][]} */
  const all = required ? [] : [["", t("All vhosts")]];
  const onChange = (/** @type {Edit} */ event) => chooseVhost(event.currentTarget.value);
  return dropDown([...all, ...session.vhosts], chosen ?? "", { "aria-label": t("Vhost"), onChange });
}

/** A list that the broker pages. @param {string[]} path @param {Query} [fixed] */
export const pagedByBroker =
  (path, fixed = {}, searchParameter = "name") =>
  (/** @type {Wanted} */ { search, page, sort, reverse }) => {
    const query = { ...fixed, [searchParameter]: search, sort, sort_reverse: reverse, page, page_size: PAGE_SIZE };
    // A page past the end is a 400.
    return page > 1 ? get(path, query).catch(nullOn(400)) : get(path, query);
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

/** @param {number} page @param {number} total */
function pager(page, total) {
  const last = Math.min(page * PAGE_SIZE, total);
  return listFooter(
    t("{first}–{last} of {total}", { first: (page - 1) * PAGE_SIZE + 1, last, total }),
    total > PAGE_SIZE && [
      button(t("Previous"), () => remember({ page: page - 1 }), "", { disabled: page === 1 }),
      button(t("Next"), () => remember({ page: page + 1 }), "", { disabled: last === total }),
    ],
  );
}

/** @template T @param {Column<T>} column @param {Wanted} wanted @returns {Column<T>} */
function sortable(column, wanted) {
  if (!column.sort) return column;
  const active = wanted.sort === column.sort;
  const sort = () => remember({ sort: column.sort, reverse: active ? !wanted.reverse : column.numeric, page: null });
  const arrow = active && (wanted.reverse ? " ↓" : " ↑");
  return {
    ...column,
    title: html`<button class="sort" aria-pressed=${active} onClick=${sort}>${column.title}${arrow}</button>`,
  };
}

/**
 * `inputs` are what `load` depends on besides the vhost and what is wanted.
 * @template T
 * @typedef {Layout<T> & import("../lib/live.js").LiveOptions &
 *   {load: (wanted: Wanted) => Promise<NumberedPage<T> | null>, searchLabel?: string}} List
 */

/** @template T @param {List<T>} options */
function searchableList({ load, inputs, everyMs, searchLabel = t("Search by name"), ...layout }) {
  const { search = "", page, sort, reverse } = currentQuery();
  /** @type {Wanted} */
  const wanted = {
    search: useSettled(search.trim()),
    page: Math.max(1, Number.parseInt(page ?? "", 10) || 1),
    sort,
    reverse: reverse === "true",
  };
  async function loadExistingPage() {
    const found = await load(wanted);
    if (found?.items.length || wanted.page === 1) return { found, page: wanted.page };
    return { found: await load({ ...wanted, page: 1 }), page: 1 };
  }
  const state = useLive(loadExistingPage, { inputs: [wanted, chosenVhost(), inputs], everyMs });
  const found = state.data?.found;
  const rows = table(found?.items ?? [], {
    ...layout,
    columns: layout.columns.map((column) => sortable(column, wanted)),
    nothing: wanted.search ? t("Nothing matches.") : layout.nothing,
  });
  return card(null, [
    html`<div class="toolbar">${searchBox(searchLabel, search, (text) => remember({ search: text, page: null }))}</div>`,
    status(state),
    state.data && [rows, found?.items.length ? pager(state.data.page, found.filtered_count) : null],
  ]);
}

/** @type {<T>(options: List<T>) => Child} */
export const list = component(searchableList);
