//! The text form in which a password is stored, and the computation that checks one against it.

use argon2::password_hash::phc::{Output, PasswordHash, Salt};
use argon2::{ARGON2ID_IDENT, Algorithm, Argon2, Block, Params, Version};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest;
use subtle::ConstantTimeEq;

use super::random;

/// The smallest in memory of the five equally strong settings that OWASP recommends for Argon2id.
const MEMORY_KIB: u32 = 7 * 1024;
const PASSES: u32 = 5;
/// An imported hash names its own cost, which every login then pays.
const MAX_MEMORY_KIB: u32 = 64 * 1024;
const MAX_PASSES: u32 = 10;
/// glibc keeps freed blocks of up to 32 MiB for reuse. It maps a larger one apart and returns it to the system when
/// freed, and the pages that Argon2 never touches cost nothing.
const RESERVED_KIB: usize = 33 * 1024;
const RABBIT_SALT_BYTES: usize = 4;

const ARGON2_NAME: &str = "weirmq_password_hashing_argon2id";
const SHA256_NAME: &str = "rabbit_password_hashing_sha256";
const SHA512_NAME: &str = "rabbit_password_hashing_sha512";
const SHA256_PREFIX: &str = "$rabbit-sha256$";
const SHA512_PREFIX: &str = "$rabbit-sha512$";

/// Why a hash from elsewhere cannot be stored. No variant repeats the hash.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    /// The algorithm is one that this broker does not verify.
    #[error("hashing_algorithm must be {SHA256_NAME}, {SHA512_NAME} or {ARGON2_NAME}")]
    Algorithm,
    /// The hash is not what its algorithm produces.
    #[error("password_hash is not a valid hash of its hashing_algorithm")]
    Malformed,
}

/// A stored password, parsed.
pub(super) enum Stored {
    /// Argon2id, as a PHC string.
    Argon2 { params: Params, salt: Salt, output: Output },
    /// RabbitMQ's scheme: four bytes of salt, then the digest of the salt and the password.
    Salted { algorithm: &'static digest::Algorithm, bytes: Vec<u8> },
}

impl Stored {
    pub(super) fn parse(text: &str) -> Option<Self> {
        for (prefix, algorithm) in [(SHA256_PREFIX, &digest::SHA256), (SHA512_PREFIX, &digest::SHA512)] {
            if let Some(encoded) = text.strip_prefix(prefix) {
                let bytes = BASE64.decode(encoded).ok()?;
                let whole = bytes.len() == RABBIT_SALT_BYTES + algorithm.output_len();
                return whole.then_some(Self::Salted { algorithm, bytes });
            }
        }
        let hash = PasswordHash::new(text).ok()?;
        let params = Params::try_from(&hash).ok()?;
        let known = hash.algorithm == ARGON2ID_IDENT && hash.version == Some(Version::V0x13.into());
        let affordable = params.m_cost() <= MAX_MEMORY_KIB && params.t_cost() <= MAX_PASSES;
        (known && affordable).then_some(Self::Argon2 { params, salt: hash.salt?, output: hash.hash? })
    }

    /// Whether `matches` takes milliseconds, and so must stay off the event loop.
    pub(super) fn is_slow(&self) -> bool {
        matches!(self, Self::Argon2 { .. })
    }

    pub(super) fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::Argon2 { params, salt, output } => argon2(params, salt, password).is_some_and(|ours| ours == *output),
            Self::Salted { algorithm, bytes } => {
                let (salt, expected) = bytes.split_at(RABBIT_SALT_BYTES);
                digest::digest(algorithm, &[salt, password].concat()).as_ref().ct_eq(expected).into()
            }
        }
    }
}

fn argon2(params: &Params, salt: &Salt, password: &[u8]) -> Option<Output> {
    let mut memory = Vec::with_capacity(params.block_count().max(RESERVED_KIB));
    memory.resize(params.block_count(), Block::new());
    let mut output = vec![0; params.output_len().unwrap_or(Params::DEFAULT_OUTPUT_LEN)];
    let hasher = Argon2::new(Algorithm::Argon2id, Version::V0x13, params.clone());
    hasher.hash_password_into_with_memory(password, salt, &mut output, &mut memory).ok()?;
    Output::new(&output).ok()
}

pub(super) fn hash_with_argon2(password: &[u8]) -> String {
    let params = Params::new(MEMORY_KIB, PASSES, 1, None).expect("the constants are within Argon2's limits");
    let salt = Salt::new(&random::<16>()).expect("16 bytes are a valid salt");
    let output = argon2(&params, &salt, password).expect("a password is shorter than 4 GiB");
    format!("${ARGON2ID_IDENT}$v={}$m={MEMORY_KIB},t={PASSES},p=1${salt}${output}", u32::from(Version::V0x13))
}

pub(super) fn hash_with_sha256(password: &[u8]) -> String {
    let salt = random::<RABBIT_SALT_BYTES>();
    let digest = digest::digest(&digest::SHA256, &[&salt, password].concat());
    format!("{SHA256_PREFIX}{}", BASE64.encode([&salt, digest.as_ref()].concat()))
}

/// Turns the `hashing_algorithm` and `password_hash` of a definitions file into the stored form.
pub fn import(algorithm: Option<&str>, hash: &str) -> Result<String, ImportError> {
    let stored = match algorithm {
        // Tools that copy a user often drop the algorithm, and a PHC string names its own.
        None if hash.starts_with("$argon2") => hash.to_owned(),
        None | Some(SHA256_NAME) => format!("{SHA256_PREFIX}{hash}"),
        Some(SHA512_NAME) => format!("{SHA512_PREFIX}{hash}"),
        Some(ARGON2_NAME) => hash.to_owned(),
        Some(_) => return Err(ImportError::Algorithm),
    };
    Stored::parse(&stored).map(|_| stored).ok_or(ImportError::Malformed)
}

/// Splits a stored password into the `hashing_algorithm` and `password_hash` that [`import`] takes back.
pub fn export(stored: Option<&str>) -> (&'static str, &str) {
    let Some(stored) = stored else { return (SHA256_NAME, "") };
    [(SHA256_PREFIX, SHA256_NAME), (SHA512_PREFIX, SHA512_NAME)]
        .into_iter()
        .find_map(|(prefix, name)| Some((name, stored.strip_prefix(prefix)?)))
        .unwrap_or((ARGON2_NAME, stored))
}
