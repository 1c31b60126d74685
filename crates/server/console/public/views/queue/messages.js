// Browses a queue's messages, and chooses some to replay or discard.

import { address } from "../../lib/api.js";
import { component, html } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { isStream } from "../../lib/queue.js";
import { button } from "../../ui/buttons.js";
import { card, row } from "../../ui/parts.js";
import { currentFilters, filterForm } from "../messages/filters.js";
import { scanResults, useScan } from "../messages/scan.js";
import { askToMove } from "./move.js";

/** @typedef {import("./view.js").Tab} Tab */

/** The buttons for the ticked messages. @param {Tab} tab */
function selectionActions({ path, queue, ticked, setTicked }) {
  const copies = isStream(queue);
  const choice = { path, copies, positions: [...ticked], after: () => setTicked(new Set()) };
  return [
    html`<span class="muted">${t("{n} selected:", { n: ticked.size })}</span>`,
    button(t("Untick all"), choice.after, "quiet"),
    !copies && button(t("Discard"), () => askToMove({ kind: "discard", ...choice }), "danger"),
    button(t("Replay"), () => askToMove({ kind: "replay", ...choice })),
  ];
}

/** Other buttons than those for a selection, and named otherwise, so that a lost tick never comes to mean "all". @param {Tab} tab */
function wholeActions({ path, queue }) {
  const filters = currentFilters();
  const copies = isStream(queue);
  /** @param {string} label @param {Query} query @param {string} file */
  const exportLink = (label, query, file) =>
    html`<a class="button quiet" href=${address([...path, "export"], query)} download=${file}>${label}</a>`;
  // The list shows kept dead letters unasked, and an export does not have them.
  const hasOthers = Boolean(queue.messages_kept) && !filters.state;
  return html`
    <span class="muted">${Object.keys(filters).length ? t("All matching messages:") : t("All messages:")}</span>
    ${exportLink(hasOthers ? t("Export without the kept") : t("Export"), filters, "messages.jsonl")}
    ${hasOthers && exportLink(t("Export the kept"), { ...filters, state: "kept" }, "kept.jsonl")}
    ${!copies && button(t("Discard all"), () => askToMove({ kind: "discard", path, filters }), "danger")}
    ${button(t("Replay all"), () => askToMove({ kind: "replay", path, filters, copies }))}`;
}

export const messagesTab = component((/** @type {Tab} */ tab) => {
  const { path, queue, ticked, setTicked } = tab;
  const state = useScan([...path, "messages"]);
  const onPage = state.data?.items.map(({ position }) => position) ?? [];
  const tickedOnPage = onPage.filter((position) => ticked.has(position)).length;

  /** @param {number[]} positions */
  const toggle = (positions) => (/** @type {Edit} */ event) => {
    const others = [...ticked].filter((position) => !positions.includes(position));
    setTicked(new Set(event.currentTarget.checked ? [...others, ...positions] : others));
  };
  /** @param {QueuedMessage} message */
  const tick = ({ position }) =>
    html`<input type="checkbox" checked=${ticked.has(position)} onChange=${toggle([position])}
      aria-label=${t("Select message {position}", { position: String(position) })} />`;

  const toolbar = html`
    <div class="toolbar">
      <label class="check">
        <input type="checkbox" onChange=${toggle(onPage)} checked=${tickedOnPage > 0 && tickedOnPage === onPage.length}
          indeterminate=${tickedOnPage > 0 && tickedOnPage < onPage.length} />
        ${t("Select page")}
      </label>
      ${row(ticked.size > 0 && selectionActions(tab), !ticked.size && onPage.length > 0 && wholeActions(tab))}
    </div>`;
  return [filterForm(state.reload, queue), card(null, [toolbar, scanResults(state, queue.vhost, tick)])];
});
