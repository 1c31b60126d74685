//! The stable code of a refusal, and the values in it, so that a client can put it in other words.
//!
//! The core words its refusals for AMQP, which has room for a sentence and nothing else. So they are recognised here.

use serde_json::{Map, Value, json};

/// A refusal or a warning, apart from its wording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Coded {
    code: &'static str,
    params: Vec<(&'static str, String)>,
}

/// The first that fits applies. Braces stand for any text, which is kept if they name it.
const SENTENCES: &[(&str, &str)] = &[
    ("system_exchange", "deletion of system exchange '{name}' in vhost {}"),
    ("default_exchange", "operation not permitted on the default exchange"),
    ("internal_exchange", "cannot publish to internal exchange '{name}' in vhost {}"),
    ("local_login_only", "User can only log in via localhost{}"),
    ("not_management_user", "Not management user"),
    ("not_pending", "no message with the id '{id}' is pending{}"),
    ("trace_off", "the trace of vhost '{vhost}' is off"),
    ("not_found", "no {kind} '{name}' in vhost {}"),
    ("not_found", "no {kind} '{name}'"),
    ("queue_deleted", "the queue has been deleted"),
    ("exclusive_queue", "cannot obtain exclusive access to locked queue '{name}' in vhost {}"),
    ("queue_limit", "cannot declare queue '{}': queue limit in vhost '{vhost}' ({limit}) is reached"),
    ("inequivalent", "inequivalent arg '{name}' for {}: received {received} but current is {current}"),
    ("invalid_queue_property", "invalid property '{property}' for {}"),
    ("unknown_exchange_type", "unknown exchange type '{type}'"),
    ("bad_delayed_type", "Invalid argument, 'x-delayed-type'{}"),
    ("bad_binding_weight", "The binding key must be {}"),
    ("stream_keeps_messages", "{} not supported by stream queues: '{name}' keeps its messages for all readers"),
    ("not_a_stream", "queue '{name}' is no stream, so it has no offsets"),
    ("not_fair", "queue '{name}' in vhost {} has no keys; give it x-fairness-key{}"),
    ("not_fair", "queue '{name}' has no keys; give it x-fairness-key{}"),
    ("fairness_key_with_priorities", "invalid arg 'x-fairness-key' {}: it cannot be combined with x-max-priority"),
    ("dead_letter_key_without_exchange", "invalid arg {}: routing_key_but_no_dlx_defined"),
    ("ordering_key_with_priorities", "invalid arg {}: it cannot be combined with x-max-priority"),
    ("retry_max_below_min", "invalid arg {}: must be at least x-delayed-retry-min"),
    ("must_be_routing_keys", "invalid message: the header {name} must be an array of routing keys, got {got}"),
    ("bad_expiration", "invalid expiration '{got}': it must be {}"),
    ("total_limit", "cannot {} limit of {limit} is reached"),
    ("total_limit", "cannot {} limit in cluster ({limit}) is reached"),
    ("bad_cursor", "the parameter cursor cannot be {}"),
    ("invalid_argument", "invalid arg '{name}' for {}': {problem}"),
    ("invalid_argument", "the policy key '{name}' {problem}"),
    ("invalid_argument", "the override '{name}' {problem}"),
    ("too_far_ahead", "the {} is beyond the limit of 10 years{}"),
    ("invalid_argument", "the header {name} {problem}"),
    ("unknown_setting", "'{name}' is not a recognised policy setting"),
    ("not_overridable", "'{name}' cannot be overridden{}"),
    ("empty_policy", "a policy's definition must have at least one key"),
    ("bad_pattern", "'{pattern}' is not a regular expression: {problem}"),
    ("id_has_other_key", "x-schedule-id '{id}' is pending with another routing key, '{routing_key}'; cancel {}"),
    ("message_too_large", "message size {size} is larger than max_message_size, which is {limit}"),
    ("bad_base64", "payload is not base64{}"),
    ("queue_full", "Unable to publish message. Check queue limits."),
    ("too_many_jobs", "the limit of {limit} running jobs is reached"),
    ("vhost_protected", "Refusing to delete virtual host '{vhost}' because {}"),
    ("bad_cursor", "the cursor is not one that this route gave"),
    ("broker_busy", "the broker is {cause}; try again later"),
    ("access_refused", "{right} access to topic '{}' in {kind} '{name}' in {} user '{user}'"),
    ("access_refused", "{right} access to {kind} '{name}' in vhost {} for user '{user}'"),
    ("reserved_name", "{kind} name '{name}' contains reserved prefix {}"),
    ("name_too_long", "{kind} name '{name}' is longer than the limit of 255 bytes"),
    ("no_room", "queue '{name}' in vhost {} has no room for {count} more messages"),
    ("in_use", "{kind} '{name}' in vhost '{}' in use"),
    ("not_empty", "{kind} '{name}' in vhost '{}' not empty"),
    ("too_long", "{name} is longer than the limit of {limit} bytes"),
    ("invalid_value", "{} has \"{name}\", which {problem}"),
];

/// What the `problem` of an `invalid_argument` can say.
const PROBLEMS: &[(&str, &str)] = &[
    ("must_be_positive", "must be a positive integer, got {got}"),
    ("must_be_at_least", "must be an integer of at least {min}, got {got}"),
    ("must_be_in_range", "must be {} from {min} to {max}, got {got}"),
    ("must_be_boolean", "must be true or false, got {got}"),
    ("must_be_text", "must be text of {} bytes, got {got}"),
    ("must_be_duration", "must be a number of milliseconds, got {got}"),
    ("must_be_ordering_key", "must be routing-key or header:NAME, got {got}"),
    ("must_be_one_of", "must be one of {choices}, got {got}"),
];

impl Coded {
    pub(super) fn new<const N: usize>(code: &'static str, params: [(&'static str, &str); N]) -> Self {
        Self { code, params: params.into_iter().map(|(name, value)| (name, value.to_owned())).collect() }
    }

    pub(super) fn recognise(reason: &str) -> Option<Self> {
        let sentence = reason.trim_start_matches("403 ").trim_start_matches("ACCESS_REFUSED - ");
        let mut coded = Self::first_of(SENTENCES, sentence)?;
        if coded.code == "invalid_argument"
            && let Some(more) = coded.params.last().and_then(|(_, problem)| Self::first_of(PROBLEMS, problem))
        {
            coded.code = more.code;
            coded.params.extend(more.params);
        }
        Some(coded)
    }

    fn first_of(forms: &[(&'static str, &'static str)], text: &str) -> Option<Self> {
        forms.iter().find_map(|(code, form)| Some(Self { code, params: fill(form, text)? }))
    }

    /// The fields `code` and `params`.
    pub(super) fn fields(&self) -> Value {
        let params: Map<_, _> = self.params.iter().map(|(name, value)| ((*name).into(), json!(value))).collect();
        json!({"code": self.code, "params": params})
    }
}

/// What stands in `text` for the named gaps of `form`, if it has that form.
fn fill(form: &'static str, text: &str) -> Option<Vec<(&'static str, String)>> {
    let (mut pieces, mut params) = (form.split('{').peekable(), Vec::new());
    let mut rest = text.strip_prefix(pieces.next()?)?;
    while let Some((name, words)) = pieces.next().and_then(|piece| piece.split_once('}')) {
        let gap;
        (gap, rest) = if pieces.peek().is_some() { rest.split_once(words)? } else { (rest.strip_suffix(words)?, "") };
        params.extend((!name.is_empty()).then(|| (name, gap.to_owned())));
    }
    rest.is_empty().then_some(params)
}
