// The trace of a vhost, and its firehose.

import assert from "node:assert/strict";
import { scenario } from "./stage/scenario.js";

const ID = "../orders/<img src=x onerror=alert(1)>?n=%2F#1";

scenario("the trace is turned on, tells a browsed message's story, and is turned off", async ({ broker, ui }) => {
  await broker.declare("dead");
  await broker.declare("work", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
  await ui.visit("trace");
  await ui.press("Turn on");
  await ui.press("Turn on", ui.dialog);
  await ui.shown("Events are kept for 1 d");
  await broker.fill("work", ["order"], { messageId: ID });
  await broker.reject("work", 1);

  await ui.visit("queues/%2F/dead/messages");
  await ui.page.locator("summary").click();
  await ui.link(ID).click();
  await ui.shown(/The trace reaches back to \d{4}-.* It has no gaps\./);
  const events = await ui.page.locator(".timeline .row").allTextContents();
  assert.deepEqual(events, ["Enqueuedwork", "Deliveredwork", "Dead-letteredworkRejected", "Enqueueddead"]);
  assert.deepEqual(await ui.page.locator(".places li > *").allInnerTexts(), ["Ready", "dead", ID]);
  await ui.page.getByRole("searchbox").fill("..");
  await ui.press("Find");
  await ui.shown("Nothing that you may read has happened to a message with this id.");

  await ui.press("Turn off");
  await ui.press("Turn off", ui.dialog);
  await ui.shown("The trace of this vhost is off");
  await ui.visit("vhosts");
  await ui.press("Firehose");
  await ui.press("Turn on");
  await ui.shown("Firehose on");
  assert.equal((await broker.api("GET", ["vhosts", "/"])).tracing, true);
});
