//! The parts of a running broker that every connection and request can reach.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use weirmq_cluster::Member;

use crate::config::{Config, Extras, Limits};
use crate::engine::Engine;
use crate::listener::{Address, Admission};
use crate::passwords::Passwords;

/// That of a single node, where RabbitMQ's API has one.
const SINGLE_NAME: &str = "weirmq@localhost";

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) limits: Limits,
    pub(crate) extras: Extras,
    pub(crate) engine: Arc<Engine>,
    pub(crate) passwords: Arc<Passwords>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) admission: Admission,
    pub(crate) started: Instant,
    /// Unless it is a single node.
    pub(crate) member: Option<Arc<Member>>,
}

/// The node with its present engine. A member's engine is replaced when it has stopped leading, or gets a snapshot.
pub(crate) type CurrentNode = watch::Receiver<Arc<Node>>;

impl Node {
    pub(crate) fn name(&self) -> &str {
        self.member.as_ref().map_or(SINGLE_NAME, |member| member.name())
    }

    /// Whether clients are served here, and not by another member.
    pub(crate) fn leads(&self) -> bool {
        self.member.as_ref().is_none_or(|member| member.leader().borrow().as_deref() == Some(member.name()))
    }
}
