//! A login to the console. The core only keeps it, so that the next leader of a cluster knows it too.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// One of a user's sessions. All of them end when the user is deleted or gets another password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsoleSession {
    /// A hash of its token, so that nobody can log in with a copy of the data.
    pub digest: [u8; 32],
    /// When it expires.
    pub ends: Timestamp,
}
