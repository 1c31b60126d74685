// The map flags what the broker's routing finds wrong, and can be read.

import assert from "node:assert/strict";
import { KEEPS_DEAD_LETTERS } from "./stage/broker.js";
import { scenario } from "./stage/scenario.js";

scenario(
  "the map flags lost dead letters and an exchange that delays nothing, and nothing else",
  async ({ broker, ui }) => {
    await broker.declare("parking");
    await broker.exchange("dlx", "direct");
    await broker.bind("dlx", "parking", "dead");
    await broker.declare("fine", { "x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "dead" });
    await broker.declare("typo", { "x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "daed" });
    await broker.declare("sms", { "x-dead-letter-exchange": "missing" });
    await broker.declare("careful", KEEPS_DEAD_LETTERS);
    await broker.exchange("later", "direct", { arguments: { "x-delayed-type": "direct" } });
    await broker.exchange("by-policy", "direct", { arguments: { "x-delayed-type": "direct" } });
    const delaying = { pattern: "^by-policy$", "apply-to": "exchanges", definition: { "delayed-exchange": true } };
    await broker.api("PUT", ["policies", "/", "delaying"], delaying);
    await ui.visit("map");
    assert.deepEqual((await ui.page.locator(".notice.bad p").allInnerTexts()).sort(), [
      "No binding of the dead-letter exchange “dlx” matches the key “daed”. Dead letters of “typo” are lost. Show",
      "The dead-letter exchange “missing” does not exist. Dead letters of “sms” are lost. Show",
      "“later” has x-delayed-type but is a plain exchange, so x-delay delays nothing. Show",
    ]);
    assert.match(await ui.text(".notice.warn"), /Dead letters of “careful” are kept/);
    assert.equal(await ui.page.locator(".arrow.flagged").count(), 3);
  },
);

scenario("no label or box on the map covers another", async ({ broker, ui }) => {
  const exchanges = ["orders", "constructor", "支付事件"];
  const queues = ["audit", "__proto__", "billing.invoices.overdue.reminders.second-notice"];
  for (const name of exchanges) await broker.exchange(name, "topic");
  for (const name of queues) {
    await broker.declare(name, { "x-dead-letter-exchange": "orders", "x-dead-letter-routing-key": `again.${name}` });
    for (const source of exchanges) await broker.bind(source, name, `${source}.*.created.#`);
  }
  await broker.api("POST", ["bindings", "/", "e", "orders", "e", "orders"], { routing_key: "to.itself" });
  await ui.visit("map");
  const boxes = await ui.page
    .locator(".map :is(.key-label, rect)")
    .evaluateAll((elements) =>
      elements.map((element) => ({ ...element.getBoundingClientRect().toJSON(), text: element.textContent })),
    );
  assert.equal(boxes.length, 6 + 9 + 3 + 1);
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  assert.deepEqual(
    boxes.filter((a) => boxes.some((b) => a !== b && overlap(a, b))),
    [],
  );
  const widths = await ui.page.locator(".place text").evaluateAll((texts) => texts.map((text) => text.getBBox().width));
  assert.ok(Math.max(...widths) < 168, `a name is ${Math.max(...widths)} wide`);
});
