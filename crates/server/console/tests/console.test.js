// Drives the console in Chromium against the real broker.

import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { logIn, PAGES, stageShop, startBroker, startBrowser, visit } from "./stage.js";

let browser;
let broker;
let page;

const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const link = (name) => page.getByRole("link", { name, exact: true }).first();
const dialog = () => page.getByRole("dialog");
const shown = (text) => page.getByText(text).first().waitFor();

before(async () => {
  browser = await startBrowser();
});
after(() => browser.close());

beforeEach(async () => {
  broker = await startBroker();
  await stageShop(broker);
  page = await logIn(browser, broker);
});

afterEach(async () => {
  await page.close();
  await broker.stop();
  assert.deepEqual(page.faults, []);
});

test("a wrong password is refused, and logging out ends the session", async () => {
  await button("Log out").click();
  await page.getByLabel("User name").fill("guest");
  await page.getByLabel("Password").fill("wrong");
  await button("Log in").click();
  await shown("The name or password is wrong");
  assert.equal((await page.request.get(`${broker.url}/api/whoami`)).status(), 401);
});

test("the overview leads to a stuck queue, whose messages can be browsed", async () => {
  await shown("5 messages are waiting and nobody is consuming.");
  await link("payments").click();
  await page.getByRole("heading", { name: "No consumers" }).waitFor();
  await link("Messages").click();
  await page.getByLabel("Body contains").fill("1005");
  await button("Filter").click();
  await shown("All matching messages:");
  await page.locator("summary").click();
  assert.match(await page.locator(".detail pre").first().innerText(), /^{\n {2}"order": 1005,\n/);
  assert.equal(await broker.count("payments"), 5);
});

test("one origin's dead letters are replayed after a preview", async () => {
  await visit(page, broker, "queues/%2F/dead/deaths");
  await button("Replay", page.getByRole("row", { name: "orders" })).click();
  await button("Preview").click();
  await shown("8 messages will be replayed.");
  assert.equal(await broker.count("orders"), 0);
  await button("Replay", dialog()).click();
  await shown("Replayed 8 messages.");
  assert.deepEqual([await broker.count("orders"), await broker.count("dead")], [8, 3]);
});

test("a scheduled message is found by its id and cancelled", async () => {
  await link("Scheduled").click();
  await link("(default exchange)").click();
  await page.getByLabel("Find by id").fill("order-7");
  await button("Find").click();
  await page.locator("details[open]").waitFor();
  await button("Cancel").click();
  await button("Cancel message").click();
  await shown("No pending message has this id.");
  assert.equal((await broker.api("GET", ["scheduled"]))[0].count, 39);
});

test("a queue is created, limited, paused and purged", async () => {
  await link("Queues").click();
  await button("New queue").click();
  await dialog().getByLabel("Name").fill("calls");
  await button("Create").click();
  await button("Rate limit").click();
  await dialog().getByLabel("Messages").fill("5");
  await button("Save").click();
  await button("Pause").click();
  await button("Resume").waitFor();
  await broker.publish("calls", "");
  await button("Purge").click();
  await button("Purge", dialog()).click();
  await shown("Purged.");
  const { evidence, cause } = await broker.api("GET", ["queues", "/", "calls", "diagnosis"]);
  assert.deepEqual([cause, evidence.rate_limit, evidence.messages_ready], ["paused", 5, 0]);
});

test("changing a user's tags keeps their password", async () => {
  await broker.api("PUT", ["users", "ops"], { password: "secret", tags: "management" });
  const before = await broker.api("GET", ["users", "ops"]);
  await visit(page, broker, "users");
  await button("Edit", page.getByRole("row", { name: "ops" })).click();
  await dialog().getByLabel("monitoring").check();
  await button("Save").click();
  await shown("Saved.");
  assert.deepEqual(await broker.api("GET", ["users", "ops"]), { ...before, tags: ["management", "monitoring"] });
});

test("names, headers and bodies that are HTML stay text", async () => {
  const html = "<img src=x onerror=alert(1)>";
  await broker.declare(html);
  await broker.publish(html, `<script>alert(2)</script>${html}`, { [html]: html });
  for (const path of ["overview", "queues", "map", `queues/%2F/${encodeURIComponent(html)}/messages`]) {
    await visit(page, broker, path);
    assert.ok((await page.locator("main").textContent()).includes(html), path);
  }
  await page.locator("summary").click();
  assert.equal(await page.locator(".detail pre").innerText(), `<script>alert(2)</script>${html}`);
  assert.equal(await page.locator("main :is(img, script)").count(), 0);
});

test("the map flags a missing dead-letter exchange and an exchange that delays nothing", async () => {
  await visit(page, broker, "map");
  assert.match(await page.locator(".notice.bad").innerText(), /“missing” does not exist/);
  assert.match(await page.locator(".notice.bad").innerText(), /“later” has x-delayed-type/);
});

test("every page loads in Chinese on a phone, and none is wider than the screen", async () => {
  await page.close();
  page = await logIn(browser, broker, { locale: "zh-CN", viewport: { width: 375, height: 700 }, colorScheme: "dark" });
  for (const path of PAGES) {
    await visit(page, broker, path);
    assert.match(await page.locator("main").innerText(), /\p{Script=Han}/u, path);
    assert.equal(await page.locator(".status .notice").count(), 0, path);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, path);
  }
});

test("a lost connection is said plainly", async () => {
  await broker.stop();
  await page.getByText("The connection to the broker is lost.").waitFor();
  assert.ok(await page.locator(".lost").isVisible());
});

test("the console works under a path prefix, and asks for nothing outside it", async () => {
  await page.close();
  await broker.stop();
  broker = await startBroker("/ops/mq");
  await stageShop(broker);
  page = await logIn(browser, broker);
  for (const path of PAGES) await visit(page, broker, path);
  await visit(page, broker, "queues/%2F/payments/health");
  await button("Pause").click();
  await button("Resume").waitFor();
  assert.equal((await broker.api("GET", ["queues", "/", "payments"])).paused, true);
});
