//! Applying a checked file, in as many holds of the broker's lock as it takes.

use std::time::Instant;

use weirmq_core::Hub;

use super::Error;
use super::step::Step;

/// The entries of an import that are yet to be applied.
pub(crate) struct Progress<'a> {
    steps: Box<dyn Iterator<Item = Step<'a>> + Send + 'a>,
    warnings: Vec<String>,
}

impl<'a> Progress<'a> {
    /// `warnings` are those from reading the file.
    pub(super) fn new(steps: impl Iterator<Item = Step<'a>> + Send + 'a, warnings: Vec<String>) -> Self {
        Self { steps: Box::new(steps), warnings }
    }

    /// Applies one entry, and more until the deadline. Returns whether it has come to the end.
    pub(crate) fn apply_until(&mut self, hub: &mut Hub, deadline: Option<Instant>) -> Result<bool, Error> {
        const CONTRADICTED: &str = "the broker was changed during the import, which is applied only up to";
        for step in &mut self.steps {
            self.warnings.extend(step.apply(hub).map_err(|cause| Error::within(CONTRADICTED, step.blame(cause)))?);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Logs and returns all warnings.
    pub(crate) fn finish(self) -> Vec<String> {
        for warning in &self.warnings {
            tracing::warn!(?warning, "importing definitions");
        }
        self.warnings
    }
}
