//! What a scrape asks for, and what a metric is called there.

use std::collections::BTreeSet;

pub(super) enum Scope {
    Totals,
    PerObject,
    /// Only these families of metrics, and the objects of these vhosts unless that is empty.
    Detailed {
        families: BTreeSet<String>,
        vhosts: BTreeSet<String>,
    },
}

impl Scope {
    /// An unknown family is passed over, since a scraper that was set up for RabbitMQ may name those of Erlang.
    pub(super) fn detailed(query: &str) -> Self {
        let values = |wanted: &str| {
            let pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.filter(|(name, _)| name == wanted).map(|(_, value)| value.into_owned()).collect()
        };
        Self::Detailed { families: values("family"), vhosts: values("vhost") }
    }

    pub(super) fn names_objects(&self) -> bool {
        !matches!(self, Self::Totals)
    }

    pub(super) fn is_detailed(&self) -> bool {
        matches!(self, Self::Detailed { .. })
    }

    /// The label `rabbitmq_endpoint`.
    pub(super) fn endpoint(&self) -> &'static str {
        match self {
            Self::Totals => "aggregated",
            Self::PerObject => "per-object",
            Self::Detailed { .. } => "detailed",
        }
    }

    /// The name here of a metric that is in these families, unless it is left out.
    pub(super) fn name(&self, name: &str, in_families: &[&str]) -> Option<String> {
        // These keep their name in the one place that has them.
        let is_only_detailed = name.starts_with("rabbitmq_cluster_");
        match self {
            Self::Detailed { families, .. } if !in_families.iter().any(|family| families.contains(*family)) => None,
            Self::Detailed { .. } if is_only_detailed => Some(name.to_owned()),
            Self::Detailed { .. } => Some(name.replacen('_', "_detailed_", 1)),
            Self::Totals | Self::PerObject => (!is_only_detailed).then(|| name.to_owned()),
        }
    }
}
