// Photographs every page in both languages, for a review of the design: node tests/screenshots.js DIRECTORY

import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { logIn, PAGES, stageShop, startBroker, startBrowser, visit } from "./stage.js";

const LOOKS = {
  en: { locale: "en-US" },
  zh: { locale: "zh-CN", colorScheme: "dark" },
  phone: { locale: "en-US", viewport: { width: 375, height: 800 } },
};

const [broker, browser] = [await startBroker(), await startBrowser()];
await stageShop(broker);
const traffic = spawn(broker.binary, ["perf", "--url", broker.amqp, "--rate", "300", "--time", "10m"], {
  stdio: "ignore",
});
await broker.api("POST", ["queues", "/", "dead", "replay"], { origin: "payments", limit: 1 });
// The charts need a minute of history.
for (let second = 0; second < 60; second++) {
  await Promise.all(Array.from({ length: second % 20 }, () => broker.publish("payments", "{}")));
  await sleep(1000);
}
for (const [look, options] of Object.entries(LOOKS)) {
  const page = await logIn(browser, broker, options);
  for (const path of PAGES) {
    await visit(page, broker, path);
    if (path.endsWith("messages")) await page.locator("summary").first().click();
    await page.screenshot({ path: `${process.argv[2]}/${look}-${path.replaceAll(/\W+/g, "-")}.png` });
  }
  await page.close();
}
traffic.kill();
await Promise.all([browser.close(), broker.stop()]);
