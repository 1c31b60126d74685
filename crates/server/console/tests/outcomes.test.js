// The console reports what happened, not what was asked for.

import assert from "node:assert/strict";
import { later, numbered } from "./stage/broker.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

scenario("an override that an operator policy beats is not called saved", async ({ broker, ui }) => {
  await broker.declare("sms");
  await broker.policy("cap", ".*", { "rate-limit": 5 }, "operator-policies");
  await ui.visit("queues/%2F/sms/settings");
  await ui.press("Rate limit");
  await ui.dialog.getByLabel("Messages").fill("5");
  await ui.field("Per period (ms)").fill("100");
  await ui.press("Save");
  await ui.shown("is not in force. In force: 5 per 1 s (5/s), set by the operator policy “cap”.");
  assert.doesNotMatch(await ui.text(".toasts"), /Saved/);
});

scenario("publishing says when a message is dropped, or held with no route", async ({ broker, ui }) => {
  await broker.declare("once", { "x-message-deduplication": true });
  await broker.declare("full", { "x-max-length": 0, "x-overflow": "reject-publish" });
  async function outcome(routingKey, expected) {
    await ui.field("Routing key").fill(routingKey);
    await ui.press("Publish");
    await ui.shown(expected);
    return ui.text("form .notice");
  }
  await ui.visit("publish");
  await ui.addLine("x-deduplication-header", "81");
  assert.match(await outcome("once", "It went to “once”."), /^Published\./);
  assert.doesNotMatch(await outcome("once", "dropped as a duplicate"), /Published/);
  assert.doesNotMatch(await outcome("full", "There was no room in “full”."), /Published/);
  assert.doesNotMatch(await outcome("nobody", "no queue took it"), /Published/);
  await ui.addLine("x-opt-delivery-delay", "60000");
  assert.doesNotMatch(await outcome("nobody", "it is dropped when it falls due"), /Published/);
  assert.equal(await broker.count("once"), 1);
});

scenario("releasing a message with no route warns before, and says so after", async ({ broker, ui }) => {
  await broker.publish("nobody", "lost", later("order-1"));
  await ui.visit("scheduled/%2F/amq.default");
  await ui.press("Release now");
  await ui.shown("it would be dropped for good");
  await ui.press("Release now");
  await ui.shown("The message was dropped");
  assert.doesNotMatch(await ui.text(".toasts"), /Released/);
});

scenario("rescheduling into the past warns first", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.publish("work", "early", later("order-1"));
  await ui.visit("scheduled/%2F/amq.default");
  await ui.press("Reschedule");
  await ui.field("Due").fill("2020-01-01T09:30");
  await ui.press("Reschedule");
  await ui.shown("That time is past");
  assert.equal(await broker.count("work"), 0);
  await ui.press("Reschedule anyway");
  await ui.shown("Released. It went to “work”.");
  assert.deepEqual(await broker.bodies("work"), ["early"]);
});

scenario("a job whose polls fail is not shown as failed, and is followed to its end", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.fill("work", numbered(20));
  await ui.visit("queues/%2F/work/messages");
  await ui.press("Discard all");
  await ui.field("Messages per second").fill("20");
  await ui.press("Preview");
  await ui.shown("20 messages will be deleted");
  await ui.page.route("**/api/jobs/*", (route) => route.abort());
  await ui.press("Discard");
  await ui.shown("The job may well be going on.");
  assert.deepEqual([await ui.dialog.locator(".bad").count(), await ui.button("Stop").count()], [0, 1]);
  await ui.page.unroute("**/api/jobs/*");
  await ui.shown("Discarded 20 messages.");
});

scenario(
  "an act that gets no answer is reported as uncertain, and a second try starts no second job",
  async ({ broker, ui }) => {
    await broker.declare("work");
    await broker.fill("work", numbered(5));
    await ui.visit("queues/%2F/work/messages");
    await ui.press("Discard all");
    await ui.field("At most").fill("2");
    await ui.press("Preview");
    await ui.shown("2 messages will be deleted");
    const loseAnswer = async (route) => {
      await route.fetch();
      await route.abort();
    };
    await ui.page.route("**/discard", loseAnswer, { times: 1 });
    await ui.press("Discard");
    await ui.shown("this may or may not have been done");
    await ui.press("Discard");
    await ui.shown("Discarded 2 messages.");
    assert.deepEqual(await broker.bodies("work"), numbered(5, 2));
  },
);

scenario("the Jobs page tells two replays apart, however many previews followed", async ({ broker, ui }) => {
  await Promise.all(["dead", "north", "south"].map((name) => broker.declare(name)));
  const replay = (request) => broker.api("POST", ["queues", "/", "dead", "replay"], request);
  await replay({ to: "north", contains: "tea" });
  await replay({ to: "south", limit: 7 });
  for (let preview = 0; preview < 110; preview++) await replay({ dry_run: true });
  await ui.visit("jobs");
  const rows = await ui.page.locator("tbody tr").allInnerTexts();
  assert.equal(rows.length, 2);
  assert.match(rows[0], /→ south\s+at most 7/);
  assert.match(rows[1], /contains = tea\s+→ north/);
});

scenario(
  "the chart of scheduled messages cuts days at the viewer's midnight",
  async ({ broker, ui }) => {
    const DAY_MS = 86_400_000;
    const offsetMs = 5.75 * 3_600_000;
    const midnight = (Math.floor((Date.now() + offsetMs) / DAY_MS) + 3) * DAY_MS - offsetMs;
    for (const due of [midnight - 60_000, midnight, midnight + 60_000]) {
      await broker.publish("work", "", { "x-opt-delivery-time": due });
    }
    const answer = ui.page.waitForResponse(/\/due\?/);
    await ui.visit(`scheduled/%2F/amq.default?step=${DAY_MS}`);
    const edges = new URL((await answer).url()).searchParams.get("edges").split(",").map(Number);
    const { counts } = await (await answer).json();
    const day = edges.indexOf(midnight);
    assert.deepEqual(counts.slice(day - 1, day + 1), [1, 2]);

    const chart = ui.page.locator(".u-over");
    const { width } = await chart.boundingBox();
    await chart.hover({ position: { x: (width * (day + 0.8)) / 30, y: 60 } });
    await eventually(async () => assert.match(await ui.text(".u-legend"), /00:00:00\s+Messages\s*2$/));
  },
  { profile: { timezoneId: "Asia/Kathmandu" } },
);

scenario("a policy that another outranks on all its queues says so before it is saved", async ({ broker, ui }) => {
  await broker.declare("sms");
  await broker.policy("paced", "^sms$", { "rate-limit": 10 });
  await ui.visit("policies");
  await ui.press("New policy");
  await ui.field("Name").fill("slower");
  await ui.field("Pattern").fill("sms");
  await ui.addLine("rate-limit", "1");
  await ui.press("Save");
  await ui.shown("It would apply to no queue, since other policies such as “paced” outrank it.");
  await ui.field("Priority").fill("1");
  await ui.press("Save");
  await ui.shown("Saved.");
  assert.equal((await broker.api("GET", ["queues", "/", "sms"])).policy, "slower");
});
