// Policies and operator policies, and the form that creates or changes one.

import { get, put } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { parsePairs, writePairs } from "../lib/pairs.js";
import { currentQuery, hrefWith } from "../lib/route.js";
import { hasTag } from "../lib/session.js";
import { ask, deleteButton } from "../ui/dialog.js";
import { input, pairsField, select, sideBySide, vhostField } from "../ui/form.js";
import { addButton, button, choices, heading, pairList, vhostTag } from "../ui/parts.js";
import { list, pagedHere, vhostPicker, within } from "../ui/table.js";
import { USUAL_SETTINGS } from "./queues.js";

/** @returns {[string, string][]} */
const targets = () => [
  ["queues", t("Queues")],
  ["classic_queues", t("Classic queues")],
  ["quorum_queues", t("Quorum queues")],
  ["exchanges", t("Exchanges")],
  ["all", t("All")],
];

/** @param {string} kind @param {Policy} [policy] */
function editPolicy(kind, policy) {
  ask({
    title: policy ? t("Edit “{name}”", { name: policy.name }) : t("New policy"),
    fields: [
      !policy && sideBySide(input(t("Name"), "name", { required: true }), vhostField()),
      input(
        t("Pattern"),
        "pattern",
        { required: true, value: policy?.pattern, placeholder: "^orders\\." },
        t("A regular expression for the names it applies to."),
      ),
      sideBySide(
        select(t("Applies to"), "target", targets(), policy?.["apply-to"]),
        input(t("Priority"), "priority", { type: "number", value: policy?.priority ?? 0 }),
      ),
      pairsField(t("Settings"), "definition", USUAL_SETTINGS, writePairs(policy?.definition ?? {})),
    ],
    action: t("Save"),
    done: t("Saved."),
    run(values) {
      const { vhost, name } = policy ?? values;
      return put([kind, vhost, name], {
        pattern: values.pattern,
        "apply-to": values.target,
        priority: Number(values.priority),
        definition: parsePairs(values.definition),
      });
    },
  });
}

export function policiesView() {
  const operator = currentQuery().kind === "operator";
  const kind = operator ? "operator-policies" : "policies";
  const path = within(kind);
  /** @type {Column<Policy>[]} */
  const columns = [
    { title: t("Name"), cell: ({ name, vhost }) => [h("bdi", "name", name), vhostTag(vhost)] },
    {
      title: t("Applies to"),
      cell: (policy) => [
        h("code", "", policy.pattern),
        h("small", "", new Map(targets()).get(policy["apply-to"]) ?? policy["apply-to"]),
      ],
    },
    { title: t("Settings"), minor: true, cell: ({ definition }) => pairList(definition) },
    { title: t("Priority"), numeric: true, minor: true, cell: ({ priority }) => priority },
    {
      title: "",
      cell: (policy) => [
        button(t("Edit"), () => editPolicy(kind, policy), "quiet"),
        deleteButton(policy.name, t("Its settings stop applying at once."), [kind, policy.vhost, policy.name]),
      ],
    },
  ];
  return [
    heading(
      t("Policies"),
      t("Settings for every queue or exchange whose name matches."),
      vhostPicker(),
      addButton(t("New policy"), () => editPolicy(kind)),
    ),
    hasTag("administrator") &&
      choices("tabs", t("Policies"), [
        [t("Policies"), hrefWith({ kind: null }), !operator],
        [t("Operator policies"), hrefWith({ kind: "operator" }), operator],
      ]),
    list({
      columns,
      load: pagedHere(
        () => get(path),
        (/** @type {Policy} */ { name }) => name,
      ),
      nothing: t("No policies yet."),
    }),
  ];
}
