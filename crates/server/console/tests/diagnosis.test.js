// The console shows the broker's diagnosis, and the messages and consumers that it speaks of.

import assert from "node:assert/strict";
import { KEEPS_DEAD_LETTERS, numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

scenario("kept dead letters have a cause of their own, are listed, and can be sent back", async ({ broker, ui }) => {
  await broker.declare("work", KEEPS_DEAD_LETTERS);
  await broker.fill("work", numbered(3));
  await broker.reject("work", 3);
  await ui.visit("overview");
  await ui.shown("3 dead letters cannot leave. The dead-letter exchange “nowhere” does not exist.");
  await ui.visit("queues");
  assert.match(await ui.row("work").innerText(), /\+3 kept/);
  await ui.visit("queues/%2F/work/messages");
  assert.equal(await ui.page.locator(".message", { hasText: "Kept" }).count(), 3);
  const [download] = await Promise.all([ui.page.waitForEvent("download"), ui.link("Export the kept").click()]);
  const lines = String(Buffer.concat(await (await download.createReadStream()).toArray())).match(/.+/g);
  assert.deepEqual(
    lines.map((line) => JSON.parse(line).payload),
    numbered(3),
  );
  await ui.visit("queues/%2F/work/deaths");
  await ui.press("Replay");
  await ui.press("Preview");
  await ui.press("Replay");
  await ui.shown("Replayed 3 messages.");
  assert.equal((await broker.api("GET", ["queues", "/", "work"])).messages_ready, 3);
});

scenario("parked dead letters and retrying messages are reported as what they are", async ({ broker, ui }) => {
  await broker.declare("parking");
  await broker.declare("work", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parking" });
  await broker.fill("work", numbered(4));
  await broker.reject("work", 4);
  await broker.declare("flaky", { "x-delayed-retry-min": 3_600_000 });
  await broker.fill("flaky", numbered(5));
  await (await broker.hold("flaky", 5)).connection.close();
  await ui.visit("overview");
  await ui.shown("4 messages are parked here after they failed.");
  await ui.shown("5 messages are waiting and nobody is consuming.");
  await ui.visit("queues");
  assert.match(await ui.row("flaky").innerText(), /\+5 retrying/);
});

scenario(
  "a consumer that hangs beside one that works is named, and shows what it holds",
  async ({ broker, ui, after }) => {
    await broker.declare("work");
    await broker.fill("work", numbered(50));
    await broker.hold("work", 50, "billing");
    const { channel } = await broker.connect("worker");
    await channel.consume("work", (message) => channel.ack(message));
    const traffic = setInterval(() => broker.publish("work", "job").catch(() => {}), 200);
    after(() => clearInterval(traffic));
    await ui.visit("queues/%2F/work/consumers");
    await eventually(async () => assert.match(await ui.row("billing").innerText(), /\b50\s+for \d/));
    await ui.visit("queues/%2F/work/health");
    await ui.shown("The consumer “billing-tag” of “billing” holds 50 messages");
  },
);
