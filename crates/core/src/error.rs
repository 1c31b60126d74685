//! Why a command was not carried out.

use weirmq_wire::ReplyCode;

/// A refusal, in the words and with the code that a client receives.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} - {text}", code.name())]
pub struct Error {
    /// Decides whether the channel or the whole connection closes.
    pub code: ReplyCode,
    /// The thing, the cause and, where there is one, the cure.
    pub text: String,
}

/// Builds an [`Error`] from a reply code's name and a format string.
macro_rules! refusal {
    ($code:ident, $($text:tt)*) => {
        $crate::Error { code: weirmq_wire::ReplyCode::$code, text: format!($($text)*) }
    };
}

/// Returns an [`Error`] from the enclosing function.
macro_rules! refuse {
    ($($refusal:tt)*) => {
        return Err($crate::error::refusal!($($refusal)*).into())
    };
}

pub(crate) use {refusal, refuse};

/// An answer from the disk, or room on it, is needed first. Nothing has changed: try again when woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall;

/// How a command that may need the disk falls short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It will not work.
    Refused(Error),
    /// It cannot work yet.
    Stalled,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Stall> for Failure {
    fn from(_: Stall) -> Self {
        Self::Stalled
    }
}
