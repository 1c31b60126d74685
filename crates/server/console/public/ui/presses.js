// Makes one gesture one act: a double click, a double tap or a held key neither repeats it nor starts the next.

import { useLayoutEffect, useRef, useState } from "../lib/html.js";

/** A little more than the usual limit of a double click. */
const DOUBLE_CLICK_MS = 600;
const DOUBLE_CLICK_PX = 12;

/**
 * A control that acts is not ready while it acts, nor just after it has acted, appeared or changed its meaning, since a
 * press that comes then was meant for what was there before. `allow` ends that wait, as typing does.
 * @param {unknown} meaning
 */
export function usePressGuard(meaning) {
  const [phase, showPhase] = useState(/** @type {"waiting" | "ready" | "busy"} */ ("waiting"));
  // Two presses can come before the page is drawn again, so the phase that counts is kept here.
  const now = useRef({ phase, timer: 0 }).current;

  /** @param {typeof phase} next */
  function enter(next) {
    clearTimeout(now.timer);
    now.phase = next;
    showPhase(next);
    if (next === "waiting") now.timer = window.setTimeout(() => enter("ready"), DOUBLE_CLICK_MS);
  }
  useLayoutEffect(() => {
    if (now.phase !== "busy") enter("waiting");
  }, [meaning]);

  return {
    /** Unlike `disabled`, these let a button keep the focus. */
    attributes: { "aria-disabled": phase !== "ready", "aria-busy": phase === "busy" },
    allow() {
      if (now.phase === "waiting") enter("ready");
    },
    /** @param {() => unknown} act */
    async press(act) {
      if (now.phase !== "ready") return;
      enter("busy");
      try {
        await act();
      } finally {
        enter("waiting");
      }
    },
  };
}

/** Drops the second half of a double click that lands on something new, such as what a dialog covered, and a held Enter. */
export function dropStrayPresses() {
  /** @type {{control: Element, event: MouseEvent} | null} */
  let last = null;

  /** @param {MouseEvent} event @param {Element | null} control */
  function isStray(event, control) {
    // A guarded control keeps its own time, but the system may allow a slower double click than it does.
    if (control?.hasAttribute("aria-disabled")) return event.detail > 1;
    if (!last || control === last.control) return false;
    const distance = Math.hypot(event.clientX - last.event.clientX, event.clientY - last.event.clientY);
    return event.detail > 1 || (event.timeStamp - last.event.timeStamp < DOUBLE_CLICK_MS && distance < DOUBLE_CLICK_PX);
  }

  /** @param {MouseEvent} event */
  function onClick(event) {
    // A click without a count comes from the keyboard or from a script.
    if (!event.detail || !(event.target instanceof Element)) return;
    const control = event.target.closest("button, a");
    if (isStray(event, control)) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      last = control && { control, event };
    }
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  }

  // Two clicks with typing between them are no double click.
  addEventListener("input", () => {
    last = null;
  });
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", onKey, { capture: true });
}
