// Users, their tags and their permissions.

import { create, get, readForEditing } from "../lib/api.js";
import { html, keyed } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { checkSession, session } from "../lib/session.js";
import { actButton, addButton, button } from "../ui/buttons.js";
import { ask, askAfterLoading } from "../ui/dialog.js";
import { checkbox, input, select, sideBySide } from "../ui/fields.js";
import { askToDelete, deleteButton, deleteTitle } from "../ui/impact.js";
import { likelyMistakes } from "../ui/pairs.js";
import { badge, chips, facts, heading, nameText, note, row, tag } from "../ui/parts.js";
import { list, pagedHere } from "../ui/table.js";

const TAGS = ["management", "policymaker", "monitoring", "administrator"];

/** @typedef {User & {permissions: Permission[]}} Account */
/** @typedef {import("../ui/form.js").Values} Values */

/** @param {string[]} held */
function tagsField(held) {
  const boxes = [...new Set([...TAGS, ...held])].map((name) => checkbox(name, `tag:${name}`, held.includes(name)));
  return html`<fieldset><legend>${t("Tags")}</legend>${row(boxes)}</fieldset>`;
}

/** Those that the user had keep their order. @param {Values} values @param {string[]} held */
const chosenTags = (values, held) => [...new Set([...held, ...TAGS])].filter((name) => `tag:${name}` in values);

/** @param {boolean} required @param {string} [hint] */
const passwordField = (required, hint) =>
  input(t("Password"), "password", { type: "password", required, autocomplete: "new-password" }, note(hint));

function addUser() {
  ask({
    title: t("New user"),
    fields: [input(t("User name"), "name", { required: true }), passwordField(true), tagsField([])],
    action: t("Save"),
    done: t("Saved."),
    warn: ({ name }) => likelyMistakes([name]),
    run: (values) => create(["users", values.name], { password: values.password, tags: chosenTags(values, []) }),
  });
}

/** @param {string} name @returns {Promise<import("../ui/dialog.js").Question>} */
async function userEditor(name) {
  /** @type {import("../lib/api.js").Editable<User>} */
  const { value: user, save } = await readForEditing(["users", name]);
  const demotesSelf = (/** @type {Values} */ values) => name === session.user?.name && !("tag:administrator" in values);
  return {
    title: t("Edit “{name}”", { name }),
    fields: [passwordField(false, t("Leave empty to keep the present one.")), tagsField(user.tags)],
    action: t("Save"),
    done: t("Saved."),
    warn: async (values) => (demotesSelf(values) ? [t("You will no longer be an administrator yourself.")] : []),
    run: (values) =>
      save({ password: values.password || undefined, tags: chosenTags(values, user.tags) }).then(checkSession),
  };
}

/** @param {Pick<Permission, "configure" | "write" | "read">} given */
const rightsFields = (given) => [
  sideBySide(
    input(t("Configure"), "configure", { value: given.configure }),
    input(t("Write"), "write", { value: given.write }),
    input(t("Read"), "read", { value: given.read }),
  ),
  note(t("Regular expressions for the names of queues and exchanges. An empty one allows nothing.")),
];

/** @param {string} name @param {string[]} vhosts those to which the user has no access yet */
function grantAccess(name, vhosts) {
  ask({
    title: t("Access for “{name}”", { name }),
    fields: [select(t("Vhost"), "vhost", vhosts), rightsFields({ configure: ".*", write: ".*", read: ".*" })],
    action: t("Save"),
    done: t("Saved."),
    warn: ({ configure, write, read }) => likelyMistakes([configure, write, read]),
    run: ({ vhost, ...rights }) => create(["permissions", vhost, name], rights),
  });
}

/** @param {string} name @param {string} vhost */
const revoke = (name, vhost) =>
  askToDelete({
    title: t("Revoke the access of “{name}”?", { name }),
    path: ["permissions", vhost, name],
    about: [[t("Vhost"), tag(vhost)]],
    action: t("Revoke"),
    done: t("Revoked."),
  });

/** @param {Permission} permission @returns {Promise<import("../ui/dialog.js").Question>} */
async function accessEditor({ user: name, vhost }) {
  /** @type {import("../lib/api.js").Editable<Permission>} */
  const { value, save } = await readForEditing(["permissions", vhost, name]);
  return {
    title: t("Access for “{name}”", { name }),
    fields: [
      facts([[t("Vhost"), tag(vhost)]]),
      rightsFields(value),
      note(t("A consumer that may no longer read is closed at once, and an auto-delete queue goes with its last one.")),
      row(actButton(t("Revoke all access to this vhost"), () => revoke(name, vhost), "danger")),
    ],
    action: t("Save"),
    warn: ({ configure, write, read }) => likelyMistakes([configure, write, read]),
    done: t("Saved."),
    run: save,
  };
}

/** @returns {Promise<Account[]>} */
async function accounts() {
  /** @type {[User[], Permission[]]} */
  const [users, permissions] = await Promise.all([get(["users"]), get(["permissions"])]);
  const byUser = Map.groupBy(permissions, ({ user }) => user);
  return users.map((user) => ({ ...user, permissions: byUser.get(user.name) ?? [] }));
}

/** @param {Account} account */
function access({ name, permissions }) {
  const granted = new Set(permissions.map(({ vhost }) => vhost));
  const others = session.vhosts.filter((vhost) => !granted.has(vhost));
  /** @param {Permission} permission */
  const chip = (permission) =>
    actButton(permission.vhost, () => askAfterLoading(() => accessEditor(permission)), "chip");
  return chips(
    permissions.map((permission) => keyed(permission.vhost, chip(permission))),
    others.length > 0 && button(t("Grant access"), () => grantAccess(name, others), "quiet"),
  );
}

/** @param {Account} account */
const actions = ({ name }) => [
  actButton(t("Edit"), () => askAfterLoading(() => userEditor(name)), "quiet"),
  deleteButton({
    title: deleteTitle(name),
    path: ["users", name],
    about: [[t("User"), nameText(name)]],
    remark: name === session.user?.name ? t("This is your own user, so you will be logged out.") : undefined,
  }),
];

export function usersView() {
  /** @type {Column<Account>[]} */
  const columns = [
    { title: t("Name"), cell: ({ name }) => nameText(name) },
    { title: t("Tags"), minor: true, cell: ({ tags }) => chips(tags.map((tag) => badge(tag))) },
    { title: t("Vhosts"), cell: access },
    { title: "", cell: actions },
  ];
  const nameOf = (/** @type {Account} */ { name }) => name;
  return [
    heading(t("Users"), t("Who may connect, and what they may do."), addButton(t("New user"), addUser)),
    list({ columns, identify: nameOf, load: pagedHere(accounts, nameOf), nothing: t("Nothing matches.") }),
  ];
}
