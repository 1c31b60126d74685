// Connections, messages and scheduled messages can be found, and the chosen vhost is remembered.

import assert from "node:assert/strict";
import { later, numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

const ALL_RIGHTS = { configure: ".*", write: ".*", read: ".*" };

/** Waits until these are the texts of what `selector` finds. */
const lists = (ui, selector, expected) =>
  eventually(async () => assert.deepEqual(await ui.page.locator(selector).allInnerTexts(), expected));

scenario("a connection is found by its client's name and by its user", async ({ broker, ui }) => {
  await broker.api("PUT", ["users", "carol"], { password: "secret", tags: "" });
  await broker.api("PUT", ["permissions", "/", "carol"], ALL_RIGHTS);
  await broker.connect("billing");
  await broker.connect("mailer", "carol:secret");
  await ui.visit("connections");
  await ui.page.getByRole("searchbox").fill("BILL");
  await lists(ui, "td .name", ["billing"]);
  await ui.page.getByRole("searchbox").fill("carol");
  await lists(ui, "td .name", ["mailer"]);
});

scenario("filters take spaces, copied text and ids, in one queue or across a vhost", async ({ broker, ui }) => {
  const [seventh, eighth] = ['{"order":{"id":7,"paid":true}}', '{"order":{"id":8,"paid":false}}'];
  // A search takes the oldest queue first.
  for (const name of ["north", "south"]) await broker.declare(name);
  await broker.fill("north", [seventh], { headers: { "order-id": 7 }, messageId: "a", correlationId: "trip" });
  await broker.fill("north", [eighth], { headers: { "order-id": 8 }, messageId: "b" });
  await broker.fill("south", ["reply"], { correlationId: "trip" });
  async function filter(path, label, value) {
    await ui.visit(path);
    await ui.field(label).focus();
    await ui.page.keyboard.insertText(value);
    await ui.press("Filter");
  }
  const north = "queues/%2F/north/messages";
  await filter(north, "Header", "order-id = 7");
  await lists(ui, ".preview", [seventh]);
  await ui.page.locator("summary").click();
  const indented = await ui.page.locator(".detail pre").first().innerText();
  await filter(north, "Message id", "b");
  await lists(ui, ".preview", [eighth]);
  await filter(north, "Body contains", indented.slice(indented.indexOf('"id"'), indented.indexOf("true")));
  await lists(ui, ".preview", [seventh]);
  await filter("search", "Correlation id", "trip");
  await lists(ui, ".message .home", ["north", "south"]);
});

scenario("a search goes on past what one request examines, until its page is full", async ({ broker, ui }) => {
  await broker.declare("work");
  const hay = Array(9).fill("x".repeat(8 << 20));
  await broker.fill("work", ["needle 0", ...hay, ...numbered(60, 1).map((body) => `needle ${body}`)]);
  const { items, next } = await broker.api("GET", ["queues", "/", "work", "messages", { contains: "needle" }]);
  assert.deepEqual([items.length, next === null], [1, false]);
  await ui.visit("queues/%2F/work/messages?contains=needle");
  assert.equal(await ui.page.locator(".message").count(), 50);
  await ui.link("Next").click();
  await lists(
    ui,
    ".preview",
    numbered(60, 50).map((body) => `needle ${body}`),
  );
});

scenario(
  "a scheduled message is found by id on the first page, and by date",
  async ({ broker, ui }) => {
    const year = new Date().getFullYear() + 1;
    await broker.publish("key", "by id", later("order-7"), "amq.topic");
    for (const month of [1, 2, 3]) {
      await broker.publish("key", `month ${month}`, { "x-opt-delivery-time": Date.UTC(year, month, 15) });
    }
    for (const path of ["scheduled", "scheduled/%2F/amq.default"]) {
      await ui.visit(path);
      await ui.field("Jump to a date").fill(`${year}-03-01T00:00`);
      await ui.press("Jump");
      await lists(ui, ".preview", ["month 2", "month 3"]);
    }
    await ui.visit("scheduled");
    await ui.field("Find by id").fill("order-7");
    await ui.press("Find");
    await ui.press("Cancel");
    await ui.shown("It will never be delivered.");
    assert.match(await ui.text("dialog"), /Vhost\s+\/\s+Exchange\s+amq\.topic\s+Routing key\s+key/);
    await ui.press("Cancel message");
    await ui.shown("No pending message has this id.");
    assert.deepEqual(await broker.api("GET", ["scheduled"]), [{ vhost: "/", exchange: "", count: 3 }]);
  },
  { profile: { timezoneId: "UTC" } },
);

scenario("the chosen vhost outlasts a visit to an object and a reload, but not a logout", async ({ broker, ui }) => {
  await broker.api("PUT", ["vhosts", "shop"]);
  await broker.api("PUT", ["permissions", "shop", "guest"], ALL_RIGHTS);
  await Promise.all([broker.declare("mail"), broker.declare("orders", {}, "shop")]);
  await ui.visit("queues");
  await ui.field("Vhost").selectOption("shop");
  await lists(ui, "td .name", ["orders"]);
  await ui.link("orders").click();
  await ui.button("Pause").waitFor();
  await ui.page.reload();
  await ui.page.locator(".subtitle").getByRole("link", { name: "Queues" }).click();
  await lists(ui, "td .name", ["orders"]);
  await ui.link("Publish").click();
  await ui.field("Routing key").waitFor();
  assert.equal(await ui.field("Vhost").inputValue(), "shop");
  await ui.link("Queues").click();
  await ui.press("Log out");
  await ui.submitLogin();
  await lists(ui, "td .name", ["mail", "orders"]);
});
