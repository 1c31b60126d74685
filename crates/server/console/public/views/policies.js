// Policies and operator policies, and the forms that create and change one.

import { create, get, nullOn, post, readForEditing } from "../lib/api.js";
import { component, keyed, useState } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { currentQuery, hrefWith } from "../lib/route.js";
import { hasTag } from "../lib/session.js";
import { within } from "../lib/vhost.js";
import { actButton, addButton } from "../ui/buttons.js";
import { ask, askAfterLoading } from "../ui/dialog.js";
import { input, select, sideBySide, vhostField } from "../ui/fields.js";
import { deleteButton, deleteTitle, lossesToPolicy } from "../ui/impact.js";
import { likelyMistakes, pairsField, readPairs, TYPED } from "../ui/pairs.js";
import { choices, code, facts, heading, nameText, note, pairList, tag, vhostTag } from "../ui/parts.js";
import { byName, list, pagedHere, vhostPicker } from "../ui/table.js";
import { USUAL_SETTINGS, USUAL_STREAM_SETTINGS } from "./queues.js";

/** @typedef {import("../ui/form.js").Values} Values */

const PRIORITY = { type: "number", required: true, min: Number.MIN_SAFE_INTEGER, max: Number.MAX_SAFE_INTEGER };

/** @returns {[string, string][]} */
const targets = () => [
  ["queues", t("Queues")],
  ["classic_queues", t("Classic queues")],
  ["quorum_queues", t("Quorum queues")],
  ["streams", t("Streams")],
  ["exchanges", t("Exchanges")],
  ["all", t("All")],
];

const policyFields = component((/** @type {{policy?: Policy}} */ { policy }) => {
  const [target, setTarget] = useState(policy?.["apply-to"] ?? "queues");
  return [
    input(
      t("Pattern"),
      "pattern",
      { required: policy?.pattern !== "", value: policy?.pattern, placeholder: "^orders\\." },
      note(t("A regular expression for the names it applies to.")),
    ),
    sideBySide(
      select(t("Applies to"), "target", targets(), target, setTarget),
      input(t("Priority"), "priority", { ...PRIORITY, value: policy?.priority ?? 0 }),
    ),
    pairsField({
      label: t("Settings"),
      name: "definition",
      subject: "policy",
      usual: target === "streams" ? USUAL_STREAM_SETTINGS : USUAL_SETTINGS,
      given: policy?.definition,
    }),
  ];
});

/** @param {Values} values */
const policyOf = ({ pattern, target, priority, definition }) => ({
  pattern,
  "apply-to": target,
  priority: Number(priority),
  definition: readPairs(definition),
});

/** @param {string[]} path @param {Values} values */
async function warnings(path, values) {
  const found = await likelyMistakes([values.name ?? "", values.pattern], {
    subject: "policy",
    pairs: values.definition,
  });
  // A policy that is wrong is refused when it is saved, after its likely mistakes have been pointed out.
  const impact = await post(["impact", ...path], policyOf(values), TYPED).catch(nullOn(400));
  if (!impact) return found;
  const name = impact.outranked_by;
  const outranked =
    name === null ? [] : [t("It would apply to no queue, since other policies such as “{name}” outrank it.", { name })];
  return [...found, ...outranked, ...lossesToPolicy(impact)];
}

/** @param {string} kind */
function addPolicy(kind) {
  ask({
    title: kind === "policies" ? t("New policy") : t("New operator policy"),
    fields: [sideBySide(input(t("Name"), "name", { required: true }), vhostField()), policyFields({})],
    action: t("Save"),
    done: t("Saved."),
    warn: (values) => warnings([kind, values.vhost, values.name], values),
    run: (values) => create([kind, values.vhost, values.name], policyOf(values), TYPED),
  });
}

/** @param {string[]} path @returns {Promise<import("../ui/dialog.js").Question>} */
async function policyEditor(path) {
  /** @type {import("../lib/api.js").Editable<Policy>} */
  const { value: policy, save } = await readForEditing(path);
  return {
    title: t("Edit “{name}”", { name: policy.name }),
    fields: [facts([[t("Vhost"), tag(policy.vhost)]]), policyFields({ policy })],
    action: t("Save"),
    done: t("Saved."),
    warn: (values) => warnings(path, values),
    run: (values) => save(policyOf(values), TYPED),
  };
}

/** @param {string} kind @param {Policy} policy */
function actions(kind, { vhost, name, pattern, definition }) {
  const path = [kind, vhost, name];
  return [
    actButton(t("Edit"), () => askAfterLoading(() => policyEditor(path)), "quiet"),
    deleteButton({
      title: deleteTitle(name),
      path,
      about: [
        [t("Vhost"), tag(vhost)],
        [t("Pattern"), code(pattern)],
        [t("Settings"), pairList(definition)],
      ],
      remark: t("Its settings stop applying at once."),
    }),
  ];
}

export function policiesView() {
  const operator = currentQuery().kind === "operator";
  const kind = operator ? "operator-policies" : "policies";
  /** @type {Column<Policy>[]} */
  const columns = [
    { title: t("Name"), cell: ({ name, vhost }) => [nameText(name), vhostTag(vhost)] },
    {
      title: t("Applies to"),
      cell: (policy) => [code(policy.pattern), note(new Map(targets()).get(policy["apply-to"]) ?? policy["apply-to"])],
    },
    { title: t("Settings"), minor: true, cell: ({ definition }) => pairList(definition) },
    { title: t("Priority"), numeric: true, minor: true, cell: ({ priority }) => priority },
    { title: "", cell: (policy) => actions(kind, policy) },
  ];
  const load = pagedHere(
    () => get(within(kind)),
    (/** @type {Policy} */ { name, pattern }) => `${name}\n${pattern}`,
  );
  return [
    heading(
      t("Policies"),
      t("Settings for every queue or exchange whose name matches."),
      vhostPicker(),
      addButton(t("New policy"), () => addPolicy(kind)),
    ),
    hasTag("administrator") &&
      choices("tabs", t("Policies"), [
        [t("Policies"), hrefWith({ kind: null }), !operator],
        [t("Operator policies"), hrefWith({ kind: "operator" }), operator],
      ]),
    // The rows of one kind must never stand beside the buttons of the other.
    keyed(kind, list({ columns, identify: byName, load, nothing: t("No policies yet.") })),
  ];
}
