// The console of three real nodes, while they come and go.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { PHONE } from "./stage/browser.js";
import { startCluster } from "./stage/cluster.js";
import { eventually } from "./stage/process.js";
import { scenario } from "./stage/scenario.js";

const WELL = "Every node is running and up to date.";
const NO_LEADER = "The cluster has no leader, and serves nobody.";

/** Opens a tab at a follower, whose name is the second of `names`. */
async function stage({ newTab, after }, options) {
  const cluster = await startCluster(options);
  after(cluster.stop);
  const names = await cluster.whole();
  const door = cluster.nodes[names[1]];
  await eventually(() => door.api("PUT", ["users", "viewer"], { password: "secret", tags: "management" }));
  return { cluster, names, door, ui: await newTab(door.url) };
}

const cells = (ui, title, column) =>
  ui.page.locator(".card", { hasText: title }).locator(`tbody td:nth-child(${column})`).allInnerTexts();
const firstOnPage = (ui) => ui.text("main > .heading + *");

scenario(
  "a page, its form and its login outlast the leader, and the lost node is the first thing on the overview",
  async (tools) => {
    const { cluster, names, door, ui } = await stage(tools);
    await eventually(() => door.declare("work"));
    await ui.logIn();
    await ui.visit("publish?routing_key=work");
    await ui.field("Body").fill("written before");
    await cluster.nodes[names[0]].stop();
    await eventually(() => door.count("work"));
    await ui.press("Publish");
    await eventually(async () => assert.deepEqual(await door.bodies("work"), ["written before"]));

    await ui.visit("overview");
    const missing = `The node “${names[0]}” is down. Clients are served, but the loss of one more node may stop`;
    await eventually(async () => assert.ok((await firstOnPage(ui)).startsWith(missing)));
    assert.equal((await ui.page.locator(".stats dt", { hasText: "Free disk" }).all()).length, 1);
    await ui.link("See the cluster").click();
    await ui.row(names[0]).getByText("Down").waitFor();

    await cluster.start(names[0]);
    await ui.shown(WELL);
    await eventually(async () => {
      const { nodes, elections } = await door.api("GET", ["cluster"]);
      const roles = nodes.map(({ role }) => (role === "leader" ? "Leader" : "Follower"));
      assert.deepEqual(await cells(ui, "Clock skew", 2), roles);
      assert.deepEqual(await cells(ui, "Clock skew", 4), ["0 B", "0 B", "0 B"]);
      assert.ok(elections.length > 1);
      assert.deepEqual(
        await cells(ui, "Last elections", 2),
        elections.map(({ leader }) => leader),
      );
    });

    await eventually(() => door.api("PUT", ["cluster", "nodes", names[0]], { standby: true }));
    await ui.row(names[0]).getByText("Standby").waitFor();
    await ui.shown(WELL);
  },
  { loggedOut: true },
);

scenario(
  "without a majority it says so, also after a reload, and it recovers by itself",
  async (tools) => {
    const { cluster, names, door, ui } = await stage(tools);
    await ui.logIn();
    // A follower that knows a later user has replayed the login too.
    await eventually(() => door.api("PUT", ["users", "later"], { password: "secret", tags: "monitoring" }));
    const headers = { authorization: `Basic ${btoa("later:secret")}` };
    await eventually(async () => assert.ok((await fetch(`${door.url}/api/cluster`, { headers })).ok));
    await Promise.all([names[0], names[2]].map((name) => cluster.nodes[name].stop()));
    await ui.shown(NO_LEADER);

    await ui.page.reload();
    await ui.shown(NO_LEADER);
    await ui.shown("Waiting for the cluster to have a leader…");
    await eventually(async () => assert.match(await firstOnPage(ui), /is down\..*is down\. A leader needs a majority/));

    await cluster.start(names[2]);
    await ui.shown("No queue needs attention.");
    await ui.page.getByText(NO_LEADER).waitFor({ state: "detached" });
    await ui.press("Log out");
    await ui.submitLogin("viewer", "secret");
    await ui.shown(`The node “${names[0]}” is missing.`);
    assert.equal(await ui.link("Cluster").count(), 0);
  },
  { loggedOut: true },
);

scenario(
  "a skewed clock and a follower's full disk are named, in Chinese on a phone, and block nobody",
  async (tools) => {
    const library = String(execFileSync("faketime", ["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).trim();
    const env = { LD_PRELOAD: library, FAKETIME: "+30s", FAKETIME_DONT_FAKE_MONOTONIC: "1" };
    const { ui } = await stage(tools, { third: { env, settings: { "disk_free_limit.absolute": "900000GB" } } });
    await ui.logIn();
    await ui.visit("cluster");
    await ui.shown("节点“third”磁盘空间不足。“third”的时钟相差 30 秒。");
    await ui.row("third").getByText("告警").waitFor();
    assert.equal(await ui.text(".banners"), "");
    assert.equal(await ui.page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width);
  },
  { loggedOut: true, profile: { ...PHONE, locale: "zh-CN" } },
);

scenario("a single node says that it is one, and misses nobody", async ({ ui }) => {
  await ui.visit("cluster");
  await ui.shown("This is a single node.");
  await ui.visit("overview");
  assert.equal(await firstOnPage(ui), "No queue needs attention.");
});
