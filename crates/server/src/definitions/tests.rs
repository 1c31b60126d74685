//! The check of a file against applying it, and applying it in slices.

use std::cell::Cell;
use std::time::Instant;

use serde_json::{Value, json};
use weirmq_core::{Actor, Broker, Declaration, Hub, Now, Options, Recovering};

use super::Import;
use super::check::Target;

fn parsed(file: &Value) -> Import {
    Import::parse(file.to_string().as_bytes(), None).unwrap()
}

fn queue(vhost: &str, name: &str) -> Value {
    json!({"vhost": vhost, "name": name, "durable": true})
}

fn queues(vhost: &str, count: usize) -> Vec<Value> {
    (0..count).map(|number| queue(vhost, &format!("q{number}"))).collect()
}

fn exchange(name: &str, kind: &str) -> Value {
    json!({"vhost": "v", "name": name, "type": kind})
}

fn binding(source: &str, kind: &str, destination: &str, key: &str) -> Value {
    json!({"vhost": "v", "source": source, "destination_type": kind, "destination": destination, "routing_key": key})
}

fn broker() -> Broker {
    let mut broker = Recovering::new(Options::default()).start(Now::default());
    let file = json!({
        "users": [{"name": "ann", "tags": ""}],
        "vhosts": [{"name": "v"}, {"name": "small"}],
        "parameters": [{"vhost": "small", "component": "vhost-limits", "value": {"max-queues": 100}}],
        "exchanges": [exchange("ring", "x-consistent-hash")],
        "queues": [queue("v", "old"), queue("small", "q0"), queue("small", "other")],
    });
    parsed(&file).apply(broker.hub_mut()).unwrap();
    broker
}

/// The check has to find a fault just where applying the file does.
#[track_caller]
fn verdict(file: Value) -> Result<(), String> {
    let (mut broker, import) = (broker(), parsed(&file));
    let checked = import.check(broker.hub()).map_err(|error| error.to_string());
    assert_eq!(checked.is_ok(), import.begin().apply_until(broker.hub_mut(), None).is_ok(), "{checked:?}");
    checked
}

#[track_caller]
fn assert_refused(file: Value, reason: &str) {
    let error = verdict(file).unwrap_err();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn an_entry_may_refer_to_the_broker_or_to_a_far_earlier_entry() {
    let permission = |user| json!({"vhost": "v", "user": user, "configure": "", "write": "", "read": ""});
    let users: Vec<_> = (0..200).map(|number| json!({"name": format!("u{number}"), "tags": ""})).collect();
    let file = json!({
        "users": users,
        "vhosts": [{"name": "new"}],
        "permissions": [permission("ann"), permission("u0")],
        "exchanges": [exchange("e", "topic")],
        "queues": ([vec![queue("v", "two\nlines")], queues("v", 200), queues("new", 1)].concat()),
        "bindings": [
            binding("e", "queue", "q0", "#"),
            binding("e", "exchange", "ring", "#"),
            binding("ring", "queue", "old", "1"),
            binding("amq.direct", "queue", "twolines", ""),
        ],
    });
    assert_eq!(verdict(file), Ok(()));
    assert_refused(json!({"permissions": [permission("bob")]}), "vhost_or_user_not_found");
    assert_refused(json!({"queues": [queue("new", "q")]}), "vhost new not found");
    assert_refused(json!({"bindings": [binding("e", "queue", "old", "")]}), "no exchange 'e'");
    assert_refused(json!({"bindings": [binding("ring", "queue", "q0", "1")]}), "no queue 'q0'");
}

#[test]
fn a_binding_is_judged_by_the_exchange_that_stays() {
    let file = |exchanges: Value, source| {
        let bindings = [binding(source, "queue", "q0", "word")];
        json!({"exchanges": exchanges, "queues": queues("v", 200), "bindings": bindings})
    };
    assert_refused(file(json!([exchange("ring", "direct")]), "ring"), "binding");
    assert_refused(file(json!([exchange("e", "x-consistent-hash"), exchange("e", "direct")]), "e"), "binding");
    assert_eq!(verdict(file(json!([exchange("e", "direct"), exchange("e", "x-consistent-hash")]), "e")), Ok(()));
}

#[test]
fn only_a_new_queue_is_judged_by_its_arguments_and_its_vhosts_limit() {
    assert_eq!(verdict(json!({"queues": ([queues("small", 99), queues("small", 99)].concat())})), Ok(()));
    assert_refused(json!({"queues": queues("small", 100)}), "queue 'q99' in vhost 'small': queue limit");
    let file = |name| {
        let last = json!({"vhost": "v", "name": name, "arguments": {"x-max-length": "many"}});
        json!({"queues": ([queues("v", 200), vec![last]].concat())})
    };
    assert_eq!([verdict(file("old")), verdict(file("q0"))], [Ok(()), Ok(())]);
    assert_refused(file("new"), "x-max-length");
}

#[test]
fn a_queue_with_a_generated_name_can_be_bound() {
    let mut broker = broker();
    let actor = Actor::system(broker.hub().vhost_named("v").unwrap().id());
    let name = broker.hub_mut().declare_queue(actor, Declaration::default()).unwrap().0.spec().name.clone();
    parsed(&json!({"bindings": [binding("amq.direct", "queue", &name, "")]})).apply(broker.hub_mut()).unwrap();
    let direct = broker.hub().vhost(actor.vhost).unwrap().exchange("amq.direct").unwrap();
    assert_eq!(broker.hub().exchange(direct).unwrap().bindings().len(), 1);
}

#[test]
fn a_check_lets_go_of_the_broker_between_entries() {
    struct Counting {
        broker: Broker,
        looks: Cell<usize>,
    }
    impl Target for Counting {
        fn look<T>(&self, look: impl FnOnce(&Hub) -> T) -> T {
            self.looks.set(self.looks.get() + 1);
            look(self.broker.hub())
        }
    }
    let target = Counting { broker: broker(), looks: Cell::new(0) };
    parsed(&json!({"queues": queues("v", 500)})).check(&target).unwrap();
    assert!(target.looks.get() >= 500);
}

#[test]
fn slices_with_no_time_apply_one_entry_each_and_name_a_contradiction() {
    let (mut broker, import) = (broker(), parsed(&json!({"queues": queues("v", 3)})));
    let (mut progress, vhost) = (import.begin(), broker.hub().vhost_named("v").unwrap().id());
    for count in [2, 3] {
        assert!(!progress.apply_until(broker.hub_mut(), Some(Instant::now())).unwrap());
        assert_eq!(broker.hub().vhost(vhost).unwrap().queue_ids().len(), count);
    }
    broker.hub_mut().delete_vhost(vhost);
    let error = progress.apply_until(broker.hub_mut(), None).unwrap_err().to_string();
    assert!(error.contains("applied only up to: queue 'q2' in vhost 'v'"), "{error}");
}
