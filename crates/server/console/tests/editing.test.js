// Creating never overwrites, and editing never writes stale data.

import assert from "node:assert/strict";
import { later } from "./stage/broker.js";
import { scenario } from "./stage/scenario.js";

const EXISTS = "One with this name exists already";
const CHANGED = "Somebody has changed this since you opened it";

scenario("a new policy, vhost, user or queue does not replace one of that name", async ({ broker, ui }) => {
  await broker.policy("taken", "^a", { "max-length": 5 });
  await broker.api("PUT", ["vhosts", "taken"], { description: "the first" });
  await broker.api("PUT", ["users", "taken"], { password: "secret", tags: "management" });
  await broker.declare("taken");
  const everything = () => broker.request("GET", ["definitions"]);
  const before = await everything();
  const forms = [
    ["policies", "New policy", { Name: "taken", Pattern: "^b" }, "Save"],
    ["vhosts", "New vhost", { Name: "taken" }, "Create"],
    ["users", "New user", { "User name": "taken", Password: "other" }, "Save"],
    ["queues", "New queue", { Name: "taken" }, "Create"],
  ];
  for (const [path, opener, values, action] of forms) {
    await ui.visit(path);
    await ui.press(opener);
    for (const [label, value] of Object.entries(values)) await ui.field(label).fill(value);
    if (path === "policies") await ui.addLine("max-length", "9");
    await ui.press(action);
    await ui.shown(EXISTS);
  }
  assert.equal(await everything(), before);
});

scenario("granting access does not widen rights that exist", async ({ broker, ui }) => {
  const narrow = { configure: "", write: "", read: "^reports$" };
  await broker.api("PUT", ["users", "ops"], { password: "secret", tags: "" });
  await ui.visit("users");
  await ui.press("Grant access", ui.row("ops"));
  await broker.api("PUT", ["permissions", "/", "ops"], narrow);
  await ui.press("Save");
  await ui.shown(EXISTS);
  assert.deepEqual(await broker.api("GET", ["permissions", "/", "ops"]), { user: "ops", vhost: "/", ...narrow });
  await ui.press("Back");
  await ui.button("Grant access", ui.row("ops")).waitFor({ state: "detached" });
});

scenario("a stale page gives back no tag, and editing keeps the password", async ({ broker, ui }) => {
  const path = ["users", "ops"];
  await broker.api("PUT", path, { password: "secret", tags: "administrator" });
  await ui.visit("users");
  await ui.press("Edit", ui.row("ops"));
  await ui.dialog.waitFor();
  await broker.api("PUT", path, { tags: "management" });
  const demoted = await broker.api("GET", path);
  await ui.press("Save");
  await ui.shown(CHANGED);
  assert.deepEqual(await broker.api("GET", path), demoted);

  await ui.press("Back");
  await ui.press("Edit", ui.row("ops"));
  await ui.field("monitoring").check();
  await ui.press("Save");
  await ui.shown("Saved.");
  assert.deepEqual(await broker.api("GET", path), { ...demoted, tags: ["management", "monitoring"] });
});

scenario("of two tabs that edit one policy, the second is refused", async ({ broker, ui, newTab }) => {
  await broker.policy("cap", "^a", { "max-length": 5 });
  const tabs = [ui, await newTab()];
  for (const [index, tab] of tabs.entries()) {
    await tab.visit("policies");
    await tab.press("Edit");
    await tab.field("Priority").fill(String(index + 1));
  }
  await tabs[0].press("Save");
  await tabs[0].shown("Saved.");
  await tabs[1].press("Save");
  await tabs[1].shown(CHANGED);
  assert.equal((await broker.api("GET", ["policies", "/", "cap"])).priority, 1);
});

scenario("a policy that is saved unchanged stays as it is", async ({ broker, ui }) => {
  const path = ["policies", "/", "odd"];
  const definition = {
    "max-length": 1,
    "dead-letter-exchange": "",
    "dead-letter-routing-key": "1001",
    "delayed-retry-multiplier": 1.5,
    "message-deduplication": true,
  };
  await broker.api("PUT", path, { pattern: ".*", "apply-to": "streams", priority: -3, definition });
  const before = await broker.api("GET", path);
  await ui.visit("policies");
  await ui.press("Edit");
  await ui.press("Save");
  await ui.shown("Saved.");
  assert.deepEqual(await broker.api("GET", path), before);
});

scenario("a rate limit that is saved unchanged makes no override", async ({ broker, ui }) => {
  await broker.declare("sms");
  await broker.policy("paced", "^sms$", { "rate-limit": 10 });
  await ui.visit("queues/%2F/sms/settings");
  await ui.press("Rate limit");
  await ui.press("Save");
  await ui.shown("Saved. In force: 10 per 1 s (10/s), set by the policy “paced”.");
  assert.deepEqual((await broker.api("GET", ["queues", "/", "sms", "settings"])).overrides, {});
});

scenario("the last administrator is neither deleted nor demoted", async ({ broker, ui }) => {
  await ui.visit("users");
  await ui.press("Delete");
  await ui.shown("“guest” is the last administrator");
  assert.equal(await ui.button("Delete").count(), 0);
  await ui.press("Back");
  await ui.press("Edit");
  await ui.field("administrator").uncheck();
  await ui.press("Save");
  await ui.shown("You will no longer be an administrator");
  await ui.press("Save anyway");
  await ui.shown("“guest” is the last administrator");
  assert.deepEqual((await broker.api("GET", ["users", "guest"])).tags, ["administrator"]);
});

scenario("a scheduled message that was replaced while its dialog was open is not cancelled", async ({ broker, ui }) => {
  await broker.publish("work", "first", later("order-1"));
  await ui.visit("scheduled/%2F/amq.default");
  await ui.press("Cancel");
  await ui.shown("It will never be delivered.");
  await broker.publish("work", "second", later("order-1"));
  await ui.press("Cancel message");
  await ui.shown("has changed since you opened this");
  assert.equal((await broker.api("GET", ["scheduled", "/", "amq.default", "order-1"])).payload, "second");
});

scenario("access is narrowed, and revoked after a question", async ({ broker, ui }) => {
  await broker.api("PUT", ["users", "carol"], { password: "secret", tags: "" });
  await broker.api("PUT", ["permissions", "/", "carol"], { configure: "", write: "^mail$", read: ".*" });
  const rights = () => broker.api("GET", ["users", "carol", "permissions"]);
  await ui.visit("users");
  await ui.press("/", ui.row("carol"));
  await ui.field("Read").fill("^mail$");
  await ui.press("Save");
  await ui.shown("Saved.");
  assert.deepEqual(await rights(), [{ user: "carol", vhost: "/", configure: "", write: "^mail$", read: "^mail$" }]);
  await ui.press("/", ui.row("carol"));
  await ui.press("Revoke all access to this vhost");
  await ui.press("Revoke");
  await ui.shown("Revoked.");
  assert.deepEqual(await rights(), []);
});
