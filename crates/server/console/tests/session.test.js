// Logging in and out, and the work that outlasts a new login, a theme or a language.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startBroker } from "./stage/broker.js";
import { scratchDirectory } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

const ENDED = "Your session has ended.";

/** The environment in which libfaketime lets a test put a program's clocks forward. */
function adjustableClock() {
  const file = join(scratchDirectory(), "offset");
  function advanceTo(offset) {
    writeFileSync(`${file}.new`, offset);
    renameSync(`${file}.new`, file);
  }
  advanceTo("+0");
  const library = String(execFileSync("faketime", ["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).trim();
  return { advanceTo, env: { LD_PRELOAD: library, FAKETIME_TIMESTAMP_FILE: file, FAKETIME_NO_CACHE: "1" } };
}

scenario("a wrong password is refused, and logging out ends the session", async ({ broker, ui }) => {
  await ui.visit("overview");
  await ui.press("Log out");
  await ui.submitLogin("guest", "wrong");
  await ui.shown("The name or password is wrong");
  assert.equal((await ui.page.request.get(`${broker.url}/api/whoami`)).status(), 401);
});

scenario("a form outlasts a change of theme and of language", async ({ ui }) => {
  await ui.visit("publish");
  await ui.field("Body").fill("half a thought");
  await ui.addLine("order", "7", "Integer");
  await ui.press("Dark theme");
  await ui.page.emulateMedia({ colorScheme: "dark" });
  await ui.press("中文");
  const values = ["消息体", "键", "值的类型", "值"].map((label) => ui.field(label).inputValue());
  assert.deepEqual(await Promise.all(values), ["half a thought", "order", "integer", "7"]);
  assert.equal(await ui.page.locator("html").getAttribute("data-theme"), "dark");
});

const clock = adjustableClock();

scenario(
  "a session expires after 8 hours, and an open dialog outlasts the new login",
  async ({ broker, ui }) => {
    await ui.visit("queues");
    await ui.press("New queue");
    await ui.field("Name").fill("overnight");
    await ui.addLine("x-max-length", "5");
    clock.advanceTo("+470m");
    assert.equal((await ui.page.request.get(`${broker.url}/api/whoami`)).status(), 200);
    clock.advanceTo("+481m");
    await ui.shown(ENDED);
    await ui.submitLogin();
    await ui.press("Create");
    await ui.button("Pause").waitFor();
    assert.equal((await broker.api("GET", ["queues", "/", "overnight"])).arguments["x-max-length"], 5);
  },
  { broker: { env: clock.env } },
);

scenario(
  "an act that finds the session ended is not done, and the next user inherits nothing",
  async ({ broker, context, ui }) => {
    await broker.api("PUT", ["users", "ops"], { password: "secret", tags: "administrator" });
    await broker.declare("work");
    await ui.visit("publish?routing_key=work");
    await ui.field("Body").fill("private");
    // The cookie goes while the request is on its way, so that no check of the session can come first.
    await ui.page.route(/\/publish\?/, async (route) => {
      await context.clearCookies();
      await route.fulfill({ response: await route.fetch({ headers: { "X-Requested-With": "console" } }) });
    });
    await ui.press("Publish");
    await ui.shown(ENDED);
    await ui.submitLogin();
    await ui.shown("Your session had ended, so this was not done.");
    assert.deepEqual([await ui.field("Body").inputValue(), await broker.count("work")], ["private", 0]);

    await ui.press("Publish");
    await ui.shown(ENDED);
    await ui.submitLogin("ops", "secret");
    await ui.page.locator(".user", { hasText: "ops" }).waitFor();
    assert.equal(await ui.field("Body").inputValue(), "");
  },
);

scenario(
  "two brokers on one host keep their sessions apart",
  async ({ newTab, after }) => {
    const other = await startBroker();
    after(other.stop);
    const tabs = [await newTab(), await newTab(other.url)];
    for (const tab of tabs) await tab.logIn();
    await tabs[0].page.reload();
    await tabs[0].press("Log out");
    await tabs[0].button("Log in").waitFor();
    await tabs[1].page.reload();
    assert.equal(await tabs[1].text(".user"), "guest");
  },
  { loggedOut: true },
);
