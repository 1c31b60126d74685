// Copies the browser libraries from their npm packages into public/vendor. With --check, it only compares.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

const FILES = {
  "dagre/LICENSE": "@dagrejs/dagre/LICENSE",
  "dagre/dagre.js": "@dagrejs/dagre/dist/dagre.esm.js",
  "dagre/dagre.esm.js.LEGAL.txt": "@dagrejs/dagre/dist/dagre.esm.js.LEGAL.txt",
  "htm/LICENSE": "htm/LICENSE",
  "htm/htm.js": "htm/dist/htm.mjs",
  "preact/LICENSE": "preact/LICENSE",
  "preact/hooks.js": "preact/hooks/dist/hooks.mjs",
  "preact/preact.js": "preact/dist/preact.mjs",
  "uplot/LICENSE": "uplot/LICENSE",
  "uplot/uPlot.iife.min.js": "uplot/dist/uPlot.iife.min.js",
  "uplot/uPlot.min.css": "uplot/dist/uPlot.min.css",
};

/**
 * A bare import would need an inline import map, which the content security policy forbids.
 * The source maps are not shipped.
 * @param {string} text
 */
const forBrowser = (text) =>
  text.replace('from"preact"', 'from"./preact.js"').replace(/^\/\/# sourceMappingURL=.*\n?/m, "");

for (const [name, source] of Object.entries(FILES)) {
  const target = `public/vendor/${name}`;
  const wanted = forBrowser(readFileSync(`node_modules/${source}`, "utf8"));
  if (!process.argv.includes("--check")) {
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, wanted);
  } else if (readFileSync(target, "utf8") !== wanted) {
    throw new Error(`${target} differs from its package; run "npm run vendor"`);
  }
}
