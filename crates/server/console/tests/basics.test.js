// An operator's everyday ways through the console.

import assert from "node:assert/strict";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";
import { stageShop } from "./stage/shop.js";

scenario("the overview leads to a stuck queue, whose messages can be browsed", async ({ broker, ui }) => {
  await stageShop(broker);
  await ui.visit("overview");
  await ui.shown("5 messages are waiting and nobody is consuming.");
  await ui.link("payments").click();
  await ui.page.getByRole("heading", { name: "No consumers" }).waitFor();
  await ui.link("Messages").click();
  await ui.field("Body contains").fill("1005");
  await ui.press("Filter");
  await ui.shown("All matching messages:");
  await ui.page.locator("summary").click();
  assert.match(await ui.page.locator(".detail pre").first().innerText(), /^{\n {2}"order": 1005,\n/);
  assert.equal(await broker.count("payments"), 5);
});

scenario(
  "one origin's dead letters are replayed after a preview, and are no dead letters then",
  async ({ broker, ui }) => {
    await stageShop(broker);
    await ui.visit("queues/%2F/dead/deaths");
    await ui.press("Replay", ui.row("orders"));
    await ui.press("Preview");
    await ui.shown("8 messages will be replayed.");
    assert.equal(await broker.count("orders"), 0);
    await ui.press("Replay");
    await ui.shown("Replayed 8 messages.");
    assert.deepEqual([await broker.count("orders"), await broker.count("dead")], [8, 3]);

    await ui.visit("queues/%2F/orders/deaths");
    await ui.shown("This queue holds no dead letters");
    assert.equal(await ui.button("Discard").count(), 0);
    await ui.visit("queues/%2F/orders/messages");
    assert.deepEqual(await ui.page.locator(".marks").allInnerTexts(), Array(8).fill("Replayed"));
  },
);

scenario("a queue is created, limited, paused and purged", async ({ broker, ui }) => {
  await ui.visit("queues");
  await ui.press("New queue");
  await ui.field("Name").fill("calls");
  await ui.press("Create");
  await ui.press("Rate limit");
  await ui.dialog.getByLabel("Messages").fill("5");
  await ui.press("Save");
  await ui.press("Pause");
  await ui.button("Resume").waitFor();
  await broker.publish("calls", "");
  await ui.press("Purge");
  await ui.press("Purge", ui.dialog);
  await ui.shown("Purged.");
  const { evidence, cause } = await broker.api("GET", ["queues", "/", "calls", "diagnosis"]);
  assert.deepEqual([cause, evidence.rate_limit, evidence.messages_ready], ["paused", 5, 0]);
});

scenario("names, headers and bodies that are HTML stay text", async ({ broker, ui }) => {
  const html = "<img src=x onerror=alert(1)>";
  await broker.declare(html);
  await broker.publish(html, `<script>alert(2)</script>${html}`, { [html]: html });
  for (const path of ["overview", "queues", "map", `queues/%2F/${encodeURIComponent(html)}/messages`]) {
    await ui.visit(path);
    await eventually(async () => assert.ok((await ui.page.locator("main").textContent()).includes(html), path));
  }
  await ui.page.locator("summary").click();
  assert.equal(await ui.text(".detail pre"), `<script>alert(2)</script>${html}`);
  await ui.press("Delete");
  await ui.shown(`The queue “${html}”`);
  assert.equal(await ui.page.locator(":is(main, dialog) :is(img, script)").count(), 0);
});

scenario("a long body is cut in the list, and whole in its download", async ({ broker, ui }) => {
  const body = "0123456789".repeat(10_000);
  await broker.declare("large");
  await broker.fill("large", ["first", body]);
  await ui.visit("queues/%2F/large/messages");
  await ui.page.locator("summary").last().click();
  await ui.shown("First 32 KiB shown");
  const [download] = await Promise.all([ui.page.waitForEvent("download"), ui.press("Download")]);
  assert.equal(String(Buffer.concat(await (await download.createReadStream()).toArray())), body);
});

scenario(
  "a queue whose name is odd in an address is reached by its link, and is the one that is purged",
  async ({ broker, ui }) => {
    const [odd, decoded] = ["a%2Fb?c#d +😀", "a/b"];
    for (const name of [odd, decoded]) {
      await broker.declare(name);
      await broker.publish(name, "");
    }
    await ui.visit("queues");
    await ui.link(odd).click();
    await ui.press("Purge");
    await ui.press("Purge", ui.dialog);
    await ui.shown("Purged.");
    assert.deepEqual([await broker.count(odd), await broker.count(decoded)], [0, 1]);
  },
);
