//! The text form in which a password is stored, and the computation that checks one against it.

use argon2::password_hash::phc::{Output, PasswordHash, Salt};
use argon2::{ARGON2ID_IDENT, Algorithm, Argon2, Block, Params, Version};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use md5::{Digest, Md5};
use ring::digest::{SHA256, SHA512, digest};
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

/// One of RabbitMQ's schemes: four bytes of salt, then the digest of the salt and the password.
#[derive(Clone, Copy)]
pub(super) struct Scheme {
    name: &'static str,
    /// What marks its hashes in the stored form.
    prefix: &'static str,
    digest: fn(&[u8]) -> Vec<u8>,
}

const RABBIT_SHA256: Scheme = Scheme {
    name: "rabbit_password_hashing_sha256",
    prefix: "$rabbit-sha256$",
    digest: |bytes| digest(&SHA256, bytes).as_ref().to_vec(),
};
const SCHEMES: [Scheme; 3] = [
    RABBIT_SHA256,
    Scheme {
        name: "rabbit_password_hashing_sha512",
        prefix: "$rabbit-sha512$",
        digest: |bytes| digest(&SHA512, bytes).as_ref().to_vec(),
    },
    Scheme { name: "rabbit_password_hashing_md5", prefix: "$rabbit-md5$", digest: |bytes| Md5::digest(bytes).to_vec() },
];

impl Scheme {
    fn fits(&self, hash: &[u8]) -> bool {
        hash.len() == RABBIT_SALT_BYTES + (self.digest)(b"").len()
    }

    fn hash(&self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        [salt, &(self.digest)(&[salt, password].concat())].concat()
    }
}

/// Why a hash from elsewhere cannot be stored. No variant repeats the hash.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    /// The algorithm is one that this broker does not verify.
    #[error("hashing_algorithm must be rabbit_password_hashing_sha256, _sha512, _md5 or {ARGON2_NAME}")]
    Algorithm,
    /// The hash is not what its algorithm produces.
    #[error("password_hash is not a valid hash of its hashing_algorithm")]
    Malformed,
}

/// A stored password, parsed.
pub(super) enum Stored {
    /// Argon2id, as a PHC string.
    Argon2 { params: Params, salt: Salt, output: Output },
    /// As it came from RabbitMQ.
    Salted { scheme: Scheme, bytes: Vec<u8> },
}

impl Stored {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Some((scheme, encoded)) = salted(text) {
            let bytes = BASE64.decode(encoded).ok().filter(|bytes| scheme.fits(bytes))?;
            return Some(Self::Salted { scheme, bytes });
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
            Self::Salted { scheme, bytes } => scheme.hash(&bytes[..RABBIT_SALT_BYTES], password).ct_eq(bytes).into(),
        }
    }
}

/// The scheme of a stored password, and the hash as RabbitMQ writes it.
fn salted(stored: &str) -> Option<(Scheme, &str)> {
    SCHEMES.into_iter().find_map(|scheme| Some((scheme, stored.strip_prefix(scheme.prefix)?)))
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

pub(crate) fn hash_with_sha256(password: &[u8]) -> String {
    format!("{}{}", RABBIT_SHA256.prefix, BASE64.encode(RABBIT_SHA256.hash(&random::<RABBIT_SALT_BYTES>(), password)))
}

/// Turns the `hashing_algorithm` and `password_hash` of a definitions file into the stored form.
pub fn import(algorithm: Option<&str>, hash: &str) -> Result<String, ImportError> {
    let prefix = match algorithm {
        Some(ARGON2_NAME) => "",
        Some(name) => SCHEMES.into_iter().find(|scheme| scheme.name == name).ok_or(ImportError::Algorithm)?.prefix,
        // Releases before 3.6.1 name no algorithm, and tools that copy a user often drop it. The hash itself tells.
        None => {
            let bytes = BASE64.decode(hash).unwrap_or_default();
            SCHEMES.into_iter().find(|scheme| scheme.fits(&bytes)).map_or("", |scheme| scheme.prefix)
        }
    };
    let stored = format!("{prefix}{hash}");
    Stored::parse(&stored).map(|_| stored).ok_or(ImportError::Malformed)
}

/// Splits a stored password into the `hashing_algorithm` and `password_hash` that [`import`] takes back.
pub fn export(stored: Option<&str>) -> (&'static str, &str) {
    let Some(stored) = stored else { return (RABBIT_SHA256.name, "") };
    salted(stored).map_or((ARGON2_NAME, stored), |(scheme, hash)| (scheme.name, hash))
}
