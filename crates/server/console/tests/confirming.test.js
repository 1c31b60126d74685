// A destructive act announces what will go, and takes exactly that.

import assert from "node:assert/strict";
import { KEEPS_DEAD_LETTERS, later, numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

scenario("a discard takes what its preview counted, whatever comes back or arrives since", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(10));
  const { connection } = await broker.hold("work", 4);
  await ui.visit("queues/%2F/work/messages");
  await ui.press("Discard all");
  await ui.press("Preview");
  await ui.shown("6 messages will be deleted for good.");
  await connection.close();
  await broker.fill("work", ["new"]);
  await ui.press("Discard");
  await ui.shown("Discarded 6 messages.");
  assert.deepEqual(await broker.bodies("work"), [...numbered(4), "new"]);
});

scenario("a preview of a queue that was made anew discards nothing", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(3));
  await ui.visit("queues/%2F/work/messages");
  await ui.press("Discard all");
  await ui.press("Preview");
  await ui.shown("3 messages will be deleted");
  await broker.api("DELETE", ["queues", "/", "work"]);
  await broker.declare("work");
  await broker.fill("work", numbered(3));
  await ui.press("Discard");
  await ui.shown("The preview is no longer valid");
  assert.equal(await broker.count("work"), 3);
});

scenario(
  "unbinding names the key, and the auto-delete exchange and scheduled messages that go",
  async ({ broker, ui }) => {
    await broker.declare("work");
    await broker.exchange("timers", "direct", { auto_delete: true });
    await broker.bind("timers", "work", "soon");
    for (const id of numbered(7)) await broker.publish("soon", id, later(id), "timers");
    await ui.visit("bindings");
    await ui.press("Delete", ui.row("timers"));
    await ui.shown("7 scheduled messages");
    assert.match(await ui.text("dialog"), /Vhost\s+\/\s+Routing key\s+soon.*The exchange “timers”/s);
    await ui.press("Delete");
    await ui.shown("Deleted.");
    assert.equal((await broker.names("exchanges")).includes("timers"), false);
  },
);

scenario("deleting a queue announces its kept dead letters", async ({ broker, ui }) => {
  await broker.declare("work", KEEPS_DEAD_LETTERS);
  await broker.fill("work", numbered(25));
  await broker.reject("work", 25);
  await ui.visit("queues/%2F/work/consumers");
  await ui.press("Delete");
  await ui.shown("25 kept dead letters");
  assert.doesNotMatch(await ui.text("dialog"), /No message is lost/);
});

scenario("closing a connection names its client, its exclusive queue and what goes back", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(5));
  const { channel } = await broker.hold("work", 2, "billing");
  await channel.assertQueue("replies", { exclusive: true });
  await broker.fill("replies", numbered(3));
  await ui.visit("connections");
  await ui.press("Close", ui.row("billing"));
  await ui.shown("3 waiting messages");
  assert.match(await ui.text("dialog"), /Close “billing”\?.*The queue “replies”.*2 held messages go back/s);
  await ui.press("Close connection");
  await eventually(async () => assert.deepEqual(await broker.names("queues"), ["work"]));
  assert.equal(await broker.count("work"), 5);
});

scenario("more messages than were announced are announced again before they go", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(2));
  await ui.visit("queues/%2F/work/consumers");
  await ui.press("Purge");
  await ui.shown("2 waiting messages");
  await broker.fill("work", numbered(40));
  await ui.press("Purge");
  await ui.shown("42 waiting messages");
  await ui.shown("Nothing was done");
  assert.equal(await broker.count("work"), 42);
  await ui.press("Purge");
  await ui.shown("Purged.");
  assert.equal(await broker.count("work"), 0);
});

scenario("a vhost that has gained a queue since the dialog opened is not deleted", async ({ broker, ui }) => {
  await broker.api("PUT", ["vhosts", "shop"]);
  await broker.api("PUT", ["permissions", "shop", "guest"], { configure: ".*", write: ".*", read: ".*" });
  await ui.visit("vhosts");
  await ui.press("Delete", ui.row("shop"));
  await ui.shown("No message is lost at present.");
  await broker.declare("orders", {}, "shop");
  await ui.press("Delete");
  await ui.shown("The queue “orders”");
  assert.deepEqual(await broker.names("vhosts"), ["/", "shop"]);
});

scenario("the focused button stays with its client and its job when rows come and go", async ({ broker, ui }) => {
  const focusedRow = () => ui.page.locator("tr:has(:focus)").innerText();
  const first = await broker.connect("first");
  await broker.connect("second");
  await broker.connect("third");
  await ui.visit("connections?sort=connected_at");
  await ui.button("Close", ui.row("second")).focus();
  await first.connection.close();
  await ui.row("first").waitFor({ state: "detached" });
  assert.match(await focusedRow(), /^second/);

  async function startJob(name) {
    await broker.declare(name);
    await broker.fill(name, numbered(500));
    await broker.api("POST", ["queues", "/", name, "discard"], { rate: 1 });
  }
  await startJob("older");
  await ui.visit("jobs");
  await ui.button("Stop", ui.row("older")).focus();
  await startJob("newer");
  await ui.row("newer").waitFor();
  assert.match(await focusedRow(), /older/);
});

scenario("ticks outlast a pause, the next page and another tab", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(60));
  const tick = (body) =>
    ui.page.locator(".message", { has: ui.page.getByText(body, { exact: true }) }).getByRole("checkbox");
  await ui.visit("queues/%2F/work/messages");
  await tick("m1").check();
  await ui.press("Pause");
  await ui.button("Resume").waitFor();
  assert.equal(await tick("m1").isChecked(), true);
  await ui.link("Next").click();
  await tick("m55").check();
  await ui.visit("queues/%2F/work/consumers");
  await ui.visit("queues/%2F/work/messages");
  await ui.shown("2 selected:");
  await ui.press("Discard");
  await ui.press("Preview");
  await ui.press("Discard");
  await ui.shown("Discarded 2 messages.");
  assert.deepEqual(
    await broker.bodies("work"),
    numbered(60).filter((body) => body !== "m1" && body !== "m55"),
  );
  await ui.press("Close");
  await ui.button("Discard all").waitFor();
  assert.equal(await ui.button("Discard").count(), 0);
});

scenario("a policy that would push messages out says so before it is saved, or uncovered", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(10));
  await ui.visit("policies");
  await ui.press("New policy");
  await ui.field("Name").fill("roomy");
  await ui.field("Pattern").fill("o");
  await ui.addLine("max-length", "8");
  await ui.press("Save");
  await ui.shown("The new limits drop or dead-letter messages that are waiting in “work”.");
  assert.equal(await broker.count("work"), 10);
  await ui.press("Save anyway");
  await ui.shown("Saved.");

  await broker.policy("tight", "o", { "max-length": 3 });
  await ui.press("Delete", ui.row("roomy"));
  await ui.shown("up to 5 messages that new limits drop or dead-letter");
  assert.deepEqual(await broker.bodies("work"), numbered(10, 2));
});
