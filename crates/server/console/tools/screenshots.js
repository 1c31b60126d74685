// Photographs every page in several looks, for a review of the design: node tools/screenshots.js DIRECTORY

import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { startBroker } from "../tests/stage/broker.js";
import { newProfile, openTab, PHONE, startChromium } from "../tests/stage/browser.js";
import { program } from "../tests/stage/process.js";
import { PAGES, stageShop, stageTenants, TENANT_PAGES } from "../tests/stage/shop.js";

const LOOKS = {
  en: { locale: "en-US" },
  zh: { locale: "zh-CN", colorScheme: "dark" },
  phone: { locale: "en-US", ...PHONE },
};

const [broker, browser] = [await startBroker(), await startChromium()];
await stageShop(broker);
await stageTenants(broker);
const load = ["perf", "--url", broker.amqp, "--rate", "300", "--time", "10m"];
const traffic = spawn(program("WEIRMQ_BIN", "weirmq"), load, { stdio: "ignore" });
await broker.api("POST", ["queues", "/", "dead", "replay"], { origin: "payments", limit: 1 });
// The charts need a minute of history.
for (let second = 0; second < 60; second++) {
  await Promise.all(Array.from({ length: second % 20 }, () => broker.publish("payments", "{}")));
  await sleep(1000);
}
for (const [look, options] of Object.entries(LOOKS)) {
  const ui = await openTab(await newProfile(browser, options), broker.url, []);
  await ui.logIn();
  for (const path of [...PAGES, ...TENANT_PAGES]) {
    await ui.visit(path);
    if (path.endsWith("messages")) await ui.page.locator("summary").first().click();
    await ui.page.screenshot({ path: `${process.argv[2]}/${look}-${path.replaceAll(/\W+/g, "-")}.png` });
  }
  await ui.page.close();
}
traffic.kill();
await Promise.all([browser.close(), broker.stop()]);
