// Confirms a deletion. The broker says what will go with it, and refuses if that has changed since.

import { get, hasCode, isBuiltIn, remove } from "../lib/api.js";
import { component, html, useCleanup, useState } from "../lib/html.js";
import { quotedList, sentences, t } from "../lib/i18n.js";
import { refresh, useLive } from "../lib/live.js";
import { translate } from "../lib/refusals.js";
import { button } from "./buttons.js";
import { backButton, openDialog, step } from "./dialog.js";
import { form, panel } from "./form.js";
import { status } from "./live.js";
import { exchangeLabel, facts, note, notice, paragraph } from "./parts.js";
import { toast } from "./toasts.js";

const NAMED = 8;

/** The kinds of messages that an act can destroy. @type {[keyof Impact["totals"], import("../lib/i18n.js").Phrase][]} */
const LOSSES = [
  ["messages_ready", "{n} waiting message|{n} waiting messages"],
  ["messages_retrying", "{n} message that waits for a retry|{n} messages that wait for a retry"],
  ["messages_unacknowledged", "{n} message that a consumer holds|{n} messages that consumers hold"],
  ["messages_kept", "{n} kept dead letter|{n} kept dead letters"],
  [
    "messages_displaced",
    "up to {n} message that new limits drop or dead-letter|up to {n} messages that new limits drop or dead-letter",
  ],
  ["messages_scheduled", "{n} scheduled message|{n} scheduled messages"],
];

/** @type {typeof LOSSES} */
const DEFINITIONS = [
  ["bindings", "{n} binding|{n} bindings"],
  ["policies", "{n} policy|{n} policies"],
  ["permissions", "{n} permission|{n} permissions"],
];

/** @param {Impact} impact @param {typeof LOSSES} kinds */
const counted = ({ totals }, kinds) =>
  kinds.filter(([kind]) => totals[kind] > 0).map(([kind, phrase]) => t(phrase, { n: totals[kind] }));

/** @param {string[]} names @param {number} total */
function someOf(names, total) {
  const more = total - Math.min(names.length, NAMED);
  return quotedList(names.slice(0, NAMED)) + (more > 0 ? ` ${t("and {n} more", { n: more })}` : "");
}

/** @param {Impact["queues"]} objects @param {number} total @param {import("../lib/i18n.js").Phrase} phrase */
function deleted(objects, total, phrase) {
  const going = objects.filter(({ why }) => why !== "emptied");
  const names = someOf(
    going.map(({ name }) => exchangeLabel(name)),
    total,
  );
  const reasons = [
    going.some(({ why }) => why === "exclusive") && note(t("An exclusive queue goes with its connection.")),
    going.some(({ why }) => why === "auto_delete") && note(t("An auto-delete one goes when nothing uses it any more.")),
  ];
  return total > 0 && [t(phrase, { n: total, names }), reasons];
}

/** @param {Impact} impact */
function whatGoes(impact) {
  const { totals, queues, exchanges } = impact;
  const losses = counted(impact, LOSSES);
  const ownFirst = exchanges.toSorted((a, b) => Number(isBuiltIn(a.name)) - Number(isBuiltIn(b.name)));
  const items = [
    ...losses.map((loss) => html`<strong>${loss}</strong>`),
    deleted(queues, totals.queues, "The queue {names}|{n} queues: {names}"),
    deleted(ownFirst, totals.exchanges, "The exchange {names}|{n} exchanges: {names}"),
    ...counted(impact, DEFINITIONS),
  ].filter(Boolean);
  const list = html`<ul class="bullets">${items.map((item) => html`<li>${item}</li>`)}</ul>`;
  return items.length > 0 && notice(losses.length ? "bad" : "warn", paragraph(t("Deleted for good:")), list);
}

/** @param {Impact} impact */
function whatElseHappens(impact) {
  const { connections: closed, consumers, messages_requeued: n } = impact.totals;
  const emptied = impact.queues.filter(({ why }) => why === "emptied").map(({ name }) => name);
  const clients = impact.connections.map(({ client_name, name }) => client_name || name);
  return sentences(
    counted(impact, LOSSES).length
      ? emptied.length > 0 && t("The messages are in {names}.", { names: someOf(emptied, emptied.length) })
      : t("No message is lost at present."),
    closed > 0 &&
      t("The connection {names} is closed.|{n} connections are closed: {names}.", {
        n: closed,
        names: someOf(clients, closed),
      }),
    consumers > 0 && t("{n} consumer is cancelled.|{n} consumers are cancelled.", { n: consumers }),
    n > 0 && t("{n} held message goes back to its queue.|{n} held messages go back to their queues.", { n }),
  );
}

/** Warnings of what saving a policy would take. They name no count, which would change between two presses. @param {Pick<Impact, "queues">} impact */
export function lossesToPolicy({ queues }) {
  /** @type {["messages_displaced" | "messages_kept", import("../lib/i18n.js").Phrase][]} */
  const kinds = [
    ["messages_displaced", "The new limits drop or dead-letter messages that are waiting in {names}."],
    ["messages_kept", "The dead letters that are kept in {names} are dropped."],
  ];
  return kinds.flatMap(([kind, phrase]) => {
    const names = queues.filter((queue) => queue[kind]).map(({ name }) => name);
    return names.length ? [t(phrase, { names: someOf(names.toSorted(), names.length) })] : [];
  });
}

/**
 * `path` is that of the DELETE. `about` says which object is meant, and `remark` what the broker's list cannot.
 * @typedef {{title: string, path: string[], about: Parameters<typeof facts>[0], remark?: string, action?: string,
 *   done?: string, after?: () => unknown}} Deletion
 */

const confirmation = component((/** @type {Deletion & {close: () => void}} */ deletion) => {
  const { path, about, remark, action = t("Delete"), done = t("Deleted."), after, close } = deletion;
  const load = () => /** @type {Promise<Impact>} */ (get(["impact", ...path]));
  // However it ends, the page behind may be out of date: what it listed may have been gone already.
  useCleanup(refresh);
  const [round, setRound] = useState(0);
  // It holds still, so that what is confirmed is what was read.
  const state = useLive(load, { inputs: round, everyMs: null });
  const impact = state.pending ? undefined : state.data;
  if (!impact) return step("loading", panel([facts(about), status({ ...state, data: undefined })], backButton(close)));
  if (impact.refusal) {
    return step("refused", panel([facts(about), notice("bad", translate(impact.refusal))], backButton(close)));
  }

  const submit = async () => {
    // Counts that have grown are shown once more, and only once, or a busy queue could never be purged.
    const { totals } = round ? impact : await load();
    if (LOSSES.some(([kind]) => totals[kind] > impact.totals[kind])) return setRound(round + 1);
    try {
      await remove(path, { confirm: impact.token });
    } catch (error) {
      if (hasCode(error, "impact_changed")) return setRound(round + 1);
      throw error;
    }
    close();
    toast(done);
    after?.();
  };
  const fields = [
    round > 0 &&
      notice(
        "warn",
        t(
          "Nothing was done, because more would go than was shown. This is how it stands now. Messages that still arrive go too.",
        ),
      ),
    facts(about),
    whatGoes(impact),
    paragraph(sentences(whatElseHappens(impact), remark)),
  ];
  return step(
    [impact.token, impact.totals],
    form({ fields, action, style: "destroy", others: backButton(close), submit }),
  );
});

/** @param {Deletion} deletion */
export const askToDelete = (deletion) => openDialog(deletion.title, (close) => confirmation({ ...deletion, close }));

/** @param {string} name */
export const deleteTitle = (name) => t("Delete “{name}”?", { name });

/** A table row's button for `askToDelete`. @param {Deletion} deletion */
export const deleteButton = (deletion) => button(t("Delete"), () => askToDelete(deletion), "quiet danger");
