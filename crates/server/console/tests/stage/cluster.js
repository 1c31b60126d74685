// Three private nodes, which can be killed and started again.

import assert from "node:assert/strict";
import { startBroker } from "./broker.js";
import { freePort } from "./nginx.js";
import { eventually, scratchDirectory } from "./process.js";

export const NAMES = ["first", "second", "third"];

/** `options` has those of `startBroker` for any node, under its name. */
export async function startCluster(options = {}) {
  const ports = new Set();
  while (ports.size < NAMES.length) ports.add(await freePort());
  const peers = [...ports].map((port, index) => `${NAMES[index]}=127.0.0.1:${port}`).join(",");
  const directories = Object.fromEntries(NAMES.map((name) => [name, scratchDirectory()]));
  const nodes = {};

  async function start(name) {
    const member = { "cluster.node_name": name, "cluster.peers": peers, "cluster.secret": "only-for-these-tests" };
    const { settings, env } = options[name] ?? {};
    nodes[name] = await startBroker({ settings: { ...member, ...settings }, env, directory: directories[name] });
  }

  /** Waits until every node says that all is well. Returns their names, the leader's first. */
  const whole = () =>
    eventually(async () => {
      const views = await Promise.all(NAMES.map((name) => nodes[name].api("GET", ["cluster"])));
      for (const { state, leader } of views) assert.deepEqual([state, leader], ["ok", views[0].leader]);
      return [views[0].leader, ...NAMES.filter((name) => name !== views[0].leader)];
    });

  await Promise.all(NAMES.map(start));
  return { nodes, start, whole, stop: () => Promise.all(Object.values(nodes).map((node) => node.stop())) };
}
