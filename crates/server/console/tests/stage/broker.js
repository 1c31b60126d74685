// A private broker, and the ways to reach it beside the browser.

import { spawn } from "node:child_process";
import amqplib from "amqplib";
import { eventually, kill, program, scratchDirectory } from "./process.js";

/** Waits for the line in which the broker says where it listens. */
async function launch(flags, env) {
  const child = spawn(program("WEIRMQ_BIN", "weirmq"), ["serve", "--log-level", "error", ...flags], {
    stdio: ["ignore", "pipe", "inherit"],
    env: { ...process.env, ...env },
  });
  const printed = await new Promise((resolve, reject) => {
    child.stdout.once("data", (data) => resolve(String(data)));
    child.once("exit", (code) => reject(new Error(`the broker ended with ${code}`)));
  });
  return { child, printed };
}

/** `settings` are keys of the configuration file. */
export async function startBroker({ settings = {}, env = {}, directory = scratchDirectory() } = {}) {
  const sets = Object.entries(settings).flatMap(([key, value]) => ["--set", `${key}=${value}`]);
  const listeners = ["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"];
  const { child, printed } = await launch(["--data-dir", directory, ...listeners, ...sets], env);
  const [amqp, origin] = [/amqp:\S+/, /http:\/\/[^\s/]+/].map((pattern) => printed.match(pattern)[0]);
  const url = origin + (settings["management.path_prefix"] ?? "");

  /** The answer as text. A `path` may end with a query, as an object. */
  async function request(method, path, body) {
    const query = typeof path.at(-1) === "object" ? `?${new URLSearchParams(path.at(-1))}` : "";
    const names = path.filter((name) => typeof name === "string");
    const response = await fetch(`${url}/api/${names.map(encodeURIComponent).join("/")}${query}`, {
      method,
      headers: { authorization: `Basic ${btoa("guest:guest")}` },
      body: typeof body === "string" ? body : JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${names.join("/")}: ${response.status} ${text}`);
    return text;
  }
  async function api(method, path, body) {
    const text = await request(method, path, body);
    return text && JSON.parse(text);
  }
  const names = async (...path) => (await api("GET", path)).map(({ name }) => name);

  /** An AMQP client, which ends with the broker. */
  async function connect(name = "client", credentials = "guest:guest") {
    const address = amqp.replace(/\/\/([^@/]*@)?/, `//${credentials}@`);
    const connection = await amqplib.connect(address, { clientProperties: { connection_name: name } });
    const channel = await connection.createConfirmChannel();
    for (const emitter of [connection, channel]) emitter.on("error", () => {});
    return { connection, channel };
  }

  /** Appends messages with these bodies. */
  async function fill(queue, bodies, options = {}) {
    const { connection, channel } = await connect("filler");
    for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body), options);
    await channel.waitForConfirms();
    await connection.close();
  }

  /** A consumer that takes `count` messages and settles none. */
  async function hold(queue, count, name = "holder") {
    const client = await connect(name);
    await client.channel.prefetch(count);
    await client.channel.consume(queue, () => {}, { consumerTag: `${name}-tag` });
    await eventually(async () => {
      if ((await api("GET", ["queues", "/", queue])).messages_unacknowledged < count) throw new Error("not held yet");
    });
    return client;
  }

  return {
    amqp,
    origin,
    printed,
    url,
    request,
    api,
    names,
    connect,
    fill,
    hold,
    declare: (name, args = {}, vhost = "/") => api("PUT", ["queues", vhost, name], { durable: true, arguments: args }),
    exchange: (name, type, more = {}) => api("PUT", ["exchanges", "/", name], { type, durable: true, ...more }),
    bind: (source, queue, routing_key) => api("POST", ["bindings", "/", "e", source, "q", queue], { routing_key }),
    policy: (name, pattern, definition, kind = "policies") =>
      api("PUT", [kind, "/", name], { pattern, definition, "apply-to": "queues" }),
    publish: (routing_key, payload, headers = {}, exchange = "amq.default") =>
      api("POST", ["exchanges", "/", exchange, "publish"], {
        routing_key,
        payload,
        payload_encoding: "string",
        properties: { headers },
      }),
    reject: (queue, count) =>
      api("POST", ["queues", "/", queue, "get"], { count, ackmode: "reject_requeue_false", encoding: "auto" }),
    count: async (name) => (await api("GET", ["queues", "/", name])).messages,
    bodies: async (name) =>
      (await api("GET", ["queues", "/", name, "messages", { limit: 1000 }])).items.map(({ payload }) => payload),
    stop: () => kill(child),
  };
}

/** The bodies m`from` up to m`to`, without the last. */
export const numbered = (to, from = 0) => Array.from({ length: to - from }, (_, index) => `m${from + index}`);

/** The arguments of a queue that keeps its dead letters, since their exchange is missing. */
export const KEEPS_DEAD_LETTERS = { "x-dead-letter-exchange": "nowhere", "x-dead-letter-strategy": "at-least-once" };

/** The headers of a message that is due in an hour. */
export const later = (id) => ({ "x-opt-delivery-delay": 3_600_000, "x-schedule-id": id });
