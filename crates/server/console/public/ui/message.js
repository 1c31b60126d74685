// Shows a message: a line that opens to its properties, headers and body.

import { h, replace } from "../lib/dom.js";
import { bytes, plain } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { layOutJson } from "../lib/json.js";
import { attempt } from "./dialog.js";
import { badge, button, facts } from "./parts.js";

/** Lists ask for no more of each body than this. */
export const SHOWN_BYTES = 32 * 1024;

/** @param {string} text */
function code(text) {
  const pieces = layOutJson(text);
  return h(
    "pre",
    { tabindex: 0 },
    pieces?.map(({ text, kind }) => (kind ? h("span", `json-${kind}`, text) : text)) ?? text,
  );
}

/** @param {Table} table @returns {[string, Child][]} */
const fields = (table) =>
  Object.entries(table).map(([name, value]) => [
    name,
    typeof value === "object" ? code(JSON.stringify(value)) : h("code", "", plain(value)),
  ]);

/** @param {Content} message */
function saveBody({ payload, payload_encoding }) {
  const data = payload_encoding === "base64" ? Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0)) : payload;
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: "message.bin" }).click();
  URL.revokeObjectURL(href);
}

/** @param {Content} message @param {[string, Child][]} about @param {(() => Promise<Content>) | null} loadWhole */
export function messageDetail(message, about, loadWhole) {
  const { headers = {}, ...properties } = message.properties;
  const cut = message.payload_bytes > SHOWN_BYTES;
  const load = cut ? loadWhole : async () => message;
  const bodyTitle = h(
    "div",
    "row",
    h("h3", "", t("Body")),
    badge(bytes(message.payload_bytes)),
    message.payload_encoding === "base64" && badge("Base64"),
    cut && badge(t("First {size} shown", { size: bytes(SHOWN_BYTES) }), "warn"),
    load && button(t("Download"), () => attempt(async () => saveBody(await load())), "quiet"),
  );
  return h(
    "div",
    "detail",
    h("div", "", bodyTitle, code(cut ? message.payload.slice(0, SHOWN_BYTES) : message.payload)),
    h(
      "div",
      "",
      h("h3", "", t("Properties")),
      facts([...about, ...fields(properties)]),
      Object.keys(headers).length > 0 && [h("h3", "", t("Headers")), facts(fields(headers))],
    ),
  );
}

/**
 * The detail is built when first opened, as most never are.
 * @param {Content} message
 * @param {{lead: Child, marks: Child, detail: () => Child, before?: Child, after?: Child, open?: boolean}} parts
 */
export function messageRow(message, { lead, marks, detail, before, after, open }) {
  const summary = h(
    "summary",
    "",
    h("span", "lead", lead),
    h("bdi", "key", message.routing_key),
    h("code", "preview", message.payload_encoding === "base64" ? t("(binary)") : message.payload.slice(0, 200)),
    h("span", "marks", marks),
  );
  const body = h("div");
  const details = h("details", { open }, summary, body);
  details.addEventListener("toggle", () => replace(body, detail()), { once: true });
  return h("li", "message", before, details, after);
}
