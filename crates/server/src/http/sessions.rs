//! The console's sessions. A cluster stores them, so that they outlive its leader. A single node's end with it.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use weirmq_core::{ConsoleSession, Hub, Timestamp, User};

use crate::engine::BrokerGuard;
use crate::node::Node;
use crate::passwords::random;

const USUAL_LIFE: Duration = Duration::from_secs(8 * 3600);
const MAX_SESSIONS_PER_USER: usize = 32;
const SECRET_BYTES: usize = 32;

/// A secret followed by the user's name.
struct Token {
    user: String,
    digest: [u8; 32],
}

impl Token {
    fn matches(&self, session: &ConsoleSession) -> bool {
        session.digest.ct_eq(&self.digest).into()
    }
}

pub(super) struct Sessions {
    /// Stands in for a cluster's id.
    single_id: u64,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self { single_id: u64::from_le_bytes(random()) }
    }

    pub(super) fn life(node: &Node) -> Duration {
        node.extras.login_session_timeout.unwrap_or(USUAL_LIFE)
    }

    /// The digests cover the cluster's id. So a backup or a recovered node revives no session that has ended since.
    fn read<'a>(&self, node: &Node, tokens: impl IntoIterator<Item = &'a str>) -> Vec<Token> {
        let id = node.member.as_ref().and_then(|member| member.cluster_id()).unwrap_or(self.single_id).to_le_bytes();
        let read = |token| {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
            let user = str::from_utf8(bytes.get(SECRET_BYTES..)?).ok()?.to_owned();
            Some(Token { user, digest: digest(&SHA256, &[&id[..], &bytes].concat()).as_ref().try_into().ok()? })
        };
        tokens.into_iter().filter_map(read).collect()
    }

    /// Returns the new session's token, unless the user's password has changed since it was checked.
    pub(super) async fn open(&self, node: &Node, name: &str, checked: &User) -> Option<String> {
        let token = BASE64_URL_SAFE_NO_PAD.encode([&random::<SECRET_BYTES>(), name.as_bytes()].concat());
        let digest = self.read(node, [&*token]).pop()?.digest;
        {
            let mut broker = node.engine.lock();
            let now = now(node, &broker);
            let hub = broker.hub_mut();
            hub.users().get(name).filter(|user| user.password_hash == checked.password_hash)?;
            let mut sessions = hub.console_sessions(name).to_vec();
            sessions.retain(|session| now < session.ends);
            let life_ms = Self::life(node).as_millis().try_into().unwrap_or(u64::MAX);
            sessions.push(ConsoleSession { digest, ends: Timestamp(now.0.saturating_add(life_ms)) });
            sessions.drain(..sessions.len().saturating_sub(MAX_SESSIONS_PER_USER));
            set(node, hub, name, sessions);
        }
        commit(node).await;
        Some(token)
    }

    /// The name and record of the user of the first of these sessions that is open.
    pub(super) fn find<'a>(&self, node: &Node, tokens: impl Iterator<Item = &'a str>) -> Option<(String, User)> {
        let tokens = self.read(node, tokens);
        let broker = node.engine.lock();
        let (now, hub) = (now(node, &broker), broker.hub());
        let is_open = |token: &Token| {
            hub.console_sessions(&token.user).iter().any(|session| token.matches(session) && now < session.ends)
        };
        let name = tokens.into_iter().find(is_open)?.user;
        hub.users().get(&name).map(|user| (name, user.clone()))
    }

    pub(super) async fn close<'a>(&self, node: &Node, tokens: impl Iterator<Item = &'a str>) {
        for token in self.read(node, tokens) {
            let mut broker = node.engine.lock();
            let mut sessions = broker.hub().console_sessions(&token.user).to_vec();
            if let Some(place) = sessions.iter().position(|session| token.matches(session)) {
                sessions.remove(place);
                set(node, broker.hub_mut(), &token.user, sessions);
            }
        }
        // Also if none was open, since the request that has closed it may not have been committed yet.
        commit(node).await;
    }
}

/// A follower's broker knows the time only from its leader, and may have none.
fn now(node: &Node, broker: &BrokerGuard<'_>) -> Timestamp {
    if broker.is_following() { node.engine.clock.now().wall } else { broker.hub().now().wall }
}

/// A single node writes nothing, so that an operator can log in while its disk is full or hangs.
fn set(node: &Node, hub: &mut Hub, name: &str, sessions: Vec<ConsoleSession>) {
    match node.member {
        Some(_) => hub.store_console_sessions(name, sessions),
        None => hub.keep_console_sessions(name, sessions),
    }
}

async fn commit(node: &Node) {
    if node.member.is_some() {
        node.engine.sync().await;
    }
}
