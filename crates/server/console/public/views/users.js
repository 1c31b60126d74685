// Users, their tags and their permissions.

import { get, nullOn, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { ask, deleteButton } from "../ui/dialog.js";
import { checkbox, input, sideBySide, vhostField } from "../ui/form.js";
import { addButton, badge, button, heading } from "../ui/parts.js";
import { list, pagedHere } from "../ui/table.js";

const TAGS = ["management", "policymaker", "monitoring", "administrator"];

/** @typedef {User & {permissions: Permission[]}} Account */

/** @param {User} [user] */
function editUser(user) {
  const tags = [...new Set([...TAGS, ...(user?.tags ?? [])])];
  ask({
    title: user ? t("Edit “{name}”", { name: user.name }) : t("New user"),
    fields: [
      !user && input(t("User name"), "name", { required: true }),
      input(
        t("Password"),
        "password",
        { type: "password", required: !user, autocomplete: "new-password" },
        user && t("Leave empty to keep the present one."),
      ),
      h(
        "fieldset",
        "",
        h("legend", "", t("Tags")),
        h(
          "div",
          "row",
          tags.map((tag) => checkbox(tag, `tag:${tag}`, user?.tags.includes(tag))),
        ),
      ),
    ],
    action: t("Save"),
    done: t("Saved."),
    async run(values) {
      const path = ["users", user?.name ?? values.name];
      if (!user && (await get(path).catch(nullOn(404)))) throw new Error(t("A user with this name exists already."));
      const chosen = tags.filter((tag) => `tag:${tag}` in values);
      await put(path, { password: values.password || undefined, tags: chosen.join(",") });
    },
  });
}

/** @param {string} name @param {Permission} [given] */
function editPermission(name, given) {
  /** @param {string} label @param {"configure" | "write" | "read"} right */
  const pattern = (label, right) => input(label, right, { value: given?.[right] ?? ".*" });
  ask({
    title: t("Access for “{name}”", { name }),
    fields: [
      given ? h("p", "", t("Vhost"), " ", h("bdi", "tag", given.vhost)) : vhostField(),
      sideBySide(pattern(t("Configure"), "configure"), pattern(t("Write"), "write"), pattern(t("Read"), "read")),
      h("small", "", t("Regular expressions for the names of queues and exchanges. An empty one allows nothing.")),
      given && checkbox(t("Revoke all access to this vhost"), "revoke"),
    ],
    action: t("Save"),
    done: t("Saved."),
    run({ vhost, configure, write, read, revoke }) {
      const path = ["permissions", given?.vhost ?? vhost, name];
      return revoke ? remove(path) : put(path, { configure, write, read });
    },
  });
}

/** @returns {Promise<Account[]>} */
async function accounts() {
  /** @type {[User[], Permission[]]} */
  const [users, permissions] = await Promise.all([get(["users"]), get(["permissions"])]);
  return users.map((user) => ({
    ...user,
    permissions: permissions.filter((permission) => permission.user === user.name),
  }));
}

export function usersView() {
  /** @param {Account} account */
  const access = ({ name, permissions }) =>
    h(
      "span",
      "chips",
      permissions.map((permission) => button(permission.vhost, () => editPermission(name, permission), "chip")),
      button(t("Grant access"), () => editPermission(name), "quiet"),
    );
  /** @type {Column<Account>[]} */
  const columns = [
    { title: t("Name"), cell: ({ name }) => h("bdi", "name", name) },
    { title: t("Tags"), minor: true, cell: ({ tags }) => tags.map((tag) => badge(tag)) },
    { title: t("Vhosts"), cell: access },
    {
      title: "",
      cell: (user) => [
        button(t("Edit"), () => editUser(user), "quiet"),
        deleteButton(user.name, t("The user’s connections are closed."), ["users", user.name]),
      ],
    },
  ];
  return [
    heading(
      t("Users"),
      t("Who may connect, and what they may do."),
      addButton(t("New user"), () => editUser()),
    ),
    list({ columns, load: pagedHere(accounts, ({ name }) => name), nothing: t("Nothing matches."), once: true }),
  ];
}
