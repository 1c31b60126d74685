// Runs a test with a broker of its own, and a tab that is logged in to it.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { startBroker } from "./broker.js";
import { newProfile, openTab, startChromium } from "./browser.js";

let starting;
after(async () => (await starting)?.close());

/**
 * `options.broker` and `options.profile` are passed to `startBroker` and `newProfile`.
 * With `options.loggedOut`, the test gets no tab but those that it opens with `newTab`.
 */
export function scenario(name, run, options = {}) {
  test(name, async (t) => {
    starting ??= startChromium();
    const broker = await startBroker(options.broker);
    t.after(broker.stop);
    const context = await newProfile(await starting, options.profile);
    t.after(() => context.close());
    const faults = [];
    const newTab = (url = broker.url) => openTab(context, url, faults);
    let ui;
    if (!options.loggedOut) {
      const login = { data: { username: "guest", password: "guest" } };
      assert.ok((await context.request.post(`${broker.url}/api/login`, login)).ok());
      ui = await newTab();
    }
    await run({ broker, context, ui, newTab, after: (cleanUp) => t.after(cleanUp) });
    assert.deepEqual(faults, []);
  });
}
