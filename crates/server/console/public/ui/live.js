// Shows data that is loaded from the broker, and says when it could not be.

import { hasCode, isExplainedElsewhere } from "../lib/api.js";
import { component, html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { useLive } from "../lib/live.js";
import { explain } from "../lib/refusals.js";
import { empty, notice } from "./parts.js";

/** Says that there is nothing to show yet, or why the last load failed. @param {import("../lib/live.js").Live<unknown>} state */
export function status({ data, error, pending }, waiting = t("Loading…")) {
  const shown = data !== undefined;
  if (pending) return html`<p class="loading ${shown ? "unseen" : ""}">${waiting}</p>`;
  if (!error || (shown && isExplainedElsewhere(error))) return null;
  if (hasCode(error, "no_leader")) return empty(t("Waiting for the cluster to have a leader…"));
  return html`<div class="status" role="alert">${notice("bad", explain(error))}</div>`;
}

const loaded = component((/** @type {{use: () => Child}} */ { use }) => use());

/**
 * @template T @param {(signal: AbortSignal) => Promise<T>} load @param {(data: T) => Child} show
 * @param {import("../lib/live.js").LiveOptions} [options]
 */
export const live = (load, show, options) =>
  loaded({
    use() {
      const state = useLive(load, options);
      return [status(state), state.data !== undefined && show(state.data)];
    },
  });
