// Streams: their offsets and readers, and copying a range.

import assert from "node:assert/strict";
import { numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

scenario("a stream is no backlog, shows its reader's lag, and has a range copied", async ({ broker, ui }) => {
  await broker.declare("again");
  await ui.visit("queues");
  await ui.press("New queue");
  await ui.field("Name").fill("log");
  await ui.field("Type").selectOption("stream");
  await ui.press("x-max-age");
  await ui.field("Value").fill("7D");
  await ui.press("Create");
  await ui.shown("Next offset");
  await broker.fill("log", numbered(100));
  await ui.visit("overview");
  await ui.shown("No queue needs attention.");
  assert.match(await ui.text(".stats"), /^Ready\s+0\s/);

  const { channel } = await broker.connect("reader");
  await channel.prefetch(10);
  await channel.consume("log", () => {}, { arguments: { "x-stream-offset": 20 } });
  await ui.visit("queues/%2F/log/consumers");
  await eventually(async () => assert.match(await ui.row("reader").last().innerText(), /\s30\s+70\s/));
  await ui.link("30").click();
  await ui.field("To offset").fill("32");
  await ui.press("Filter");
  await eventually(async () => assert.deepEqual(await ui.page.locator(".preview").allInnerTexts(), numbered(33, 30)));
  assert.equal(await ui.button(/Purge|Discard/).count(), 0);
  assert.match(await ui.link("Export").getAttribute("href"), /from_offset=30&to_offset=32/);
  await ui.press("Replay all");
  await ui.field("To queue").fill("again");
  await ui.press("Preview");
  await ui.press("Replay");
  await ui.shown("Replayed 3 messages.");
  assert.deepEqual([await broker.bodies("again"), await broker.count("log")], [numbered(33, 30), 100]);
});
