// The form that publishes a message.

import { exchangeName, post } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { parsePairs } from "../lib/pairs.js";
import { currentQuery } from "../lib/route.js";
import { checkbox, field, form, input, pairsField, select, sideBySide, submitButton, vhostField } from "../ui/form.js";
import { heading, notice } from "../ui/parts.js";

const PERSISTENT = 2;
const TRANSIENT = 1;

export function publishView() {
  const given = currentQuery();
  const result = h("div", { class: "status", role: "status" });
  const fields = [
    sideBySide(
      vhostField(),
      input(t("Exchange"), "exchange", { value: given.exchange, placeholder: t("(default exchange)") }),
      input(t("Routing key"), "routing_key", { value: given.routing_key }),
    ),
    field(t("Body"), h("textarea", { name: "payload", rows: 8, spellcheck: "false" })),
    sideBySide(
      select(t("Body is written as"), "encoding", [
        ["string", t("Text")],
        ["base64", "Base64"],
      ]),
      input(t("Content type"), "content_type", { placeholder: "application/json" }),
      input(t("Message id"), "message_id"),
    ),
    pairsField(t("Headers"), "headers", ["x-opt-delivery-delay", "x-schedule-id", "x-deduplication-header"]),
    checkbox(t("Persistent"), "persistent", true),
    result,
  ];
  /** @param {import("../ui/form.js").Values} values */
  async function publish(values) {
    replace(result);
    const { routed } = await post(["exchanges", values.vhost, exchangeName(values.exchange), "publish"], {
      routing_key: values.routing_key,
      payload: values.payload,
      payload_encoding: values.encoding,
      properties: {
        delivery_mode: values.persistent ? PERSISTENT : TRANSIENT,
        content_type: values.content_type || undefined,
        message_id: values.message_id || undefined,
        headers: parsePairs(values.headers),
      },
    });
    replace(
      result,
      routed
        ? notice("good", t("Published."))
        : notice("warn", t("Published, but no queue took it. Check the routing key and the bindings.")),
    );
  }
  return [
    heading(t("Publish"), t("Send one message, now or later.")),
    h("div", "card padded narrow", form(fields, submitButton(t("Publish")), publish)),
  ];
}
