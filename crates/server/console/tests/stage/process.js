// Helps to start programs and to wait for what they do.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

/** Long, since the machine may be busy. A test that passes never waits this long. */
export const PATIENCE_MS = 45_000;

/** A program's path, from a variable or else from PATH. It throws if there is none, so that no test is skipped. */
export const program = (variable, name) => process.env[variable] ?? String(execFileSync("which", [name])).trim();

const scratch = mkdtempSync(join(tmpdir(), "weirmq-console-"));
process.once("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** A directory that goes when the tests of this file have run. */
export const scratchDirectory = () => mkdtempSync(join(scratch, "part-"));

export async function kill(child, signal = "SIGKILL") {
  if (child.exitCode === null && child.signalCode === null && child.kill(signal)) await once(child, "exit");
}

/** Runs `check` until it no longer throws. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(100);
    }
  }
}

/** A self-signed certificate for 127.0.0.1. */
export function makeCertificate() {
  const directory = scratchDirectory();
  const [certificate, key] = ["cert.pem", "key.pem"].map((name) => join(directory, name));
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost".split(" ");
  const extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"];
  execFileSync("openssl", [...request, ...extensions, "-out", certificate, "-keyout", key], { stdio: "ignore" });
  return { certificate, key };
}
