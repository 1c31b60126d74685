//! Which of a cluster's nodes a request goes to, and whether one that has failed may go to another.

use std::io::ErrorKind;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ureq::{Agent, Timeout};

use super::api::Refusal;

/// Each node answers this itself and at once, and WeirMQ asks for no login.
const READY_PATH: &str = "/api/health/checks/ready-to-serve-clients";
const READY_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
/// For the first try of a read, if there are other nodes and this one may have frozen. It outlasts a wait for a leader.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// For how long a request is repeated after its first failure.
const RETRY_FOR: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// The context of a change that has got no answer.
#[derive(Debug, thiserror::Error)]
#[error("this may or may not have been done, so it has not been repeated; check before you try again")]
pub(crate) struct OutcomeUnknown;

/// Whether a request may be sent twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Reads,
    Changes,
}

/// Why a request has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// It has not left this machine.
    NotSent,
    /// The node has found no leader to give it to.
    NoLeader,
    /// The leader changed while it had the request.
    LeaderChanged,
    /// The connection broke, or the answer never came.
    NoAnswer,
    Other,
}

impl Failure {
    fn of(error: &anyhow::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, UnexpectedEof};
        use ureq::Error::{ConnectionFailed, HostNotFound, Io};
        match error.downcast_ref::<ureq::Error>() {
            Some(HostNotFound | ConnectionFailed | ureq::Error::Timeout(Timeout::Resolve | Timeout::Connect)) => {
                Self::NotSent
            }
            Some(Io(cause)) if cause.kind() == ConnectionRefused => Self::NotSent,
            Some(Io(cause))
                if matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof) =>
            {
                Self::NoAnswer
            }
            Some(ureq::Error::Timeout(_)) => Self::NoAnswer,
            None if Refusal::has_code(error, "no_leader") => Self::NoLeader,
            None if Refusal::has_code(error, "leader_changed") => Self::LeaderChanged,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy)]
struct Choice {
    node: usize,
    /// Whether it said that it could serve.
    was_ready: bool,
}

pub(super) struct Nodes {
    /// Each URL up to `/api`. There is at least one.
    bases: Vec<String>,
    /// It stands until a request fails.
    choice: Mutex<Option<Choice>>,
}

impl Nodes {
    pub(super) fn new(bases: Vec<String>) -> Self {
        Self { bases, choice: Mutex::default() }
    }

    /// Calls `send` with a node's base and a time for the answer, and again for as long as that is safe and could help.
    pub(super) fn request<T>(
        &self,
        agent: &Agent,
        effect: Effect,
        send: impl Fn(&str, Duration) -> Result<T>,
    ) -> Result<T> {
        let (mut failed_at, has_others) = (None, self.bases.len() > 1);
        loop {
            let Choice { node, was_ready } = self.choose(agent)?;
            let fails_fast = has_others && effect == Effect::Reads && failed_at.is_none();
            let error = match send(&self.bases[node], if fails_fast { FIRST_ANSWER_TIMEOUT } else { ANSWER_TIMEOUT }) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let failure = Failure::of(&error);
            if failure != Failure::Other {
                self.forget_choice();
            }
            let may_help = match failure {
                Failure::LeaderChanged | Failure::NoAnswer if effect == Effect::Changes => {
                    return Err(error.context(OutcomeUnknown));
                }
                Failure::LeaderChanged => true,
                Failure::NotSent | Failure::NoAnswer => has_others,
                Failure::NoLeader => was_ready,
                Failure::Other => false,
            };
            if !may_help || failed_at.get_or_insert_with(Instant::now).elapsed() >= RETRY_FOR {
                return Err(error);
            }
            thread::sleep(RETRY_AFTER);
        }
    }

    /// Has the next request ask around.
    pub(super) fn forget_choice(&self) {
        *self.choice() = None;
    }

    fn choice(&self) -> MutexGuard<'_, Option<Choice>> {
        self.choice.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn choose(&self, agent: &Agent) -> Result<Choice> {
        let mut choice = self.choice();
        Ok(match *choice {
            Some(standing) => standing,
            None if self.bases.len() == 1 => Choice { node: 0, was_ready: false },
            None => *choice.insert(self.poll_nodes(agent)?),
        })
    }

    /// The first node that is ready, or else the first that answers at all. Asking first keeps a change from going to a
    /// node that is frozen, after which it could not go to another.
    fn poll_nodes(&self, agent: &Agent) -> Result<Choice> {
        let (mut unready, mut failures) = (None, Vec::new());
        for (node, base) in self.bases.iter().enumerate() {
            let request = agent.get(format!("{base}{READY_PATH}")).config().timeout_global(Some(READY_TIMEOUT)).build();
            match request.call() {
                Ok(answer) if answer.status().is_server_error() => _ = unready.get_or_insert(node),
                Ok(_) => return Ok(Choice { node, was_ready: true }),
                Err(error) => failures.push(format!("{base} ({error})")),
            }
        }
        match unready {
            Some(node) => Ok(Choice { node, was_ready: false }),
            None => bail!("no answer from a broker's HTTP API at {}", failures.join(", ")),
        }
    }
}
