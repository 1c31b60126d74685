// Says what a vhost's trace keeps, and turns it on and off.

import { get, put, remove } from "../../lib/api.js";
import { bytes, DAY_MS, exactDuration } from "../../lib/format.js";
import { sentences, t } from "../../lib/i18n.js";
import { translate } from "../../lib/refusals.js";
import { hasTag } from "../../lib/session.js";
import { actButton, button } from "../../ui/buttons.js";
import { ask, askAfterLoading } from "../../ui/dialog.js";
import { durationFields, durationOf, input } from "../../ui/fields.js";
import { facts, note, notice, paragraph, tag } from "../../ui/parts.js";

const MIB = 1024 * 1024;

/** @param {string} vhost */
const pathOf = (vhost) => ["vhosts", vhost, "trace"];

/** @param {string} vhost @returns {Promise<TraceSettings>} */
export const loadSettings = (vhost) => get(pathOf(vhost));

/** @param {TraceSettings} settings */
export function describeSettings({ enabled, keep_ms = 0, max_bytes, bytes: used, pattern }) {
  if (!enabled) return t("The trace of this vhost is off, so nothing is recorded.");
  return sentences(
    t("Events are kept for {time}, and take {used} of at most {size}.", {
      time: exactDuration(keep_ms),
      used: bytes(used),
      size: bytes(max_bytes),
    }),
    pattern && t("Only queues that match “{pattern}” are traced.", { pattern }),
  );
}

/** @param {TraceSettings} settings */
const whatIsSet = ({ keep_ms, max_bytes, pattern }) => JSON.stringify([keep_ms, max_bytes, pattern]);

/** @param {string} vhost @returns {Promise<import("../../ui/dialog.js").Question>} */
async function editor(vhost) {
  const old = await loadSettings(vhost);
  const { enabled, keep_ms = DAY_MS, max_bytes, pattern } = old;
  /** @param {import("../../ui/form.js").Values} values */
  const settingsOf = (values) => ({
    keep_ms: durationOf(values, "keep"),
    max_bytes: Math.round(Number(values.size) * MIB) || undefined,
    pattern: values.pattern,
  });
  return {
    title: t("Trace of “{name}”", { name: vhost }),
    fields: [
      paragraph(
        t(
          "It records what happens to each message that has an id, without its body. That slows the queues that it covers.",
        ),
      ),
      durationFields(t("Keep events for"), "keep", keep_ms),
      input(t("Most disk space (MiB)"), "size", {
        type: "number",
        min: 1,
        step: "any",
        value: max_bytes && max_bytes / MIB,
        placeholder: t("Default"),
      }),
      input(
        t("Queues"),
        "pattern",
        { value: pattern, placeholder: t("All") },
        note(t("A regular expression for the names it applies to.")),
      ),
    ],
    action: enabled ? t("Save") : t("Turn on"),
    done: t("Saved."),
    async warn(values) {
      const given = settingsOf(values);
      const keepsLess = given.keep_ms < keep_ms || (given.max_bytes ?? 0) < (max_bytes ?? 0);
      return enabled && keepsLess ? [t("Events beyond the new limits are deleted for good.")] : [];
    },
    async run(values) {
      if (whatIsSet(await loadSettings(vhost)) !== whatIsSet(old)) {
        throw new Error(translate({ code: "changed", reason: "" }));
      }
      await put(pathOf(vhost), settingsOf(values));
    },
  };
}

/** @param {string} vhost */
const turnOff = (vhost) =>
  ask({
    title: t("Turn the trace off?"),
    fields: [facts([[t("Vhost"), tag(vhost)]]), notice("bad", t("All its events are deleted for good."))],
    action: t("Turn off"),
    danger: true,
    done: t("Saved."),
    run: () => remove(pathOf(vhost)),
  });

/** @param {string} vhost @param {TraceSettings} settings */
export function switches(vhost, { enabled }) {
  if (!hasTag("policymaker")) return null;
  const edit = () => askAfterLoading(() => editor(vhost));
  return enabled
    ? [actButton(t("Settings"), edit), button(t("Turn off"), () => turnOff(vhost), "danger")]
    : actButton(t("Turn on"), edit, "primary");
}
