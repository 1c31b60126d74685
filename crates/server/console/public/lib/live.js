// Keeps the parts of the present view up to date.

import { ApiError, explain } from "./api.js";
import { h, patch } from "./dom.js";
import { t } from "./i18n.js";

const REFRESH_MS = 5000;

let view = new AbortController();
/** @type {Set<() => Promise<void>>} */
const reloads = new Set();

/** Aborts when the user leaves the present view. */
export const viewSignal = () => view.signal;

export function endView() {
  view.abort();
  view = new AbortController();
  reloads.clear();
}

/** Reloads every part of the view, as after a change. */
export function refresh() {
  for (const reload of reloads) reload();
}

/**
 * Runs `load` now and every few seconds, and gives the newest answer to `show`.
 * `status` is an element that says when it failed.
 * @template T
 * @param {() => Promise<T>} load @param {(answer: T) => void} show
 * @param {{once?: boolean}} [options] `once` is for what is costly, or must hold still
 */
export function watch(load, show, { once = false } = {}) {
  const signal = viewSignal();
  const status = h("div", "status", h("p", "loading", t("Loading…")));
  let latest = 0;
  let timer = 0;
  let shown = false;

  /** @param {boolean} again */
  function schedule(again) {
    if (again) timer = window.setTimeout(() => (document.hidden ? schedule(true) : reload()), REFRESH_MS);
  }

  async function reload() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const outdated = () => turn !== latest || signal.aborted;
    try {
      const answer = await load();
      if (outdated()) return;
      show(answer);
      shown = true;
      patch(status);
      schedule(!once);
    } catch (error) {
      if (outdated()) return;
      const unreachable = error instanceof ApiError && error.status === 0;
      // The banner already says that the broker is gone, and the last figures are still worth seeing.
      patch(status, !(unreachable && shown) && h("p", { class: "notice bad", role: "alert" }, explain(error)));
      schedule(!once || unreachable);
    }
  }

  reloads.add(reload);
  reload();
  return { status, reload };
}

/** An element that shows what `render` last returned. @param {() => Promise<Child>} render @param {{once?: boolean}} [options] */
export function live(render, options) {
  const content = h("div", "contents");
  const { status, reload } = watch(render, (children) => patch(content, children), options);
  return Object.assign(h("div", "contents", status, content), { reload });
}
