//! The keys that make a node the member of a cluster.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use weirmq_cluster::{FEATURE_LEVEL, MAX_NODES};

use super::Secret;
use super::sheet::Sheet;
use super::values::Value;

const MAX_NAME_BYTES: usize = 64;
/// Whoever reaches a peer's port can try secrets against its key, at home and at leisure.
const SAFE_SECRET_BYTES: usize = 16;

/// What a member is told.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterSettings {
    /// This node's name.
    pub node_name: String,
    /// The `host:port` at which it listens for its peers.
    pub listen: String,
    /// The `host:port` of every node, by its name.
    pub peers: BTreeMap<String, String>,
    /// What every node proves that it knows.
    pub secret: Secret,
    /// The highest feature level that it agrees to.
    pub feature_level: u32,
}

pub(super) fn read(sheet: &mut Sheet) -> Result<Option<ClusterSettings>> {
    let secret_source = sheet.source("cluster.secret").or(sheet.source("cluster.secret_file"));
    let node_name = sheet.optional("cluster.node_name")?.map(|NodeName(name)| name);
    let listen = sheet.optional("cluster.listen")?.map(|HostAndPort(address)| address);
    let peers = sheet.optional("cluster.peers")?.map(|Peers(peers)| peers);
    let (secret, secret_file) = (sheet.optional("cluster.secret")?, sheet.optional::<PathBuf>("cluster.secret_file")?);
    let feature_level = sheet.optional("cluster.feature_level")?.map_or(FEATURE_LEVEL, |FeatureLevel(level)| level);
    let Some(peers) = peers else {
        ensure!(node_name.is_none() && listen.is_none(), "a member of a cluster needs cluster.peers (--cluster-peers)");
        return Ok(None);
    };
    let node_name = node_name.context("a member of a cluster needs cluster.node_name (--node-name)")?;
    let Some(own_address) = peers.get(&node_name) else {
        bail!("cluster.peers must list this node too, whose name is {node_name}");
    };
    let secret: Secret = match (secret, secret_file) {
        (Some(secret), None) => secret,
        (None, Some(path)) => {
            let text = fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}, which cluster.secret_file names", path.display()))?;
            text.trim_start_matches('\u{feff}').to_owned().into()
        }
        (Some(_), Some(_)) => bail!("give cluster.secret or cluster.secret_file, not both"),
        (None, None) => {
            bail!("a member of a cluster needs WEIRMQ_CLUSTER_SECRET, cluster.secret or cluster.secret_file")
        }
    };
    // So that a node that reads it from a file agrees with one that reads it from a variable.
    let secret = Secret::from(secret.expose().trim().to_owned());
    ensure!(!secret.expose().is_empty(), "the cluster's secret is empty");
    if let Some(source) = secret_source.filter(|_| secret.expose().len() < SAFE_SECRET_BYTES) {
        sheet.warn(&source, format!("the cluster's secret can be guessed; use {SAFE_SECRET_BYTES} random characters"));
    }
    let listen = listen.unwrap_or_else(|| sheet.assume("cluster.listen", HostAndPort(own_address.clone())).0);
    Ok(Some(ClusterSettings { node_name, listen, peers, secret, feature_level }))
}

/// The error is what a name must be.
pub(crate) fn check_node_name(text: &str) -> Result<(), String> {
    NodeName::parse(text).map(drop)
}

/// The error is what an address must be.
pub(crate) fn check_node_address(text: &str) -> Result<(), String> {
    HostAndPort::parse(text).map(drop)
}

struct FeatureLevel(u32);

impl Value for FeatureLevel {
    fn parse(text: &str) -> Result<Self, String> {
        let level = text.parse().ok().filter(|level| (1..=FEATURE_LEVEL).contains(level));
        level.map(Self).ok_or_else(|| format!("a level from 1 to {FEATURE_LEVEL}"))
    }

    fn show(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

struct NodeName(String);

impl Value for NodeName {
    fn parse(text: &str) -> Result<Self, String> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._@".contains(c));
        (is_plain && (1..=MAX_NAME_BYTES).contains(&text.len()))
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| format!("1 to {MAX_NAME_BYTES} letters, digits and characters of -._@"))
    }

    fn show(&self) -> Option<String> {
        Some(self.0.clone())
    }
}

/// Its host is resolved whenever it is used.
struct HostAndPort(String);

impl Value for HostAndPort {
    fn parse(text: &str) -> Result<Self, String> {
        let is_valid =
            |(host, port): (&str, &str)| url::Host::parse(host).is_ok() && port.parse().is_ok_and(|port: u16| port > 0);
        (text.rsplit_once(':').is_some_and(is_valid))
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| "a host and a port, such as mq1.internal:25672 or [::1]:25672".to_owned())
    }

    fn show(&self) -> Option<String> {
        Some(self.0.clone())
    }
}

struct Peers(BTreeMap<String, String>);

impl Value for Peers {
    fn parse(text: &str) -> Result<Self, String> {
        let mut peers = BTreeMap::new();
        for peer in text.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let (name, address) =
                peer.split_once('=').ok_or("a list such as n1=HOST:PORT,n2=HOST:PORT,n3=HOST:PORT")?;
            let NodeName(name) = NodeName::parse(name.trim()).map_err(|rule| format!("a list with names of {rule}"))?;
            let HostAndPort(address) =
                HostAndPort::parse(address.trim()).map_err(|rule| format!("a list that gives each name {rule}"))?;
            if peers.values().any(|other| *other == address) || peers.insert(name, address).is_some() {
                return Err("a list without a name or an address twice".to_owned());
            }
        }
        (1..=MAX_NODES).contains(&peers.len()).then_some(Self(peers)).ok_or(format!("a list of 1 to {MAX_NODES} nodes"))
    }

    fn show(&self) -> Option<String> {
        Some(self.0.iter().map(|(name, address)| format!("{name}={address}")).collect::<Vec<_>>().join(","))
    }
}
