//! The regular expressions of permissions and policies. RabbitMQ's are PCRE, so look-around has to work.

use fancy_regex::{Regex, RegexBuilder};

use super::pcre::{self, Letters};
use crate::error::{Error, refusal, refuse};

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// A pattern that backtracks more than this on a name does not match it.
const MAX_BACKTRACKS: usize = 20_000;

/// A compiled pattern.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub enum Pattern {
    Everything,
    Nothing,
    Regex(Box<Regex>),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_PATTERN_BYTES {
            refuse!(PreconditionFailed, "a pattern is longer than the limit of {MAX_PATTERN_BYTES} bytes");
        }
        if matches!(text, "" | ".*") {
            return Ok(Self::Everything);
        }
        let compile = |letters| {
            RegexBuilder::new(&pcre::translate(text, letters)).backtrack_limit(MAX_BACKTRACKS).build().map_err(Box::new)
        };
        let regex = compile(Letters::Unicode).or_else(|_| compile(Letters::Ascii));
        let regex =
            regex.map_err(|error| refusal!(PreconditionFailed, "'{text}' is not a regular expression: {error}"))?;
        Ok(Self::Regex(Box::new(regex)))
    }

    /// For a pattern that was checked when it was given.
    pub(crate) fn checked(text: &str) -> Self {
        Self::new(text).unwrap_or(Self::Nothing)
    }

    /// What a match may cost, where a short plain pattern costs 1. Look-around and references may backtrack.
    pub(crate) fn weight(text: &str) -> u64 {
        let may_backtrack =
            ["(?=", "(?!", "(?<", "(?>", "\\1", "\\g", "\\k"].iter().any(|syntax| text.contains(syntax));
        1 + text.len() as u64 / 64 + if may_backtrack { 256 } else { 0 }
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Nothing => false,
            Self::Regex(regex) => regex.is_match(name).unwrap_or(false),
        }
    }
}
