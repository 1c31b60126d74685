//! Messages that move in runs fare as they do one by one.

use fastrand::Rng;
use weirmq_core::TraceSettings;

use super::*;

const QUEUES: [&str; 3] = ["q", "other", "dead"];

/// Random traffic, and all that clients and operators see of it.
struct Script {
    rig: Rig,
    random: Rng,
    /// Each with the tags that it has yet to settle.
    consumers: Vec<(usize, Vec<u64>)>,
    published: u64,
    seen: Vec<String>,
}

impl Script {
    fn new(seed: u64, allows_runs: bool) -> Self {
        let (mut rig, mut random) = (Rig::full_size(Limits::default()), Rng::with_seed(seed));
        rig.delete_queue("q");
        let settings = [
            ("x-queue-type", "quorum".into()),
            ("x-message-ttl", int(150)),
            ("x-max-priority", int(2)),
            ("x-max-length", int(200)),
            ("x-max-in-flight", int(70)),
            ("x-single-active-consumer", Value::Bool(true)),
            ("x-rate-limit", int(500)),
        ];
        rig.declare("q", &to_dead(settings.get(random.usize(..2 * settings.len())).copied().as_slice()));
        rig.declare("other", &[]);
        // A trace has every message go the ordinary way, even if it follows none.
        let trace = TraceSettings { keep_ms: 1000, max_bytes: 1 << 20, pattern: "^none$".to_owned() };
        rig.set_trace(Some(trace).filter(|_| !allows_runs));
        rig.settle();
        Self { rig, random, consumers: Vec::new(), published: 0, seen: Vec::new() }
    }

    fn act(&mut self) {
        match self.random.u8(..20) {
            0..7 => self.publish(),
            7..10 if self.consumers.len() < 3 => self.subscribe(),
            7..15 if !self.consumers.is_empty() => self.settle_deliveries(),
            15 if !self.consumers.is_empty() => self.rig.disconnect(self.consumers.remove(0).0),
            16 => self.rig.checkpoint(),
            _ => self.rig.wait(self.random.u64(..100)),
        }
        self.look();
    }

    fn publish(&mut self) {
        let (mut queue, mut properties) = ("q", Properties::default());
        for _ in 0..self.random.usize(..120) {
            match self.random.u8(..100) {
                0 => queue = ["q", "other", "nowhere"][self.random.usize(..3)],
                1..4 => properties.delivery_mode = Some(self.random.u8(1..=2)),
                4 => properties.priority = Some(self.random.u8(..7)),
                5 => properties.expiration = Some(Short(b"60")),
                6..30 => properties.expiration = None,
                _ => {}
            }
            self.published += 1;
            let padding = if self.random.u8(..60) == 0 { 5000 } else { self.random.usize(..300) };
            let body = format!("{}{}", self.published, " ".repeat(padding));
            self.rig.clients[0].publish(("", queue), true, properties, body.as_bytes());
        }
        let answers = self.rig.events(0);
        let confirmed = answers.iter().filter_map(|answer| match answer.method() {
            Method::BasicAck { delivery_tag, .. } => Some(delivery_tag),
            _ => None,
        });
        assert_eq!(confirmed.max().unwrap_or(self.published), self.published);
        let returned = names(&answers).into_iter().filter(|name| *name == "basic.return").count();
        self.seen.push(format!("{returned} returned"));
    }

    fn subscribe(&mut self) {
        let (client, queue) = (self.rig.connect(), ["q", "q", "other", "dead"][self.random.usize(..4)]);
        self.rig.clients[client].set_prefetch([0, 5, 90][self.random.usize(..3)], false);
        self.rig.clients[client].subscribe(queue, queue, self.random.u8(..3) == 0);
        self.consumers.push((client, Vec::new()));
    }

    fn settle_deliveries(&mut self) {
        let place = self.random.usize(..self.consumers.len());
        let (client, tags) = &mut self.consumers[place];
        let (count, multiple, requeue) = (self.random.usize(..=tags.len()), self.random.bool(), self.random.bool());
        let Some(delivery_tag) = tags.drain(if multiple { 0 } else { count.saturating_sub(1) }..count).next_back()
        else {
            return;
        };
        self.rig.clients[*client].send(match self.random.u8(..3) {
            0 => Method::BasicNack { delivery_tag, multiple, requeue },
            _ => Method::BasicAck { delivery_tag, multiple },
        });
    }

    fn look(&mut self) {
        for (client, tags) in &mut self.consumers {
            let events = self.rig.events(*client);
            let deliveries: Vec<_> = events.iter().filter(|event| event.delivery().is_some()).collect();
            let channel = self.rig.broker().connection(self.rig.clients[*client].id).unwrap().channel(1).unwrap();
            tags.extend(deliveries.iter().map(|delivery| delivery.tag()).filter(|_| channel.unacknowledged() > 0));
            self.seen.extend(deliveries.into_iter().map(|delivery| format!("{client} gets {}", describe(delivery))));
            self.seen.push(format!("{:?}", channel.counts()));
        }
        self.rig.settle();
        let publisher = self.rig.broker().connection(self.rig.clients[0].id).unwrap().channel(1).unwrap();
        self.seen.push(format!("{:?}", publisher.counts()));
        for queue in QUEUES.map(|name| self.rig.queue(name).unwrap()) {
            self.seen.push(format!("{:?} {:?}", queue.depth(), queue.counts()));
        }
    }

    fn play(mut self) -> Vec<String> {
        (0..60).for_each(|_| self.act());
        self.rig.crash(0);
        for queue in QUEUES {
            self.seen.push(format!("{:?} after a crash", self.rig.depth(queue)));
            self.seen.extend(self.rig.drain(queue).iter().map(describe));
        }
        self.seen
    }
}

fn describe(delivery: &Event) -> String {
    format!("{} as {:?}, {:?}", delivery.text().trim(), delivery.delivery(), delivery.header("x-delivery-count"))
}

#[test]
fn runs_change_nothing_that_can_be_seen() {
    for seed in 0..40 {
        let [with, without] = [true, false].map(|allows_runs| Script::new(seed, allows_runs).play());
        assert_eq!(with.iter().zip(&without).find(|(with, without)| with != without), None, "seed {seed}");
        assert_eq!(with.len(), without.len(), "seed {seed}");
    }
}

#[test]
fn a_run_ends_before_a_dead_letter_whose_move_is_not_synced() {
    let mut rig = Rig::new(&to_dead(&[("x-message-ttl", int(100))]));
    rig.fill("dead", 5, &[]);
    let consumer = rig.consume("dead", 1);
    rig.publish("q", "expires", &[]);
    assert_eq!(texts(&rig.events(consumer)), ["0"]);
    rig.pass(Duration::from_millis(101));
    rig.run_with(&[]);
    rig.clients[consumer].subscribe("dead", "second", false);
    rig.clients[consumer].set_prefetch(0, false);
    rig.clients[consumer].subscribe("dead", "third", false);
    rig.run_with(&[]);
    let events = std::mem::take(&mut rig.clients[consumer].events);
    let delivered = events.iter().filter(|event| event.delivery().is_some()).map(Event::text);
    assert_eq!(delivered.collect::<Vec<_>>(), ["1", "2", "3", "4"]);
    assert_eq!(texts(&rig.events(consumer)), ["expires"]);
}

#[test]
fn a_run_ends_before_a_message_whose_expiry_has_not_been_noticed_yet() {
    let mut rig = Rig::full_size(Limits::default());
    let consumer = rig.consume("q", 5);
    rig.fill("q", 8, &[]);
    rig.publish("q", "expires", &[("expiration", int(100))]);
    assert_eq!(texts(&rig.events(consumer)), ["0", "1", "2", "3", "4"]);
    rig.pass(Duration::from_millis(101));
    rig.clients[consumer].send(Method::BasicAck { delivery_tag: 5, multiple: true });
    // For this one, the queue delivers before it looks at its timers.
    rig.send(consumer, ("", "q"), "now or never", &[("expiration", int(0))]);
    let id = rig.clients[consumer].id;
    rig.run(&[Runner::Connection(id)]);
    assert_eq!(texts(&rig.events(consumer)), ["5", "6", "7", "now or never"]);
}

#[test]
fn a_run_ends_at_the_cap_on_unacknowledged_messages() {
    let mut rig = Rig::new(&[("x-max-in-flight", int(5))]);
    let consumer = rig.consume("q", 0);
    rig.fill("q", 20, &[]);
    assert_eq!(texts(&rig.events(consumer)), ["0", "1", "2", "3", "4"]);
}

#[test]
fn a_run_from_a_backlog_ends_at_the_last_synced_delivery_mark() {
    let mut rig = Rig::full_size(Limits::default());
    rig.fill("q", 1000, &[]);
    let consumer = rig.consume("q", 1);
    rig.clients[consumer].set_prefetch(0, false);
    rig.clients[consumer].subscribe("q", "second", false);
    rig.run_with(&[]);
    let delivered = rig.clients[consumer].events.iter().filter_map(Event::delivery).count();
    rig.cut_power(0);
    let flagged = rig.drain("q").iter().filter_map(Event::delivery).filter(|(_, redelivered)| *redelivered).count();
    assert!((3..=flagged).contains(&delivered), "{delivered} were delivered, and {flagged} are flagged");
}
