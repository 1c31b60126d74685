//! The parts of a running broker that every connection and request can reach.

use std::sync::Arc;

use crate::config::{Config, Extras, Limits};
use crate::engine::Engine;
use crate::listener::{Address, Admission};
use crate::passwords::Passwords;

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) limits: Limits,
    pub(crate) extras: Extras,
    pub(crate) engine: Arc<Engine>,
    pub(crate) passwords: Passwords,
    pub(crate) addresses: Vec<Address>,
    pub(crate) admission: Admission,
}
