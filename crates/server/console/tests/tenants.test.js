// The keys of a fair queue, a consumer's Retry-After, and a pause that ends by itself.

import assert from "node:assert/strict";
import { numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

const NOISY = "../a/<img src=x onerror=alert(1)>?b=%2F#c";

scenario("the largest key is named, and one key is limited, paused, reset and discarded", async ({ broker, ui }) => {
  await broker.declare("calls", { "x-fairness-key": "header:tenant" });
  await broker.fill("calls", numbered(30), { headers: { tenant: NOISY } });
  await broker.fill("calls", ["bare", "bare"]);
  await Promise.all(numbered(55).map((tenant) => broker.publish("calls", "", { tenant })));
  const overrides = async () => (await broker.api("GET", ["queues", "/", "calls", "keys", NOISY])).overrides;

  await ui.visit("queues/%2F/calls/health");
  await ui.shown(`The largest backlog, 30, is that of the key “${NOISY}”.`);
  await ui.link("Keys").click();
  await ui.shown("57 keys, the largest first");
  const first = ui.page.locator("tbody tr").first();
  assert.equal(await first.locator(".name").innerText(), NOISY);
  await ui.press("Limits", first);
  await ui.field("Messages per 1 s").fill("5");
  await ui.press("Save");
  await ui.press("Pause", first);
  await ui.button("Resume", first).waitFor();
  assert.deepEqual(await overrides(), { "rate-limit": 5, paused: true });
  await ui.press("Reset", first);
  await ui.press("Reset", ui.dialog);
  await ui.button("Pause", first).waitFor();
  assert.deepEqual(await overrides(), {});

  await ui.link("Next").click();
  await eventually(async () => assert.equal(await ui.page.locator("tbody tr").count(), 7));
  await ui.link("Back to the start").click();
  await first.filter({ hasText: NOISY }).getByRole("link", { name: "Browse" }).click();
  await eventually(async () => assert.equal(await ui.page.locator(".message").count(), 30));
  await ui.link("Keys").click();
  // The empty key is a filter too. Were it lost on the way, this would discard the whole queue.
  await ui.row("(no key)").getByRole("link", { name: "Browse" }).click();
  await ui.press("Discard all");
  await ui.press("Preview");
  await ui.press("Discard");
  await ui.shown("Discarded 2 messages.");
  assert.equal(await broker.count("calls"), 85);
});

scenario("a Retry-After names who asked and can be ended, and a pause can have an end", async ({ broker, ui }) => {
  await broker.declare("calls");
  await broker.fill("calls", numbered(3));
  const { channel } = await broker.connect();
  const { fields } = await channel.get("calls");
  const headers = { "x-delivery-tag": fields.deliveryTag, "x-retry-after": 3_600_000 };
  channel.publish("amq.retry-after", "queue", Buffer.alloc(0), { headers });
  await channel.waitForConfirms();
  const queue = () => broker.api("GET", ["queues", "/", "calls"]);

  await ui.visit("queues/%2F/calls/health");
  await ui.shown(/A consumer of the user “guest” at 127\.0\.0\.1:\d+ asked for a wait until \d{4}-/);
  await ui.press("End the wait");
  await ui.press("End the wait", ui.dialog);
  await ui.shown("Resumed.");
  assert.equal((await queue()).retry_after, null);

  const before = Date.now();
  await ui.press("Pause for…");
  await ui.field("Duration").fill("1.5");
  await ui.field("Unit").selectOption("hours");
  await ui.press("Pause");
  await ui.shown(/delivers none until \d{4}-/);
  const began = (await queue()).paused_until - 90 * 60_000;
  assert.ok(before - 1000 <= began && began <= Date.now() + 1000);
});
