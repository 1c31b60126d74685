//! Why a command was not carried out.

use weirmq_wire::ReplyCode;

use crate::wait::Wait;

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

/// How a command that may have to wait falls short. Either way it has changed nothing.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandError {
    /// It will not work.
    Refused(Error),
    /// It cannot work before this has happened.
    Wait(Wait),
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Wait> for CommandError {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}
