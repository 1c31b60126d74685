//! Feature levels, which let nodes be upgraded one at a time.
//!
//! Whatever an older node could not read or honour has a level, and is refused until that is in force. A level comes
//! into force when every member supports it, and never goes down.

use crate::entry::Members;

/// The highest level that this release supports.
pub const FEATURE_LEVEL: u32 = 2;

/// What needs more than the first level.
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    /// At level 1 the members are those that formed the cluster, and all of them vote.
    ChangesOfMembers,
}

impl Members {
    /// The level that is in force.
    pub(crate) fn feature_level(&self) -> u32 {
        self.nodes.values().map(|node| node.feature_level).max().unwrap_or(0)
    }

    /// The error is for an operator to read.
    pub(crate) fn require(&self, feature: Feature) -> Result<(), String> {
        let (what, needed) = match feature {
            Feature::ChangesOfMembers => ("changing the members", 2),
        };
        match self.feature_level() {
            level if level < needed => Err(format!(
                "{what} needs feature level {needed}, and the cluster is at {level} until every member runs and \
                 supports more"
            )),
            _ => Ok(()),
        }
    }

    /// Fails if a node that supports this level can be no member.
    pub(crate) fn admit_level(&self, supported: u32) -> Result<(), String> {
        match self.feature_level() {
            level if level > supported => Err(format!(
                "the cluster is at feature level {level}, and this node supports {supported}; upgrade it, or raise \
                 cluster.feature_level"
            )),
            _ => Ok(()),
        }
    }
}
