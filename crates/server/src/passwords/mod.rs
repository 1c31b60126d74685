//! Hashes and verifies passwords without letting a flood of logins take the broker's time or memory.

mod format;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use format::Stored;
pub(crate) use format::hash_with_sha256;
pub use format::{ImportError, export, import};

/// Every refusal takes this long, so its timing does not tell whether the user exists.
const REFUSAL_TIME: Duration = Duration::from_millis(50);
const MAX_REMEMBERED: usize = 10_000;
/// The default user's password is published, so a slow hash would protect nothing and delay the first start.
const PUBLIC_PASSWORD: &str = "guest";

/// The password checker that all listeners share. Clones are handles to the same one.
#[derive(Clone)]
pub struct Passwords(Arc<Shared>);

struct Shared {
    /// One Argon2 run at a time bounds both the memory and the share of the processors that logins take.
    turn: Arc<Semaphore>,
    /// Lives only as long as the process, and keys the digests in `known`.
    key: hmac::Key,
    /// By stored hash, so a changed password starts afresh. Logins for one user queue on that user's lock, and so take
    /// a single place in the queue for `turn`: a flood against one user does not lock out the others.
    known: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Known>>>>,
}

/// What earlier Argon2 runs showed about one stored hash.
#[derive(Default)]
struct Known {
    right: Option<hmac::Tag>,
    /// A fleet left with an old password repeats the same wrong one.
    last_wrong: Option<hmac::Tag>,
}

impl Passwords {
    /// A checker that remembers nothing yet.
    pub fn new() -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &random::<32>());
        Self(Arc::new(Shared { turn: Arc::new(Semaphore::new(1)), key, known: Mutex::default() }))
    }

    /// The string to store for a password. Blocks for some milliseconds; handlers use [`Passwords::hash_in_turn`].
    pub fn hash(password: &str) -> String {
        match password {
            PUBLIC_PASSWORD => format::hash_with_sha256(password.as_bytes()),
            _ => format::hash_with_argon2(password.as_bytes()),
        }
    }

    /// [`Passwords::hash`], off the event loop.
    pub async fn hash_in_turn(&self, password: String) -> String {
        self.in_turn(move || Self::hash(&password)).await
    }

    /// Whether `password` is the one stored. `None` stands for an unknown user, or one without a password.
    pub async fn verify(&self, stored: Option<&str>, password: &[u8]) -> bool {
        let started = Instant::now();
        let right = match stored.and_then(|text| Some((text, Stored::parse(text)?))) {
            Some((text, stored)) if stored.is_slow() => self.verify_slow(text, stored, password).await,
            Some((_, stored)) => stored.matches(password),
            None => false,
        };
        if !right {
            tokio::time::sleep_until(started + REFUSAL_TIME).await;
        }
        right
    }

    async fn verify_slow(&self, text: &str, stored: Stored, password: &[u8]) -> bool {
        let mut known = self.known(text).lock_owned().await;
        let is = |tag: &hmac::Tag| hmac::verify(&self.0.key, password, tag.as_ref()).is_ok();
        if let Some(right) = &known.right {
            return is(right);
        }
        if known.last_wrong.as_ref().is_some_and(is) {
            return false;
        }
        let (tag, password) = (hmac::sign(&self.0.key, password), password.to_vec());
        self.in_turn(move || {
            let right = stored.matches(&password);
            *(if right { &mut known.right } else { &mut known.last_wrong }) = Some(tag);
            right
        })
        .await
    }

    fn known(&self, stored: &str) -> Arc<tokio::sync::Mutex<Known>> {
        let mut known = self.0.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = known.get(stored) {
            return entry.clone();
        }
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.entry(stored.to_owned()).or_default().clone()
    }

    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.0.turn.clone().acquire_owned().await;
        // The turn travels with the work, which goes on when a client hangs up and this future is dropped.
        let job = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        match job.await {
            Ok(value) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and drops this task next.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Default for Passwords {
    fn default() -> Self {
        Self::new()
    }
}

/// Bytes from the system's secure generator.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has a random number generator");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_hashed_password_verifies_before_and_after_it_is_remembered() {
        let (passwords, stored) = (Passwords::new(), Passwords::hash("sécret"));
        assert!(stored.starts_with("$argon2id$v=19$m=7168,t=5,p=1$"), "{stored}");
        for (password, right) in [("wrong", false), ("wrong", false), ("sécret", true), ("sécret", true), ("", false)]
        {
            assert_eq!(passwords.verify(Some(&stored), password.as_bytes()).await, right, "{password:?}");
        }
        assert!(!passwords.verify(Some(&Passwords::hash("changed")), "sécret".as_bytes()).await);
    }

    #[tokio::test]
    async fn a_remembered_password_and_the_default_one_need_no_argon2_run() {
        let (passwords, stored) = (Passwords::new(), Passwords::hash("secret"));
        assert!(passwords.verify(Some(&stored), b"secret").await);
        let _taken = passwords.0.turn.acquire().await;
        assert!(passwords.verify(Some(&stored), b"secret").await);
        assert!(!passwords.verify(Some(&stored), b"guess").await);
        assert!(passwords.verify(Some(&Passwords::hash("guest")), b"guest").await);
    }

    #[tokio::test]
    async fn nothing_verifies_without_a_stored_password() {
        for stored in [None, Some(""), Some("$rabbit-sha256$")] {
            assert!(!Passwords::new().verify(stored, b"").await);
        }
    }

    #[tokio::test]
    async fn rabbitmq_hashes_verify_and_export_unchanged() {
        for (algorithm, hash) in [
            ("rabbit_password_hashing_md5", "c2FsdNx76ggKI4dTMW+A9Ya+WjY="),
            ("rabbit_password_hashing_sha256", "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"),
            (
                "rabbit_password_hashing_sha512",
                "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc=",
            ),
        ] {
            let stored = import(Some(algorithm), hash).unwrap();
            assert_eq!(import(None, hash).as_ref(), Ok(&stored));
            assert!(Passwords::new().verify(Some(&stored), b"test12").await);
            assert!(!Passwords::new().verify(Some(&stored), b"test13").await);
            assert_eq!(export(Some(&stored)), (algorithm, hash));
        }
    }

    #[test]
    fn import_takes_our_own_export_and_refuses_what_cannot_be_verified() {
        let stored = Passwords::hash("secret");
        let (algorithm, hash) = export(Some(&stored));
        assert_eq!(import(Some(algorithm), hash).as_ref(), Ok(&stored));
        assert_eq!(import(None, &stored.replace("m=7168", "m=4000000")), Err(ImportError::Malformed));
        assert_eq!(import(None, "c2hvcnQ="), Err(ImportError::Malformed));
        assert_eq!(import(Some("rabbit_password_hashing_crc"), "c2hvcnQ="), Err(ImportError::Algorithm));
    }
}
