// Overrides the limits of one key of a fair queue, pauses it, or ends all that.

import { get, put, remove } from "../../lib/api.js";
import { exactDuration } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { refresh } from "../../lib/live.js";
import { translate } from "../../lib/refusals.js";
import { actButton } from "../../ui/buttons.js";
import { askAfterLoading } from "../../ui/dialog.js";
import { input, sideBySide } from "../../ui/fields.js";
import { keyName, whoAsked } from "../../ui/holds.js";
import { facts, nameText, pairList, paragraph, paragraphs } from "../../ui/parts.js";
import { periodOf } from "./rate.js";

/** @typedef {import("../../ui/dialog.js").Question} Question */

/** The key goes in the query, since a path cannot hold an empty one, or one of dots. @param {string[]} path @param {FairKey} shown @returns {Promise<FairKey>} */
const read = (path, { key }) => get(path, { key });

/** @param {string[]} path @param {FairKey} key @param {Parameters<typeof facts>[0]} more */
const about = (path, { key }, ...more) => facts([[t("Queue"), nameText(path[2])], [t("Key"), keyName(key)], ...more]);

/** @param {string[]} path @param {FairKey} shown */
async function refuseIfChanged(path, shown) {
  if (JSON.stringify((await read(path, shown)).overrides) === JSON.stringify(shown.overrides)) return;
  throw new Error(translate({ code: "changed", reason: "" }));
}

/** @param {string[]} path @param {FairKey} shown @returns {Promise<Question>} */
async function limitsEditor(path, shown) {
  /** @type {[FairKey, QueueSettings]} */
  const [key, settings] = await Promise.all([read(path, shown), get([...path.slice(0, 3), "settings"])]);
  const setting = (/** @type {string} */ name) =>
    Number(settings.items.find((item) => item.key === name)?.value) || null;
  /** @param {string} label @param {"rate-limit" | "max-in-flight"} name */
  const field = (label, name) =>
    input(label, name, {
      type: "number",
      min: 1,
      value: key.overrides[name],
      placeholder: setting(`key-${name}`) ?? t("Unlimited"),
    });
  const time = exactDuration(periodOf(settings));
  return {
    title: t("Limits of one key"),
    fields: [
      about(path, key),
      paragraph(t("An empty field leaves the limit that every key has. The queue’s own limits apply as well.")),
      sideBySide(field(t("Messages per {time}", { time }), "rate-limit"), field(t("Most in flight"), "max-in-flight")),
    ],
    action: t("Save"),
    done: t("Saved."),
    async run(values) {
      await refuseIfChanged(path, key);
      const limits = {
        "rate-limit": Number(values["rate-limit"]) || undefined,
        "max-in-flight": Number(values["max-in-flight"]) || undefined,
      };
      await put(path, { ...key.overrides, ...limits }, { key: key.key });
    },
  };
}

/** @param {string[]} path @param {FairKey} shown @returns {Promise<Question>} */
async function resetQuestion(path, shown) {
  const key = await read(path, shown);
  const hasOverrides = Object.keys(key.overrides).length > 0;
  return {
    title: t("Reset this key?"),
    fields: [
      about(path, key, [t("Override"), hasOverrides ? pairList(key.overrides) : null]),
      paragraphs([
        key.retry_after && whoAsked(key.retry_after),
        t("Its overrides, its pause and any wait end. Its messages stay."),
      ]),
    ],
    action: t("Reset"),
    done: t("The key is served like any other."),
    run: () => refuseIfChanged(path, key).then(() => remove(path, { key: key.key })),
  };
}

/** A PUT replaces all overrides, so the others are read first. @param {string[]} path @param {FairKey} shown */
async function pauseOrResume(path, shown) {
  const { overrides } = await read(path, shown);
  await put(path, { ...overrides, paused: !shown.paused }, { key: shown.key });
}

/** @param {string[]} path that of the queue's keys @param {FairKey} key */
export const keyActions = (path, key) => [
  actButton(t("Limits"), () => askAfterLoading(() => limitsEditor(path, key)), "quiet"),
  actButton(key.paused ? t("Resume") : t("Pause"), () => pauseOrResume(path, key).finally(refresh), "quiet"),
  (key.retry_after || Object.keys(key.overrides).length > 0) &&
    actButton(t("Reset"), () => askAfterLoading(() => resetQuestion(path, key)), "quiet danger"),
];
