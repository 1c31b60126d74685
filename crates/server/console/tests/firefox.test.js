// Firefox has a date field of its own, and its own ways with dialogs and long numbers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { startBroker } from "./stage/broker.js";
import { newProfile, openTab, startFirefox } from "./stage/browser.js";

test("in Firefox the date field shows the local time, and takes a date that is typed", async (t) => {
  const broker = await startBroker();
  t.after(broker.stop);
  const browser = await startFirefox({ TZ: "Asia/Shanghai" });
  t.after(() => browser.close());
  const year = new Date().getFullYear() + 1;
  const due = async () => (await broker.api("GET", ["scheduled", "/", "amq.default", "order-1"])).due;
  await broker.declare("work");
  const headers = `{"x-schedule-id": "order-1", "x-opt-delivery-time": ${Date.UTC(year, 5, 1, 20, 15, 30)}, "big": 1790000000000041234}`;
  const message = `{"routing_key": "work", "payload": "", "payload_encoding": "string", "properties": {"headers": ${headers}}}`;
  await broker.request("POST", ["exchanges", "/", "amq.default", "publish"], message);

  const faults = [];
  const ui = await openTab(await newProfile(browser), broker.url, faults);
  await ui.logIn();
  await ui.visit("scheduled/%2F/amq.default?id=order-1");
  await ui.shown("1790000000000041234");
  await ui.press("Reschedule");
  assert.equal(await ui.field("Due").inputValue(), `${year}-06-02T04:15:30`);

  // The dialog has put the focus on the month, and each full part moves it on to the next.
  await ui.page.keyboard.type(`0731${year}`);
  await ui.page.keyboard.type("094510P");
  assert.equal(await ui.field("Due").inputValue(), `${year}-07-31T21:45:10`);
  await ui.press("Reschedule");
  await ui.shown(`holds it until ${year}-07-31 21:45:10`);
  assert.equal(await due(), Date.UTC(year, 6, 31, 13, 45, 10));
  assert.deepEqual(faults, []);
});
