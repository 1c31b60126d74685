// Puts into words what the broker finds wrong with a queue's way for dead letters.

import { t } from "../lib/i18n.js";

/** @param {DeadLetterRoute} route */
export function routeProblem({ problem, exchange: name, routing_key }) {
  const key = routing_key ?? "";
  switch (problem) {
    case "missing_exchange":
      return t("The dead-letter exchange “{name}” does not exist.", { name });
    case "missing_queue":
      return t("The dead-letter queue “{name}” does not exist.", { name: key });
    case "unbound":
      return t("No binding leads from the dead-letter exchange “{name}” to a queue.", { name });
    case "no_match":
      return routing_key === null
        ? t("No binding of the dead-letter exchange “{name}” matches these dead letters.", { name })
        : t("No binding of the dead-letter exchange “{name}” matches the key “{key}”.", { name, key });
    case "cycle":
      return t("The way of the dead letters leads only back to their own queue.");
    case "target_full":
      return t("The queue that they go to is full.");
    case null:
      return "";
  }
}
