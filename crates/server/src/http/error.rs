//! Answers, and errors in RabbitMQ's form.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};
use weirmq_core::ScheduleOutcome;
use weirmq_wire::ReplyCode;

use super::refusals::Coded;
use crate::forms::json::merged;
use crate::{definitions, forms};

pub(super) type Reply = Result<Response, Problem>;

/// Why a request was not carried out.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) error: &'static str,
    pub(super) reason: String,
    /// Unless it is to be told from the reason.
    pub(super) coded: Option<Coded>,
    /// Why no scheduled message is pending under an id.
    pub(super) outcome: Option<ScheduleOutcome>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string(), coded: None, outcome: None }
    }

    /// The request is at odds with the state of the broker.
    pub(super) fn conflict(coded: Coded, reason: impl Display) -> Self {
        Self { coded: Some(coded), ..Self::new(StatusCode::CONFLICT, "conflict", reason) }
    }

    /// A condition that the request has stated does not hold.
    pub(super) fn unmet(code: &'static str, reason: impl Display) -> Self {
        let coded = Some(Coded::new(code, []));
        Self { coded, ..Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", reason) }
    }

    /// The body of its answer.
    pub(super) fn render(self) -> Value {
        let coded = self.coded.or_else(|| Coded::recognise(&self.reason));
        let mut body = json!({"error": self.error, "reason": self.reason});
        if let Some(outcome) = self.outcome {
            body["outcome"] = outcome.name().into();
        }
        merged(body, coded.map(|coded| coded.fields()).unwrap_or_default())
    }

    pub(super) fn bad(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub(super) fn bad_cursor() -> Self {
        Self::bad("the cursor is not one that this route gave")
    }

    pub(super) fn denied(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub(super) fn missing() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    pub(super) fn no_message_id() -> Self {
        Self { reason: "name a message with the parameter id".to_owned(), ..Self::missing() }
    }

    pub(super) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", reason)
    }

    pub(super) fn no_leader(reason: impl Display) -> Self {
        Self { coded: Some(Coded::new("no_leader", [])), ..Self::unavailable(reason) }
    }

    pub(super) fn leader_changed() -> Self {
        Self {
            coded: Some(Coded::new("leader_changed", [])),
            ..Self::unavailable(weirmq_cluster::Refusal::Interrupted)
        }
    }
}

impl From<weirmq_core::Error> for Problem {
    fn from(error: weirmq_core::Error) -> Self {
        match error.code {
            ReplyCode::AccessRefused => Self::denied(error),
            ReplyCode::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", error.text),
            _ => Self::bad(error.text),
        }
    }
}

impl From<forms::Error> for Problem {
    fn from(error: forms::Error) -> Self {
        match error {
            forms::Error::Invalid(reason) => Self::bad(reason),
            forms::Error::Refused(error) => error.into(),
        }
    }
}

impl From<definitions::Error> for Problem {
    fn from(error: definitions::Error) -> Self {
        Self::bad(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(self.render())).into_response()
    }
}

pub(super) fn ok(body: impl Serialize) -> Reply {
    Ok(Json(body).into_response())
}

pub(super) fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a `PUT`.
pub(super) fn stored(is_new: bool) -> Reply {
    if is_new { Ok(StatusCode::CREATED.into_response()) } else { done() }
}

/// The answer to a `DELETE`.
pub(super) fn deleted(has_existed: bool) -> Reply {
    if has_existed { done() } else { Err(Problem::missing()) }
}
