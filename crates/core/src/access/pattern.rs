//! The regular expressions of permissions and policies. RabbitMQ's are PCRE, so look-around has to work.
//!
//! A compiled one takes kilobytes, and there may be one for each of many users. So plain text is compared as it is, and
//! any other pattern is compiled when a name first has its prefix.

use std::sync::OnceLock;

use fancy_regex::{Assertion, Expr, Regex, RegexBuilder};

use super::pcre::{self, Letters};
use crate::error::{Error, refusal, refuse};

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// A pattern that backtracks more than this on a name does not match it.
const MAX_BACKTRACKS: usize = 20_000;

/// A pattern that names can be tried on.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Pattern {
    /// What every name that it matches starts with.
    prefix: Box<str>,
    test: Test,
}

/// What else such a name has to pass.
#[derive(Clone, Debug)]
enum Test {
    Nothing,
    EndsThere,
    Contains(Box<str>),
    /// As it was given, and compiled unless it is malformed.
    Regex(Box<str>, OnceLock<Option<Box<Regex>>>),
}

fn compile(text: &str) -> Result<Regex, Box<fancy_regex::Error>> {
    let compile = |letters| {
        RegexBuilder::new(&pcre::translate(text, letters)).backtrack_limit(MAX_BACKTRACKS).build().map_err(Box::new)
    };
    compile(Letters::Unicode).or_else(|_| compile(Letters::Ascii))
}

/// The plain text that these parts begin with, and the parts after it.
fn split_text(mut parts: &[Expr]) -> (Box<str>, &[Expr]) {
    let mut text = String::new();
    while let [Expr::Literal { val, casei: false }, rest @ ..] = parts {
        text.push_str(val);
        parts = rest;
    }
    (text.into(), parts)
}

/// Whether it is `.*`, which asks nothing of a name where nothing follows it.
fn is_anything(part: &Expr) -> bool {
    matches!(part, Expr::Repeat { child, lo: 0, .. } if matches!(**child, Expr::Any { .. }))
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_PATTERN_BYTES {
            refuse!(PreconditionFailed, "a pattern is longer than the limit of {MAX_PATTERN_BYTES} bytes");
        }
        let pattern = Self::checked(text);
        if let Test::Regex(..) = pattern.test {
            compile(text)
                .map_err(|error| refusal!(PreconditionFailed, "'{text}' is not a regular expression: {error}"))?;
        }
        Ok(pattern)
    }

    pub fn everything() -> Self {
        Self { prefix: Box::default(), test: Test::Nothing }
    }

    /// For a pattern that was checked when it was given.
    pub(crate) fn checked(text: &str) -> Self {
        let tree = Expr::parse_tree(&pcre::translate(text, Letters::Unicode)).map(|tree| tree.expr);
        let regex = Test::Regex(text.into(), OnceLock::new());
        let parts = match &tree {
            Ok(Expr::Empty) => &[],
            Ok(Expr::Concat(parts)) => parts.as_slice(),
            Ok(only) => std::slice::from_ref(only),
            Err(_) => return Self { prefix: Box::default(), test: regex },
        };
        let parts = parts.split_last().filter(|(last, _)| is_anything(last)).map_or(parts, |(_, others)| others);
        let (prefix, test) = match parts {
            [] => (Box::default(), Test::Nothing),
            [Expr::Assertion(Assertion::StartText), parts @ ..] => match split_text(parts) {
                (prefix, []) => (prefix, Test::Nothing),
                (prefix, [Expr::Assertion(Assertion::EndText)]) => (prefix, Test::EndsThere),
                (prefix, _) => (prefix, regex),
            },
            _ if let (text, []) = split_text(parts) => (Box::default(), Test::Contains(text)),
            _ => (Box::default(), regex),
        };
        Self { prefix, test }
    }

    /// What every name that it matches starts with.
    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// What a match may cost, where a short plain pattern costs 1. Look-around and references may backtrack.
    pub(crate) fn weight(text: &str) -> u64 {
        let may_backtrack =
            ["(?=", "(?!", "(?<", "(?>", "\\1", "\\g", "\\k"].iter().any(|syntax| text.contains(syntax));
        1 + text.len() as u64 / 64 + if may_backtrack { 256 } else { 0 }
    }

    pub fn matches(&self, name: &str) -> bool {
        // Comparing with empty text, which points at no memory, is slow.
        (self.prefix.is_empty() || name.starts_with(&*self.prefix))
            && match &self.test {
                Test::Nothing => true,
                Test::EndsThere => name.len() == self.prefix.len(),
                Test::Contains(text) => name.contains(&**text),
                Test::Regex(source, regex) => {
                    let regex = regex.get_or_init(|| compile(source).ok().map(Box::new));
                    regex.as_ref().is_some_and(|regex| regex.is_match(name).unwrap_or(false))
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draw(random: &mut fastrand::Rng, pieces: &[&str]) -> String {
        (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    }

    #[test]
    fn matches_what_its_compiled_form_matches() {
        let pieces =
            ["^", "a", "b", "é", r"\.", ".", ".*", ".*?", "*", "?", "$", "|", "(?i)", "(?m)", "(a|b)", "(?!a)"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let text = ["", "^"][random.usize(..2)].to_owned() + &draw(&mut random, &pieces);
            let (pattern, regex) = (Pattern::new(&text), compile(&text));
            assert_eq!(pattern.is_ok(), regex.is_ok(), "{text}");
            let (Ok(pattern), Ok(regex)) = (pattern, regex) else { continue };
            for name in (0..30).map(|_| draw(&mut random, &["a", "b", "A", "é", ".", "\n"])) {
                assert_eq!(pattern.matches(&name), regex.is_match(&name).unwrap(), "{text} on {name:?}");
            }
        }
    }

    #[test]
    fn is_compiled_only_for_a_name_with_its_prefix() {
        for text in ["", ".*", "^$", r"^tenant7\.", r"^tenant7\..*", "^orders$", "retry"] {
            assert!(!matches!(Pattern::checked(text).test, Test::Regex(..)), "{text}");
        }
        let pattern = Pattern::new(r"^tenant7\.\d+").unwrap();
        assert!(!pattern.matches("tenant8.1"));
        assert!(matches!(&pattern.test, Test::Regex(_, regex) if regex.get().is_none()));
        assert!(pattern.matches("tenant7.1"));
    }
}
