// Puts the broker's refusals and warnings into the user's language, by their codes.

import { ApiError } from "./api.js";
import { t } from "./i18n.js";

/** @typedef {Record<string, import("./i18n.js").Phrase | undefined>} Phrases */

/** By `code`, or by `error` for the answers that have none. @type {Phrases} */
const SENTENCES = {
  access_refused: "The user “{user}” lacks the right “{right}” on the {kind} “{name}”.",
  already_exists: "One with this name exists already, and was left as it is.",
  bad_base64: "The body is not Base64.",
  bad_binding_weight: "The routing key of a binding from a consistent-hash exchange must be a positive integer.",
  bad_cursor: "This page’s address is no longer valid. Go back to the start.",
  bad_delayed_type: "x-delayed-type must name the type by which this exchange routes.",
  bad_expiration: "The expiration must be a number of milliseconds, not {got}.",
  bad_pattern: "“{pattern}” is not a regular expression: {problem}",
  broker_busy: "The broker takes no messages at present: {cause}",
  changed: "Somebody has changed this since you opened it, so nothing was saved. Open it again to see the change.",
  dead_letter_key_without_exchange: "A dead-letter routing key needs a dead-letter exchange.",
  default_exchange: "The default exchange cannot be changed or bound.",
  empty_policy: "A policy needs at least one setting.",
  exclusive_queue: "The queue “{name}” is exclusive to another connection.",
  fairness_key_with_priorities: "A queue cannot have both a fairness key and priorities.",
  gone: "Somebody has deleted this since you opened it, so nothing was saved.",
  id_has_other_key: "The id “{id}” is already scheduled with the routing key “{routing_key}”.",
  in_use: "The {kind} “{name}” is in use.",
  inequivalent: "It exists already, with {current} for “{name}” where you gave {received}.",
  internal_exchange: "The exchange “{name}” is internal, so nobody may publish to it.",
  invalid_argument: "“{name}” is not valid: {problem}",
  invalid_queue_property: "A quorum queue or a stream cannot be {property}.",
  invalid_value: "The value of “{name}” does not fit its type: {problem}",
  last_administrator: "“{user}” is the last administrator. Make another one first.",
  leader_changed:
    "The cluster’s leader has changed, so this may or may not have been done. Check before you try again.",
  local_login_only: "This user may only log in from the broker’s own machine.",
  message_too_large: "The message has {size} bytes, and the limit is {limit}.",
  must_be_at_least: "“{name}” must be an integer of at least {min}, not {got}.",
  must_be_boolean: "“{name}” must be true or false, not {got}.",
  must_be_duration: "“{name}” must be a number of milliseconds, not {got}.",
  must_be_in_range: "“{name}” must be from {min} to {max}, not {got}.",
  must_be_one_of: "“{name}” must be one of {choices}, not {got}.",
  must_be_ordering_key: "“{name}” must be routing-key or header:NAME, not {got}.",
  must_be_positive: "“{name}” must be a positive integer, not {got}.",
  must_be_routing_keys: "“{name}” must be a JSON list of routing keys, not {got}.",
  must_be_text: "“{name}” must be text, not {got}.",
  name_too_long: "The name is too long.",
  near_miss: "“{name}” is no setting, and has no effect. Did you mean “{suggestion}”?",
  no_answer: "The broker did not answer.",
  no_leader: "The cluster has no leader, so this was not done. Try again when a majority of its nodes runs.",
  not_a_stream: "“{name}” is no stream, so it has no offsets.",
  not_authorised: "You do not have the right to do this.",
  not_authorized: "Your session had ended, so this was not done. Try again.",
  not_empty: "The {kind} “{name}” is not empty.",
  not_fair: "“{name}” has no fairness key.",
  not_found: "The {kind} “{name}” does not exist.",
  not_management_user: "This user has no tag that allows the console.",
  not_overridable: "“{name}” cannot be overridden.",
  not_pending: "Too late: the message is already due or cancelled.",
  "Object Not Found": "This does not exist, or no longer does.",
  ordering_key_with_priorities: "A queue cannot have both an ordering key and priorities.",
  outcome_unknown: "The broker did not answer, so this may or may not have been done. Check before you try again.",
  preview_expired: "The preview is no longer valid, so nothing was done. Go back and preview again.",
  preview_mismatch: "The preview is no longer valid, so nothing was done. Go back and preview again.",
  preview_running: "The preview has not finished yet.",
  preview_too_large: "These messages are too many to preview. Narrow the filters, or give a limit.",
  queue_deleted: "The queue has been deleted.",
  queue_full: "The queue is full.",
  queue_limit: "The vhost “{vhost}” has reached its limit of {limit} queues.",
  reserved_name: "“{name}” begins with “amq.”, which is reserved.",
  retry_max_below_min: "The longest wait for a retry must not be less than the shortest.",
  stream_keeps_messages: "“{name}” is a stream, which keeps its messages for all readers.",
  surrounding_space: "“{name}” begins or ends with a space, which counts as a part of it.",
  system_exchange: "The exchange “{name}” is built in, and cannot be changed.",
  too_far_ahead: "A message cannot be scheduled that far ahead.",
  too_long: "“{name}” is longer than the limit of {limit} bytes.",
  too_many_jobs: "At most {limit} jobs can run at once.",
  total_limit: "The broker has reached its limit of {limit} of these.",
  trace_off: "The trace of this vhost is off, so nothing is recorded.",
  unknown_exchange_type: "There is no exchange type “{type}”.",
  unknown_setting: "“{name}” is not a setting that can be given here.",
  vhost_protected: "The vhost “{vhost}” is protected from deletion.",
};

/** The English words that the broker puts into `kind` and `right`. @type {Phrases} */
const TERMS = {
  configure: "configure",
  exchange: "exchange",
  policy: "policy",
  queue: "queue",
  read: "read",
  user: "user",
  vhost: "vhost",
  write: "write",
};

/** @param {string} word */
const term = (word) => (TERMS[word] ? t(TERMS[word]) : word);

/** @param {Refusal} refusal */
export function translate({ code, error = "", params = {}, reason }) {
  const sentence = SENTENCES[code ?? error];
  if (!sentence || (!code && error === "not_found")) return t("The broker refused this: {reason}", { reason });
  return t(sentence, { ...params, kind: term(params.kind), right: term(params.right) });
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof ApiError) return translate(error.body);
  return error instanceof Error ? error.message : String(error);
}
