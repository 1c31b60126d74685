//! What the members log, and their panics, which tokio would otherwise keep to itself.
//!
//! `WEIRMQ_TRACE=1` prints the logs and the faults of a history. `WEIRMQ_TRACE=raft` adds those of openraft.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::panic;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Level, Metadata, Subscriber};
use weirmq_simulator::counters;

counters! {
    pub(crate) enum Event {
        FiveNodes, FormedFromData, Leaders, TimedFailovers, LapsedLeases, LeftBehind, Handovers, CleanExits, Failures,
        PowerCuts, Wipes, Pauses, Partitions, OneWayPartitions, RepeatedCalls, SkewedClocks, StalledDisks, FullDisks,
        SnapshotsInstalled, SnapshotsCutShort, Comparisons, ComparisonsOfAll, ComparedMessages, VirtualSeconds,
        Additions, Removals, Standbys, Promotions, Transfers, RefusedRequests, InterruptedRequests,
    }
}

static TRACE: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("WEIRMQ_TRACE").ok());

#[derive(Default)]
struct Heard {
    now: Duration,
    node: usize,
    lines: Vec<String>,
    panic: Option<String>,
}

thread_local! {
    static HEARD: RefCell<Heard> = RefCell::default();
}

/// Begins a history on this thread.
pub(crate) fn listen() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(Listener).unwrap();
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HEARD.with_borrow_mut(|heard| _ = heard.panic.get_or_insert(panic.to_string()));
            usual(panic);
        }));
    });
    HEARD.set(Heard::default());
}

/// What follows happens at this time, on this node.
pub(crate) fn enter(now: Duration, node: usize) {
    HEARD.with_borrow_mut(|heard| (heard.now, heard.node) = (now, node));
}

pub(crate) fn take_lines() -> Vec<String> {
    HEARD.with_borrow_mut(|heard| std::mem::take(&mut heard.lines))
}

pub(crate) fn take_panic() -> Option<String> {
    HEARD.with_borrow_mut(|heard| heard.panic.take())
}

pub(crate) fn trace(text: fmt::Arguments<'_>) {
    if TRACE.is_some() {
        println!("{:9.4} {text}", HEARD.with_borrow(|heard| heard.now.as_secs_f64()));
    }
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_wanted = metadata.target().starts_with("weirmq") || TRACE.as_deref() == Some("raft");
        metadata.is_event() && *metadata.level() <= Level::INFO && is_wanted
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(line, "{value:?} "));
        trace(format_args!("n{}: {line}", HEARD.with_borrow(|heard| heard.node)));
        HEARD.with_borrow_mut(|heard| heard.lines.push(line));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
