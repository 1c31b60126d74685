// Shows a message: a line that opens to its properties, headers and body.

import { bytes, plain } from "../lib/format.js";
import { component, html, useState } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { layOutJson } from "../lib/json.js";
import { href } from "../lib/route.js";
import { typedEntries, untyped } from "../lib/typed.js";
import { actButton } from "./buttons.js";
import { badge, code, facts, nameLink, row } from "./parts.js";

/** Lists ask for no more of each body than this. */
const SHOWN_BYTES = 32 * 1024;

/** The query for messages that are to be shown. */
export const FOR_DISPLAY = { truncate: SHOWN_BYTES, typed: true };

/** @param {string} text */
function codeBlock(text) {
  const pieces = layOutJson(text)?.map(({ text, kind }) =>
    kind ? html`<span class="json-${kind}">${text}</span>` : text,
  );
  return html`<pre tabindex="0">${pieces ?? text}</pre>`;
}

/** The type tells the text 1001 from the number. @param {TypedValue} typed */
function headerValue(typed) {
  const [type] = Object.keys(typed);
  const value = untyped(typed);
  if (type === "array" || type === "table") return codeBlock(JSON.stringify(value));
  return html`${code(plain(value))}<span class="type" data-type=${type} />`;
}

/** @template T @param {[string, T][]} entries @param {(value: T) => Child} show @returns {[string, Child][]} */
const fields = (entries, show) => entries.map(([name, value]) => [name, show(value)]);

const ID_HEADERS = ["x-schedule-id", "x-deduplication-header"];

/** A link to the trace for each of the ids by which that knows the message. @param {string} vhost @param {Content} message @returns {[string, Child]} */
export function traceFact(vhost, { properties: { message_id, correlation_id, headers = {} } }) {
  const inHeaders = typedEntries(headers).flatMap(([name, typed]) =>
    ID_HEADERS.includes(name) ? [untyped(typed)] : [],
  );
  const given = [message_id, correlation_id, ...inHeaders].filter((id) => id != null && id !== "");
  const ids = new Set(given.map((id) => (typeof id === "string" ? id : plain(id))));
  return [t("Trace"), ids.size ? row([...ids].map((id) => nameLink(id, href(["trace"], { vhost, id })))) : null];
}

/** @param {Content} message */
function saveBody({ payload, payload_encoding }) {
  const data = payload_encoding === "base64" ? Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0)) : payload;
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: "message.bin" }).click();
  URL.revokeObjectURL(href);
}

/** @param {Content} message @param {[string, Child][]} about @param {(() => Promise<Content>) | null} loadWhole */
export function messageDetail(message, about, loadWhole) {
  const { headers = {}, ...properties } = message.properties;
  const cut = message.payload_bytes > SHOWN_BYTES;
  const load = cut ? loadWhole : async () => message;
  const bodyTitle = row(
    html`<h3>${t("Body")}</h3>`,
    badge(bytes(message.payload_bytes)),
    message.payload_encoding === "base64" && badge("Base64"),
    cut && badge(t("First {size} shown", { size: bytes(SHOWN_BYTES) }), "warn"),
    load && actButton(t("Download"), async () => saveBody(await load()), "quiet"),
  );
  return html`
    <div class="detail">
      <div>${bodyTitle}${codeBlock(cut ? message.payload.slice(0, SHOWN_BYTES) : message.payload)}</div>
      <div>
        <h3>${t("Properties")}</h3>
        ${facts([...about, ...fields(Object.entries(properties), (value) => code(plain(value)))])}
        ${Object.keys(headers).length > 0 && html`<h3>${t("Headers")}</h3>${facts(fields(typedEntries(headers), headerValue))}`}
      </div>
    </div>`;
}

/** @typedef {{message: Content, lead: Child, marks: Child, detail: () => Child, before?: Child, after?: Child, open?: boolean}} Row */

/** The detail is built only while it is open, as most never are. */
export const messageRow = component((/** @type {Row} */ { message, lead, marks, detail, before, after, open }) => {
  const [isOpen, setOpen] = useState(Boolean(open));
  const onToggle = (/** @type {{currentTarget: HTMLDetailsElement}} */ event) => setOpen(event.currentTarget.open);
  const preview = message.payload_encoding === "base64" ? t("(binary)") : message.payload.slice(0, 200);
  return html`
    <li class="message">
      ${before}
      <details open=${isOpen} onToggle=${onToggle}>
        <summary>
          <span class="lead">${lead}</span>
          <bdi class="key">${message.routing_key}</bdi>
          <code class="preview">${preview}</code>
          <span class="marks">${marks}</span>
        </summary>
        ${isOpen && detail()}
      </details>
      ${after}
    </li>`;
});

/** @param {Child} rows */
export const messageList = (rows) => html`<ul class="messages">${rows}</ul>`;
