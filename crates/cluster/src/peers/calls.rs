//! Single requests to a peer, on a connection that is kept for the next.
//!
//! openraft waits only one election time-out for a vote. If each call began with a handshake, a slow network or a busy
//! machine might never elect anybody.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::client::Peer;
use super::link::{Link, within};
use super::message::{Call, Purpose};
use crate::entry::MemberId;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The idle connection to each peer's name, with the id that it was opened for.
#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<Mutex<BTreeMap<String, (MemberId, Link)>>>);

impl Calls {
    /// The call goes on if its caller gives up, so that the connection is left ready.
    pub(super) async fn make<T: DeserializeOwned + Send + 'static>(&self, peer: &Peer, call: Call) -> io::Result<T> {
        tokio::spawn(self.clone().complete(peer.clone(), call)).await?
    }

    async fn complete<T: DeserializeOwned>(self, peer: Peer, call: Call) -> io::Result<T> {
        let mut kept = self.0.lock().remove(&peer.node.name).filter(|(id, _)| *id == peer.id).map(|(_, link)| link);
        loop {
            let is_new = kept.is_none();
            let mut link = if let Some(link) = kept.take() { link } else { peer.open(Purpose::Calls).await? };
            match within(ANSWER_TIMEOUT, link.call(&call)).await {
                Ok(answer) => {
                    self.0.lock().insert(peer.node.name, (peer.id, link));
                    return Ok(answer);
                }
                // The peer has closed the kept one meanwhile.
                Err(error) if !is_new && error.kind() != io::ErrorKind::TimedOut => {}
                Err(error) => return Err(error),
            }
        }
    }
}
