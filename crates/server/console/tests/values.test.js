// Values arrive as they were typed and show as they are, and refusals are in the user's language.

import assert from "node:assert/strict";
import { scenario } from "./stage/scenario.js";

const BIG = "1790000000000041234";

scenario("a long integer shows with all its digits, in headers, arguments and bodies", async ({ broker, ui }) => {
  await broker.request("PUT", ["exchanges", "/", "tagged"], `{"type": "direct", "arguments": {"owner": ${BIG}}}`);
  await broker.declare("work");
  const properties = `{"headers": {"order": ${BIG}, "orders": [-${BIG}]}}`;
  const message = `{"routing_key": "work", "payload": "[${BIG}]", "payload_encoding": "string", "properties": ${properties}}`;
  await broker.request("POST", ["exchanges", "/", "amq.default", "publish"], message);
  await ui.visit("exchanges");
  await ui.shown(`owner = ${BIG}`);
  await ui.visit("queues/%2F/work/messages");
  await ui.page.locator("summary").click();
  assert.deepEqual((await ui.text(".detail")).match(/-?\d{19}/g), [BIG, BIG, `-${BIG}`]);
});

scenario("headers arrive with the type that the form chose", async ({ broker, ui }) => {
  await broker.declare("work");
  await ui.visit("publish?routing_key=work");
  await ui.addLine("version", "1.10");
  await ui.addLine("order", BIG, "Integer");
  await ui.addLine("price", "-1.10", "Decimal");
  await ui.addLine("gift", "true", "Boolean");
  await ui.addLine("CC", '["audit"]', "JSON");
  await ui.press("Publish");
  await ui.shown("Published.");
  const page = await broker.request("GET", ["queues", "/", "work", "messages", { typed: true }]);
  const { items } = JSON.parse(page.replace(/\d{19}/, '"$&"'));
  assert.deepEqual(items[0].properties.headers, {
    version: { text: "1.10" },
    order: { i64: BIG },
    price: { decimal: [2, 2 ** 32 - 110] },
    gift: { bool: true },
    CC: { array: [{ text: "audit" }] },
  });
  await ui.visit("queues/%2F/work/messages");
  await ui.page.locator("summary").click();
  assert.match(await ui.text(".detail"), /price\s+-1\.10\b/);
});

scenario("a known name takes its type from the table of settings", async ({ broker, ui }) => {
  await broker.declare("work");
  await ui.visit("publish?routing_key=work");
  await ui.addLine("x-schedule-id", "1001");
  await ui.addLine("x-opt-delivery-delay", "soon");
  await ui.press("Publish");
  await ui.shown("“x-opt-delivery-delay” has the type Integer, which “soon” is not.");
  await ui.field("Value").last().fill("3600000");
  await ui.press("Publish");
  await ui.shown("holds it until");
  assert.equal((await broker.api("GET", ["scheduled", "/", "amq.default", "1001"])).id, "1001");
});

scenario(
  "a misspelt setting and a space around a name are warned of before anything is made",
  async ({ broker, ui }) => {
    await ui.visit("queues");
    await ui.press("New queue");
    await ui.field("Name").fill("orders ");
    await ui.addLine("x-dead-letter-exchange", " dlx");
    await ui.addLine("x-message-tll", "60000");
    await ui.press("Create");
    await ui.shown("Did you mean “x-message-ttl”?");
    await ui.shown("“orders ” begins or ends with a space");
    await ui.shown("“ dlx” begins or ends with a space");
    assert.deepEqual(await broker.names("queues"), []);
    await ui.field("Key").last().fill("x-message-ttl");
    await ui.press("Create");
    await ui.press("Create anyway");
    await ui.button("Pause").waitFor();
    const { arguments: given } = await broker.api("GET", ["queues", "/", "orders "]);
    assert.deepEqual(given, { "x-dead-letter-exchange": " dlx", "x-message-ttl": 60000, "x-queue-type": "classic" });
  },
);

scenario(
  "refusals are in Chinese",
  async ({ ui }) => {
    const refusal = async (action) => {
      await ui.press(action);
      return ui.text("dialog .notice.bad");
    };
    await ui.visit("queues");
    await ui.press("新建队列");
    await ui.field("名称").fill("amq.mine");
    assert.equal(await refusal("创建"), "“amq.mine”以保留前缀“amq.”开头。");
    await ui.field("名称").fill("mine");
    await ui.press("x-rate-limit");
    await ui.field("值").fill("-1");
    assert.match(await refusal("创建"), /^“x-rate-limit”必须是.*不能是 -1。$/);
    await ui.visit("bindings");
    await ui.press("新建绑定");
    await ui.field("来源交换机").fill("amq.direct");
    await ui.field("名称").fill("absent");
    assert.match(await refusal("创建"), /^(队列“absent”不存在|该对象不存在或已被删除)。$/);
    await ui.visit("queues/%2F/absent");
    assert.equal(await ui.text("main .notice"), "该对象不存在或已被删除。");
  },
  { profile: { locale: "zh-CN" } },
);
