// Delay, cancel and retry with amqplib.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";

const queue = "node.orders";
const connection = await amqp.connect(process.env.AMQP_URL ?? "amqp://guest:guest@127.0.0.1:5672/%2F");
const channel = await connection.createConfirmChannel();
await channel.assertQueue(queue, { arguments: { "x-delayed-retry-min": 200, "x-delivery-limit": 5 } });

let returned = false;
channel.on("return", () => {
  returned = true;
});

/**
 * Resolves to whether the broker kept the message, or found what it cancels.
 * @param {string} body
 * @param {Record<string, string | number>} headers
 */
async function send(body, headers) {
  returned = false;
  channel.sendToQueue(queue, Buffer.from(body), { persistent: true, mandatory: true, headers });
  await channel.waitForConfirms();
  return !returned;
}

async function receive() {
  for (let tries = 0; tries < 3000; tries++) {
    const message = await channel.get(queue);
    if (message) return message;
    await sleep(10);
  }
  throw new Error("nothing arrived");
}

await send("1001", { "x-opt-delivery-delay": 1_800_000, "x-schedule-id": "node-1001" });
assert.ok(await send("", { "x-schedule-cancel": "node-1001" }), "a pending message is cancelled");

const start = Date.now();
await send("1002", { "x-opt-delivery-delay": 300, "x-schedule-id": "node-1002" });
channel.nack(await receive());
assert.equal((await receive()).content.toString(), "1002");
assert.ok(Date.now() - start >= 500, "it waits for its delay, then for its retry");
assert.ok(!(await send("", { "x-schedule-cancel": "node-1002" })), "a delivered message is too late to cancel");

await channel.deleteQueue(queue);
await connection.close();
console.log("delay-cancel-retry.mjs: ok");
