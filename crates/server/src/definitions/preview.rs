//! What an empty broker would make of a definitions file, found without a broker.

use weirmq_core::{Now, Options, Recovering};

use super::Import;

/// The warnings that an import would give, or the fault for which it would be refused.
pub fn preview_definitions(bytes: &[u8]) -> anyhow::Result<Vec<String>> {
    let import = Import::parse(bytes, None)?;
    import.check(Recovering::new(Options::default()).start(Now::default()).hub())?;
    Ok(import.begin().finish())
}
