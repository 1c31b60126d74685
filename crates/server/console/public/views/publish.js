// The form that publishes a message.

import { exchangeName, post } from "../lib/api.js";
import { component, html, keyed, useState } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { currentQuery } from "../lib/route.js";
import { checkbox, field, input, select, sideBySide, VERBATIM, vhostField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { describeRouting, WITH_DETAILS } from "../ui/outcome.js";
import { likelyMistakes, pairsField, readPairs, TYPED } from "../ui/pairs.js";
import { heading, moment, note, notice } from "../ui/parts.js";
import { ruleFields, ruleHeaders } from "./scheduled/rule.js";

const PERSISTENT = 2;
const TRANSIENT = 1;
const USUAL_HEADERS = ["x-opt-delivery-delay", "x-schedule-id", "x-schedule-cancel", "x-deduplication-header"];

/** @typedef {import("../ui/form.js").Values} Values */

/** @param {Values} values @returns {Promise<Routing>} */
function publish(values) {
  const message = {
    routing_key: values.routing_key,
    payload: values.payload,
    payload_encoding: values.encoding,
    properties: {
      delivery_mode: values.persistent ? PERSISTENT : TRANSIENT,
      content_type: values.content_type || undefined,
      message_id: values.message_id || undefined,
      correlation_id: values.correlation_id || undefined,
      headers: readPairs(values.headers, ruleHeaders(values)),
    },
  };
  const path = ["exchanges", values.vhost, exchangeName(values.exchange), "publish"];
  return post(path, message, { ...TYPED, ...WITH_DETAILS });
}

const publishForm = component((/** @type {{exchange?: string, routingKey?: string}} */ { exchange, routingKey }) => {
  const [sent, setSent] = useState(/** @type {{routing: Routing, at: number} | null} */ (null));
  const outcome = sent && describeRouting(sent.routing, t("Published."));
  const fields = [
    sideBySide(
      vhostField(),
      input(t("Exchange"), "exchange", { value: exchange, placeholder: t("(default exchange)") }),
      input(t("Routing key"), "routing_key", { value: routingKey }),
    ),
    field(t("Body"), html`<textarea name="payload" rows="8" ...${VERBATIM} />`),
    sideBySide(
      select(t("Body is written as"), "encoding", [
        ["string", t("Text")],
        ["base64", "Base64"],
      ]),
      input(t("Content type"), "content_type", { placeholder: "application/json" }),
      input(t("Message id"), "message_id"),
      input(t("Correlation id"), "correlation_id"),
    ),
    pairsField({ label: t("Headers"), name: "headers", subject: "message", usual: USUAL_HEADERS }),
    ruleFields({}),
    checkbox(t("Persistent"), "persistent", true),
    html`<div class="status" role="status">${outcome && notice(outcome.tone, outcome.text, note(moment(sent.at)))}</div>`,
  ];
  return form({
    fields,
    action: t("Publish"),
    warn({ exchange, routing_key, message_id, correlation_id, schedule_id = "", headers }) {
      // What became of the last message must not be taken for news of this one.
      setSent(null);
      return likelyMistakes([exchange, routing_key, message_id, correlation_id, schedule_id], {
        subject: "message",
        pairs: headers,
      });
    },
    submit: async (values) => setSent({ routing: await publish(values), at: Date.now() }),
  });
});

export function publishView() {
  const { exchange, routing_key: routingKey } = currentQuery();
  return [
    heading(t("Publish"), t("Send a message now, later, or again and again.")),
    html`<div class="card padded narrow">${keyed([exchange, routingKey], publishForm({ exchange, routingKey }))}</div>`,
  ];
}
