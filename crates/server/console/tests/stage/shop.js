// A broker with something wrong in it, and the pages that show it.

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
