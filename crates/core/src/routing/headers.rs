//! Matching a message's headers against a binding's arguments.

use weirmq_wire::{Table, Value};

use crate::error::{Error, refuse};

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub(super) fn check(arguments: Table<'_>) -> Result<(), Error> {
    match arguments.get("x-match") {
        Some(mode) if !mode.as_str().is_some_and(|mode| MODES.contains(&mode)) => {
            refuse!(
                PreconditionFailed,
                "Invalid x-match field value {mode}; expected all, any, all-with-x, or any-with-x"
            )
        }
        _ => Ok(()),
    }
}

pub(super) fn matches(arguments: Table<'_>, headers: Table<'_>) -> bool {
    let mode = arguments.get("x-match").and_then(|mode| mode.as_str()).unwrap_or("all");
    let with_x = mode.ends_with("-with-x");
    let mut results = arguments
        .iter()
        .filter(|(name, _)| *name != b"x-match" && (with_x || !name.starts_with(b"x-")))
        // A void argument asks only that the header be there.
        .map(|(name, wanted)| {
            headers.get(name).is_some_and(|value| wanted == Value::Void || wanted.equivalent(&value))
        });
    if mode.starts_with("any") { results.any(|matched| matched) } else { results.all(|matched| matched) }
}
