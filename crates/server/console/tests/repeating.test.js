// Schedules that repeat.

import assert from "node:assert/strict";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

const ID = "reports/<b>yearly</b>";

scenario(
  "a rule is published, shows its times, outlasts a release, and says why it cannot be cancelled twice",
  async ({ broker, ui }) => {
    await broker.declare("work");
    const path = ["scheduled", "/", "amq.default", ID];
    await ui.visit("publish?routing_key=work");
    await ui.field("Repeats").selectOption("By a cron expression");
    await ui.field("Cron expression").fill("0 9 1 7 *");
    await ui.field("Time zone").fill("Asia/Shanghai");
    await ui.field("Schedule id").fill(ID);
    await ui.press("Publish");
    await ui.shown(/holds it until \d{4}-07-01 01:00:00/);
    const { rule } = await broker.api("GET", path);

    await ui.visit(`scheduled/%2F/amq.default?id=${encodeURIComponent(ID)}`);
    assert.match(await ui.text(".detail"), /0 9 1 7 \* \(Asia\/Shanghai\)\s+Next times(\s+\d{4}-07-01 01:00:00){5}/);
    await ui.press("Release now");
    await ui.shown("The rule stays");
    await ui.press("Release now", ui.dialog);
    await ui.shown("It went to “work”.");
    assert.deepEqual([await broker.count("work"), (await broker.api("GET", path)).rule], [1, rule]);

    await ui.press("Cancel");
    await ui.shown("The rule ends");
    await broker.api("DELETE", path);
    await ui.press("Cancel message");
    await ui.dialog.getByText("It has been cancelled already.").waitFor();
  },
  { profile: { timezoneId: "UTC" } },
);

scenario("a rule that ticks while the dialog is open can still be cancelled", async ({ broker, ui }) => {
  await broker.declare("work");
  await broker.publish("work", "", { "x-schedule-id": "beat", "x-schedule-every": 1000 });
  await ui.visit("scheduled/%2F/amq.default");
  await ui.press("Cancel");
  await ui.dialog.getByText("Every 1 s").waitFor();
  const ticks = await broker.count("work");
  await eventually(async () => assert.ok((await broker.count("work")) > ticks));
  await ui.press("Cancel message");
  await ui.shown("Cancelled.");
  assert.deepEqual(await broker.api("GET", ["scheduled"]), []);
});
