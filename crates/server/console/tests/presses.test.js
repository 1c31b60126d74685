// A double click, a double tap or a held key does one thing, once.

import assert from "node:assert/strict";
import { numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

/**
 * Presses a button, and again in the same place at the worst moment: as soon as `selector` shows `text`.
 * The second press is made inside the page, so that a busy machine cannot make it late.
 */
async function pressTwice(ui, name, selector, text) {
  await ui.button(name).click({ trial: true });
  const box = await ui.button(name).boundingBox();
  const second = await ui.page.evaluateHandle(
    ({ selector, text }) => ({
      pressed: new Promise((resolve) => {
        const observer = new MutationObserver(() => {
          const next = [...document.querySelectorAll(selector)].find((element) => element.textContent === text);
          if (!next) return;
          observer.disconnect();
          next.click();
          resolve();
        });
        observer.observe(document.body, { subtree: true, childList: true, characterData: true });
      }),
    }),
    { selector, text },
  );
  await ui.page.mouse.click(box.x + box.width / 2, box.y + box.height / 2);
  await second.evaluate(({ pressed }) => pressed);
}

/** Once a button is ready again, anything that a press of it began has ended. */
const settled = (ui, name) => ui.button(name).click({ trial: true });

const realJobs = (broker) => broker.api("GET", ["jobs", { dry_run: false }]);

scenario("a second press after Preview does not discard", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(195));
  await ui.visit("queues/%2F/work/messages");
  await ui.press("Discard all");
  await pressTwice(ui, "Preview", "dialog button", "Discard");
  await settled(ui, "Discard");
  await ui.shown("195 messages will be deleted");
  assert.deepEqual([await broker.count("work"), await realJobs(broker)], [195, []]);
});

scenario("a second press after Replay does not stop the job", async ({ broker, ui }) => {
  await Promise.all([broker.declare("dead"), broker.declare("work")]);
  await broker.fill("dead", numbered(500));
  await ui.visit("queues/%2F/dead/messages");
  await ui.press("Replay all");
  await ui.field("To queue").fill("work");
  await ui.field("Messages per second").fill("1");
  await ui.press("Preview");
  await pressTwice(ui, "Replay", "dialog button", "Stop");
  await settled(ui, "Stop");
  assert.deepEqual(
    (await realJobs(broker)).map(({ state }) => state),
    ["running"],
  );
  await ui.press("Stop");
  await ui.shown("Stopped. What was moved stays moved.");
});

scenario("a second press after Pause does not resume", async ({ broker, ui }) => {
  await broker.declare("work");
  await ui.visit("queues/%2F/work/consumers");
  await pressTwice(ui, "Pause", "button", "Resume");
  await settled(ui, "Resume");
  assert.equal((await broker.api("GET", ["queues", "/", "work"])).paused, true);
});

scenario("a double click, however slow, and a held Enter each publish once", async ({ broker, ui }) => {
  await broker.declare("work");
  await ui.visit("publish?routing_key=work");
  await ui.button("Publish").dblclick();
  await settled(ui, "Publish");
  assert.equal(await broker.count("work"), 1);

  // The system counts this as the second click, however long ago the first was.
  await ui.button("Publish").hover();
  await ui.page.mouse.down({ clickCount: 2 });
  await ui.page.mouse.up({ clickCount: 2 });
  await settled(ui, "Publish");
  assert.equal(await broker.count("work"), 1);

  await ui.field("Routing key").focus();
  for (let repeat = 0; repeat < 3; repeat++) {
    await ui.page.keyboard.down("Enter");
    await settled(ui, "Publish");
  }
  assert.equal(await broker.count("work"), 2);
});

scenario("the second click of a double click does not reach what appears under the pointer", async ({ broker, ui }) => {
  await broker.api("PUT", ["users", "ops"], { password: "secret", tags: "management" });
  await ui.visit("users");
  await ui.press("Edit", ui.row("ops"));
  await ui.field("administrator").hover();
  await ui.page.mouse.down({ clickCount: 2 });
  await ui.page.mouse.up({ clickCount: 2 });
  assert.equal(await ui.field("administrator").isChecked(), false);
});

scenario("a dialog that destroys opens with the focus on Back", async ({ broker, ui }) => {
  await broker.declare("work");
  await ui.visit("queues/%2F/work/consumers");
  await ui.press("Delete");
  await settled(ui, "Delete");
  await settled(ui, "Back");
  await ui.page.keyboard.press("Enter");
  await ui.dialog.waitFor({ state: "detached" });
  await eventually(async () => assert.equal(await ui.page.locator(":focus").innerText(), "Delete"));
  assert.deepEqual(await broker.names("queues"), ["work"]);
});
