// A private broker with something wrong in it, and a browser to look at it with.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export async function startBroker(prefix = "") {
  const binary = process.env.WEIRMQ_BIN ?? "weirmq";
  const directory = mkdtempSync(join(tmpdir(), "weirmq-console-"));
  const flags = ["--data-dir", join(directory, "data"), "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"];
  if (prefix) {
    writeFileSync(join(directory, "weirmq.conf"), `management.path_prefix = ${prefix}`);
    flags.push("--config", join(directory, "weirmq.conf"));
  }
  const child = spawn(binary, ["serve", ...flags], { stdio: ["ignore", "pipe", "inherit"] });
  const printed = String(await once(child.stdout, "data"));
  const [amqp, origin] = [/amqp:\S+/, /http:\/\/[^\s/]+/].map((pattern) => printed.match(pattern)[0]);
  const url = origin + prefix;

  async function api(method, path, body) {
    const response = await fetch(`${url}/api/${path.map(encodeURIComponent).join("/")}`, {
      method,
      headers: { authorization: `Basic ${btoa("guest:guest")}` },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${text}`);
    return text && JSON.parse(text);
  }

  return {
    binary,
    amqp,
    url,
    api,
    declare: (name, args = {}) => api("PUT", ["queues", "/", name], { durable: true, arguments: args }),
    publish: (routing_key, payload, headers = {}, exchange = "amq.default") =>
      api("POST", ["exchanges", "/", exchange, "publish"], {
        routing_key,
        payload,
        payload_encoding: "string",
        properties: { headers },
      }),
    count: async (name) => (await api("GET", ["queues", "/", name])).messages,
    async stop() {
      if (child.kill()) await once(child, "exit");
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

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

export function startBrowser() {
  const executablePath = process.env.CHROMIUM ?? String(execFileSync("which", ["chromium"])).trim();
  return chromium.launch({ executablePath, args: QUIET });
}

/** A page that has logged in. `page.faults` collects its errors, and anything that it asks of another host. */
export async function logIn(browser, { url }, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, locale: "en-US", ...options });
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.message));
  page.on("dialog", (dialog) => page.faults.push(`a script ran: ${dialog.message()}`));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && page.faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || page.faults.push(request.url()));
  await page.goto(url);
  await page.locator("[name=username]").fill("guest");
  await page.locator("[name=password]").fill("guest");
  await page.keyboard.press("Enter");
  await page.locator(".shell").waitFor();
  return page;
}

export const PAGES = [
  "overview",
  "queues",
  ...["health", "messages", "deaths", "consumers", "settings"].map((tab) => `queues/%2F/dead/${tab}`),
  "scheduled",
  "scheduled/%2F/amq.default",
  "jobs",
  "connections",
  "map",
  "exchanges",
  "exchanges/%2F/events",
  "bindings",
  "publish",
  "policies",
  "users",
  "vhosts",
];

/** Opens a page, and waits until all of it has loaded. */
export async function visit(page, { url }, path) {
  await page.goto(`${url}/#/${path}`);
  await page.waitForFunction(() => document.querySelector("h1") && !document.querySelector(".loading"));
}
