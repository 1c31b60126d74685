// The console over TLS, behind a real nginx under a path prefix, and through outages.

import assert from "node:assert/strict";
import { numbered, startBroker } from "./stage/broker.js";
import { freePort, startNginx } from "./stage/nginx.js";
import { makeCertificate } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";
import { PAGES, stageShop } from "./stage/shop.js";

const LOST = "The connection to the broker is lost.";
const SELF_SIGNED = { loggedOut: true, profile: { ignoreHTTPSErrors: true } };
const under = (prefix) => ({ settings: { "management.path_prefix": prefix } });

const { certificate, key } = makeCertificate();
const tlsPort = await freePort();
const tls = {
  "management.ssl.ip": "127.0.0.1",
  "management.ssl.port": tlsPort,
  "management.ssl.certfile": certificate,
  "management.ssl.keyfile": key,
};

scenario(
  "a login over TLS works, and its cookies are Secure, HttpOnly and SameSite",
  async ({ broker, context, newTab }) => {
    const ui = await newTab(`https://127.0.0.1:${tlsPort}`);
    await ui.logIn();
    const flags = (await context.cookies()).map(({ secure, httpOnly, sameSite }) =>
      [secure, httpOnly, sameSite].join(),
    );
    assert.deepEqual(new Set(flags), new Set(["true,true,Strict"]));
    await ui.visit("vhosts");
    await ui.press("New vhost");
    await ui.field("Name").fill("safe");
    await ui.press("Create");
    await ui.shown("Saved.");
    assert.deepEqual(await broker.names("vhosts"), ["/", "safe"]);
  },
  { ...SELF_SIGNED, broker: { settings: tls } },
);

scenario(
  "behind nginx under a prefix, every page loads, an edit is saved, and a 502 is an outage",
  async ({ broker, newTab, after }) => {
    await stageShop(broker);
    const nginx = await startNginx({ "/ops/mq": broker.origin });
    after(nginx.stop);
    const ui = await newTab(`${nginx.origin}/ops/mq`);
    await ui.logIn();
    for (const path of PAGES) {
      await ui.visit(path);
      assert.equal(await ui.page.locator(".status .notice").count(), 0, path);
    }
    // Compression makes nginx weaken the version that the edit sends back.
    await ui.visit("policies");
    await ui.press("Edit");
    await ui.field("Priority").fill("4");
    await ui.press("Save");
    await ui.shown("Saved.");
    assert.equal((await broker.api("GET", ["policies", "/", "paced"])).priority, 4);

    await ui.visit("queues");
    const badGateway = ui.page.waitForResponse((response) => response.status() === 502);
    await broker.stop();
    await badGateway;
    await ui.shown(LOST);
    assert.equal(await ui.row("payments").count(), 1);
  },
  { ...SELF_SIGNED, broker: under("/ops/mq") },
);

scenario(
  "two brokers behind one nginx keep their sessions apart",
  async ({ broker, newTab, after }) => {
    const other = await startBroker(under("/south"));
    after(other.stop);
    const nginx = await startNginx({ "/north": broker.origin, "/south": other.origin });
    after(nginx.stop);
    const tabs = [await newTab(`${nginx.origin}/north`), await newTab(`${nginx.origin}/south`)];
    for (const tab of tabs) await tab.logIn();
    for (const tab of tabs) {
      await tab.page.reload();
      assert.equal(await tab.text(".user"), "guest");
    }
  },
  { ...SELF_SIGNED, broker: under("/north") },
);

scenario("the banner of an outage stays in view, and goes when the broker is back", async ({ broker, context, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(50));
  await ui.visit("queues/%2F/work/messages");
  await context.setOffline(true);
  await ui.press("Refresh");
  await ui.shown(LOST);
  await ui.page.evaluate(() => scrollTo({ top: document.body.scrollHeight }));
  const { y } = await ui.page.locator(".lost").boundingBox();
  assert.ok((await ui.page.evaluate(() => scrollY)) > 800 && y >= 0 && y < 50, `the banner is at ${y}`);
  await context.setOffline(false);
  await ui.page.locator(".lost").waitFor({ state: "detached" });
});
