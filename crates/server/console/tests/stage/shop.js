// A broker with something wrong in it, and the pages that show it.

import { numbered } from "./broker.js";

/** A shop whose `payments` nobody consumes, with dead letters from two queues, scheduled orders and two mistakes. */
export async function stageShop({ api, declare, publish }) {
  await api("PUT", ["exchanges", "/", "events"], { type: "topic", durable: true });
  await api("PUT", ["exchanges", "/", "later"], {
    type: "direct",
    durable: true,
    arguments: { "x-delayed-type": "direct" },
  });
  await api("PUT", ["policies", "/", "paced"], {
    pattern: "^sms$",
    "apply-to": "queues",
    definition: { "rate-limit": 10 },
  });
  await declare("dead");
  await declare("sms", { "x-dead-letter-exchange": "missing" });
  for (const name of ["orders", "payments"]) {
    await declare(name, { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    await api("POST", ["bindings", "/", "e", "events", "q", name], { routing_key: `${name}.*` });
    for (let number = 1001; number <= 1008; number++) {
      await publish(
        `${name}.created`,
        JSON.stringify({ order: number, total: 19.9, items: ["tea", "cup"] }),
        { tenant: "north" },
        "events",
      );
    }
    await api("POST", ["queues", "/", name, "get"], {
      count: name === "orders" ? 8 : 3,
      ackmode: "reject_requeue_false",
      encoding: "auto",
    });
  }
  for (let number = 1; number <= 40; number++) {
    const headers = {
      "x-opt-delivery-delay": (1 + ((number * number) % 23)) * 3_600_000,
      "x-schedule-id": `order-${number}`,
    };
    await publish("orders", JSON.stringify({ order: number }), headers);
  }
}

/** Adds a fair queue with a noisy tenant, a stream, a daily reminder, and the trace of one order. */
export async function stageTenants({ api, declare, fill, publish, reject }) {
  await api("PUT", ["vhosts", "/", "trace"], { keep_ms: 86_400_000 });
  await declare("webhooks", { "x-fairness-key": "header:tenant", "x-key-rate-limit": 10 });
  for (const [tenant, count] of Object.entries({ north: 120, south: 14, west: 3 })) {
    await fill("webhooks", numbered(count), { headers: { tenant } });
  }
  await api("PUT", ["queues", "/", "webhooks", "keys", "south"], { "rate-limit": 2, paused: true });
  await declare("audit", { "x-queue-type": "stream", "x-max-age": "7D" });
  await fill("audit", numbered(30));
  const daily = { "x-schedule-id": "report", "x-schedule-cron": "0 9 * * *", "x-schedule-timezone": "Europe/Berlin" };
  await publish("orders", "{}", daily);
  await fill("orders", ["{}"], { messageId: "order-1234", correlationId: "cart-77" });
  await reject("orders", 1);
}

export const PAGES = [
  "overview",
  "queues",
  ...["health", "messages", "deaths", "consumers", "settings"].map((tab) => `queues/%2F/dead/${tab}`),
  "search?contains=order",
  "scheduled",
  "scheduled/%2F/amq.default",
  "jobs",
  "connections",
  "cluster",
  "map",
  "exchanges",
  "exchanges/%2F/events",
  "bindings",
  "publish",
  "policies",
  "users",
  "vhosts",
];

/** Those that need `stageTenants`. */
export const TENANT_PAGES = [
  "queues/%2F/webhooks/keys",
  "queues/%2F/audit/health",
  "queues/%2F/audit/messages",
  "scheduled/%2F/amq.default?id=report",
  "trace?id=order-1234",
];
