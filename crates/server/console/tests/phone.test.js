// The console on a phone, in both languages.

import assert from "node:assert/strict";
import { numbered } from "./stage/broker.js";
import { PHONE } from "./stage/browser.js";
import { scenario } from "./stage/scenario.js";
import { PAGES, stageShop, stageTenants, TENANT_PAGES } from "./stage/shop.js";

const LONG = "billing.invoices.overdue.reminders.second-notice.with-a-very-long-name";

/** The shop, with a running job, a consumer and a policy under long names. */
async function stageLongNames(broker) {
  await stageShop(broker);
  await stageTenants(broker);
  await broker.declare(LONG);
  await broker.bind("events", LONG, LONG);
  await broker.policy(LONG, `^${LONG}$`, { "max-length": 100_000 });
  await broker.fill(LONG, numbered(1000));
  await broker.api("POST", ["queues", "/", LONG, "replay"], { to: "sms", rate: 1 });
  await broker.hold("dead", 1, LONG);
}

const offScreen = (page) =>
  page
    .locator("main :is(.button, .tabs a, .scroll td)")
    .evaluateAll((elements) =>
      elements
        .filter(
          (element) => element.getBoundingClientRect().right > innerWidth || element.getBoundingClientRect().left < 0,
        )
        .map((element) => element.textContent),
    );

const SIDEWAYS = { width: 800, height: 375 };

for (const [locale, script, stop, viewport] of [
  ["en-US", /[a-z]/, "Stop", PHONE.viewport],
  ["en-US", /[a-z]/, "Stop", SIDEWAYS],
  ["zh-CN", /\p{Script=Han}/u, "停止", PHONE.viewport],
]) {
  scenario(
    `in ${locale} every page fits a phone that is ${viewport.width} wide, with its buttons, tabs and cells`,
    async ({ broker, ui }) => {
      await stageLongNames(broker);
      for (const path of [...PAGES, ...TENANT_PAGES, `queues/%2F/${LONG}/settings`]) {
        await ui.visit(path);
        assert.match(await ui.text(), script, path);
        assert.equal(await ui.page.locator(".status .notice").count(), 0, path);
        assert.equal(await ui.page.evaluate(() => document.documentElement.scrollWidth), viewport.width, path);
        assert.deepEqual(await offScreen(ui.page), [], path);
      }
      await ui.visit("jobs");
      await ui.button(stop).tap();
      await ui.button(stop).waitFor({ state: "detached" });
      assert.equal((await broker.api("GET", ["jobs"]))[0].state, "cancelled");
    },
    { profile: { ...PHONE, viewport, locale, colorScheme: "dark" } },
  );
}
