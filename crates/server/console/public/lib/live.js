// Keeps the data of the present view up to date.

import { isTemporary } from "./api.js";
import { useLayoutEffect, useRef, useState } from "./html.js";
import { session } from "./session.js";

const REFRESH_MS = 5000;
const RETRY_MS = 2000;

/** @type {Set<() => void>} */
const reloads = new Set();

/** Reloads every part of the view, as after a change. */
export function refresh() {
  for (const reload of reloads) reload();
}

/**
 * `data` is the last answer, and `error` says why there is no newer one. `pending` holds until the present inputs have
 * had an answer.
 * @template T @typedef {{data?: T, error?: unknown, pending: boolean, reload: () => void}} Live
 */

/**
 * `inputs` are what `load` depends on. `everyMs` is the pause between loads, or null for what is costly or must hold
 * still.
 * @typedef {{inputs?: unknown, everyMs?: number | null}} LiveOptions
 */

/**
 * Runs `load` now, when its inputs change, and at intervals. Only the newest run counts, and older ones are told to stop.
 * A long load may `show` what it has so far. The intervals end with an answer that `isFinal`.
 * @template T @param {(signal: AbortSignal, show: (partial: T) => void) => Promise<T>} load
 * @param {LiveOptions & {isFinal?: (data: T) => boolean}} [options] @returns {Live<T>}
 */
export function useLive(load, { inputs = null, everyMs = REFRESH_MS, isFinal } = {}) {
  const subject = JSON.stringify(inputs);
  const [state, setState] = useState(/** @type {{data?: T, error?: unknown, subject?: string}} */ ({}));
  const [round, setRound] = useState(0);
  const reload = useRef(() => setRound((n) => n + 1)).current;

  useLayoutEffect(() => {
    reloads.add(reload);
    return () => void reloads.delete(reload);
  }, []);

  useLayoutEffect(() => {
    const run = new AbortController();
    let timer = 0;
    /** @param {number | null} ms */
    function later(ms) {
      if (ms !== null) timer = window.setTimeout(() => (document.hidden || session.ended ? later(ms) : poll()), ms);
    }
    /** @param {T} data */
    function show(data) {
      if (!run.signal.aborted) setState({ data, subject });
    }
    async function poll() {
      try {
        const data = await load(run.signal, show);
        show(data);
        if (!run.signal.aborted && !isFinal?.(data)) later(everyMs);
      } catch (error) {
        if (run.signal.aborted) return;
        // The last figures are worth seeing through an outage, but not those of something else, or of what is gone.
        const temporary = isTemporary(error);
        setState((last) => ({ data: temporary && last.subject === subject ? last.data : undefined, error, subject }));
        later(temporary ? Math.min(everyMs ?? RETRY_MS, RETRY_MS) : everyMs);
      }
    }
    poll();
    return () => {
      run.abort();
      clearTimeout(timer);
    };
  }, [subject, everyMs, round]);

  return { data: state.data, error: state.error, pending: state.subject !== subject, reload };
}

const TYPING_PAUSE_MS = 200;

/** `text` as it was when the typing last paused. @param {string} text */
export function useSettled(text) {
  const [settled, setSettled] = useState(text);
  useLayoutEffect(() => {
    const timer = setTimeout(() => setSettled(text), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [text]);
  return settled;
}
