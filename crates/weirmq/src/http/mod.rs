//! The HTTP side.
use crate::server::{Accepted, Server, Service};
use std::sync::Arc;
#[derive(Clone)]
pub(crate) struct Sites;
impl Sites {
    pub(crate) fn new(_: &Arc<Server>) -> Self {
        Self
    }
    pub(crate) fn spawn(&self, _: Service, _: Accepted) {}
}
