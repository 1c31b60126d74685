//! The table of settings, checks of names against it, and the settings of one queue.

use serde_json::{Map, Value, json};
use weirmq_core::settings::{Kind, Resolved, Setting, Source};
use weirmq_core::{Hub, Queue, Right};

use super::conditions::tagged;
use super::error::{done, ok};
use super::refusals::Coded;
use super::{Call, Problem, Reply};
use crate::forms::json::{self, Form, merged};
use crate::names::{Place, Warning};

const MAX_CHECKED_NAMES: usize = 256;

pub(super) async fn table(call: Call) -> Reply {
    call.allow_parameters(&[])?;
    let places = [
        ("queue", Place::Queue),
        ("exchange", Place::Exchange),
        ("binding", Place::Binding),
        ("message", Place::Message),
    ];
    let rows = places.into_iter().flat_map(|(subject, place)| {
        place.known().into_iter().map(move |(name, kind)| {
            let key = name.strip_prefix("x-").unwrap_or(name);
            let has_key =
                matches!(place, Place::Queue | Place::Exchange) && Setting::for_policy_key(key.as_bytes()).is_some();
            merged(json!({"subject": subject, "name": name, "policy_key": has_key.then_some(key)}), values_of(kind))
        })
    });
    ok(json!({"items": rows.collect::<Value>()}))
}

fn values_of(kind: Kind) -> Value {
    let bounds = |min: i64, max: i64| json!([min, (max < i64::MAX).then_some(max)]);
    let (name, bounds, choices) = match kind {
        Kind::Integer(min, max) => ("integer", bounds(min, max), None),
        Kind::Milliseconds(min, max) => ("milliseconds", bounds(min, max), None),
        Kind::Number(min, max) => ("number", json!([min, max]), None),
        Kind::Flag => ("boolean", Value::Null, None),
        Kind::Name | Kind::OrderingKey => ("text", Value::Null, None),
        Kind::Choice(words) => ("choice", Value::Null, Some(words)),
        Kind::Hint => ("any", Value::Null, None),
    };
    json!({"type": name, "min": bounds[0], "max": bounds[1], "choices": choices})
}

fn show_warnings(warnings: Vec<Warning>) -> Value {
    let show = |warning: Warning| {
        let coded = match &warning {
            Warning::NearMiss { name, suggestion } => {
                Coded::new("near_miss", [("name", name), ("suggestion", suggestion)])
            }
            Warning::SurroundingSpace(name) => Coded::new("surrounding_space", [("name", name)]),
        };
        merged(coded.fields(), json!({"reason": warning.to_string()}))
    };
    warnings.into_iter().map(show).collect()
}

pub(super) async fn check_names(call: Call) -> Reply {
    call.allow_parameters(&["subject", "name", "keys"])?;
    let text = |name| call.query.get(name).cloned();
    let subject = text("subject").map_or(Ok(Place::Other), |subject| serde_json::from_value(subject.into()));
    let subject = subject.map_err(|error| Problem::bad(format!("subject: {error}")))?;
    let name = text("name").unwrap_or_default();
    let keys: Vec<_> = text("keys").unwrap_or_default().lines().map(str::to_owned).collect();
    if keys.len() > MAX_CHECKED_NAMES {
        return Err(Problem::bad(format!("keys is over the limit of {MAX_CHECKED_NAMES}")));
    }
    let warnings = call.app.run_blocking(move || subject.warnings(&name, keys.iter().map(String::as_str))).await;
    ok(json!({"warnings": show_warnings(warnings)}))
}

fn source_of(source: Source<'_>) -> Value {
    let (source, policy) = match source {
        Source::Argument => ("argument", None),
        Source::Policy(name) => ("policy", Some(name)),
        Source::OperatorPolicy(name) => ("operator_policy", Some(name)),
        Source::Override => ("override", None),
    };
    json!({"source": source, "policy": policy})
}

fn items(queue: &Queue, resolved: &Resolved<'_>) -> Value {
    let given = resolved.in_force.iter().map(|entry| {
        merged(json!({"key": entry.setting.key(), "value": Form::Plain.value(entry.value)}), source_of(entry.source))
    });
    let defaults = [
        ("delivery-limit", queue.delivery_limit().filter(|_| !queue.is_stream())),
        ("consumer-timeout", queue.consumer_timeout().map(|timeout| timeout.as_millis() as u64)),
    ];
    let defaults = defaults
        .into_iter()
        .filter(|(key, _)| resolved.get(key).is_none())
        .filter_map(|(key, value)| Some(json!({"key": key, "value": value?, "source": "default", "policy": null})));
    given.chain(defaults).collect()
}

fn pace(hub: &Hub, queue: &Queue, resolved: &Resolved<'_>) -> Option<Value> {
    let rate = hub.rate_in_force(queue)?;
    let other = hub.queue(rate.set_by).filter(|other| other.id() != queue.id());
    let own = resolved.in_force.iter().find(|entry| entry.setting.key() == "rate-limit").filter(|_| other.is_none());
    let pace = json!({
        "limit": rate.limit,
        "period_ms": rate.period_ms,
        "per_second": rate.limit as f64 * 1000.0 / rate.period_ms as f64,
        "group": resolved.get("rate-group").map(|name| Form::Plain.value(name)),
        "queue": other.map(|other| &other.spec().name),
    });
    Some(merged(pace, own.map_or(json!({"source": "group", "policy": null}), |own| source_of(own.source))))
}

fn overrides_of(queue: &Queue) -> Value {
    json::table(&queue.controls().overrides)
}

pub(super) async fn of_queue(call: Call) -> Reply {
    let id = call.queue()?;
    let (mut shown, spec) = {
        let broker = call.app.engine.lock();
        let queue = broker.hub().queue(id).ok_or_else(Problem::missing)?;
        let resolved = broker.hub().vhost(queue.spec().vhost)?.queue_settings(queue.spec(), queue.controls());
        let skipped = resolved
            .skipped
            .iter()
            .map(|skipped| json!({"key": skipped.key, "policy": skipped.policy, "reason": skipped.reason}));
        let shown = json!({
            "items": items(queue, &resolved),
            "skipped": skipped.collect::<Value>(),
            "overrides": overrides_of(queue),
            "pace": pace(broker.hub(), queue, &resolved),
        });
        (shown, queue.spec().clone())
    };
    let warnings = move || {
        let keys = spec.arguments.as_table().iter().filter_map(|(key, _)| str::from_utf8(key).ok());
        Place::Queue.warnings(&spec.name, keys.take(MAX_CHECKED_NAMES))
    };
    shown["warnings"] = show_warnings(call.app.run_blocking(warnings).await);
    tagged(ok(&shown), shown.get("overrides"))
}

pub(super) async fn put_overrides(call: Call) -> Reply {
    let (actor, name) = (call.actor_ignoring_exclusivity()?, call.path("queue"));
    call.allow_parameters(&[])?;
    let overrides = Form::Plain
        .read_table(&call.json::<Map<_, _>>().await?.into())
        .map_err(|problem| Problem::bad(format!("the body {problem}")))?;
    let put = |hub: &mut Hub| {
        let id = hub.find_queue(actor, Some(Right::Configure), name)?;
        call.check_conditions(|| hub.queue(id).map(overrides_of))?;
        hub.control_queue(actor, name, |controls| controls.overrides = overrides.clone())?;
        done()
    };
    call.apply(put).await?
}
