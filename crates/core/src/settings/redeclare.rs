//! Which arguments a second declaration has to repeat: those that RabbitMQ compares, and those that only WeirMQ has.

use std::fmt::Display;

use weirmq_wire::{Table, Value};

use super::{SETTINGS, Setting, Subject};
use crate::error::{Error, refusal};

/// What is being declared again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Redeclared {
    Exchange,
    ClassicQueue,
    QuorumQueue,
    Stream,
    /// By a client that takes it to be classic, where that is allowed.
    QuorumQueueAsClassic,
}

impl Redeclared {
    fn compares(self, setting: &Setting) -> bool {
        let is_own = match self {
            Self::Exchange => setting.subject == Subject::Exchange,
            _ => setting.subject != Subject::Exchange && setting.applies_to(self == Self::Stream),
        };
        if !is_own {
            return false;
        }
        match setting.key() {
            // The queue type has a default, so its caller compares it.
            "queue-type" | "consumer-timeout" | "target-group-size" => false,
            // RabbitMQ's plugins compare none of theirs.
            "message-deduplication" | "cache-ttl" | "cache-size" | "cache-persistence" => false,
            "delayed-type" | "hash-header" | "hash-property" => false,
            "queue-mode" | "queue-version" | "queue-master-locator" => self == Self::ClassicQueue,
            "max-in-memory-length" | "max-in-memory-bytes" | "quorum-initial-group-size" => self == Self::QuorumQueue,
            "max-priority" | "overflow" | "dead-letter-strategy" | "delivery-limit" | "queue-leader-locator" => {
                self != Self::QuorumQueueAsClassic
            }
            _ => true,
        }
    }

    /// Refuses arguments that differ from the `current` ones.
    pub(crate) fn check(self, received: Table<'_>, current: Table<'_>, whose: impl Display) -> Result<(), Error> {
        for name in SETTINGS.iter().filter(|setting| self.compares(setting)).map(|setting| setting.argument) {
            match (received.get(name), current.get(name)) {
                (None, None) => {}
                (Some(received), Some(current)) if received.equivalent(&current) => {}
                (received, current) => {
                    let show = |value: Option<Value<'_>>| value.map_or("none".to_owned(), |value| value.to_string());
                    return Err(inequivalent(name, whose, show(received), show(current)));
                }
            }
        }
        Ok(())
    }
}

/// Refuses a redeclaration at the first of the named fields that differs.
pub(crate) fn check_fields<const N: usize>(
    names: [&str; N],
    received: [String; N],
    current: [String; N],
    whose: impl Display,
) -> Result<(), Error> {
    for ((name, received), current) in names.into_iter().zip(received).zip(current) {
        if received != current {
            return Err(inequivalent(name, whose, format!("'{received}'"), format!("'{current}'")));
        }
    }
    Ok(())
}

fn inequivalent(name: &str, whose: impl Display, received: impl Display, current: impl Display) -> Error {
    refusal!(PreconditionFailed, "inequivalent arg '{name}' for {whose}: received {received} but current is {current}")
}
