// A real nginx in front of brokers, which ends TLS and compresses, as a site's proxy would.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { eventually, kill, makeCertificate, program, scratchDirectory } from "./process.js";

/** Neither nginx nor the broker's TLS listener can be given port 0. */
export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** `routes` maps each path prefix to the origin of its broker. */
export async function startNginx(routes) {
  const directory = scratchDirectory();
  const { certificate, key } = makeCertificate();
  const port = await freePort();
  const locations = Object.entries(routes).map(([prefix, origin]) => `location ${prefix} { proxy_pass ${origin}; }`);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${use};`);
  const configuration = `
    daemon off;
    master_process off;
    pid nginx.pid;
    events {}
    http {
      access_log off;
      ${temporary.join(" ")}
      gzip on;
      gzip_min_length 1;
      gzip_types application/json text/javascript text/css;
      server {
        listen 127.0.0.1:${port} ssl;
        ssl_certificate ${certificate};
        ssl_certificate_key ${key};
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-Proto $scheme;
        ${locations.join("\n")}
      }
    }`;
  writeFileSync(join(directory, "nginx.conf"), configuration);
  const flags = ["-p", directory, "-c", "nginx.conf", "-e", "error.log"];
  const child = spawn(program("NGINX", "nginx"), flags, { stdio: ["ignore", "ignore", "inherit"] });
  // It writes this file once it listens.
  await eventually(() => {
    if (!existsSync(join(directory, "nginx.pid"))) throw new Error("nginx did not start");
  });
  return { origin: `https://127.0.0.1:${port}`, stop: () => kill(child) };
}
