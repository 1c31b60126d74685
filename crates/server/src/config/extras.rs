//! The settings that adapt the broker to what stands around it: proxies, scrapers and certificate authorities.

/// They stand beside [`Config`](super::Config), since a new field there would break programs that name all of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extras {
    /// What the paths of the API and the console begin with: nothing, or such as `/mq`, without a slash at the end.
    pub path_prefix: String,
    /// Whether `/metrics` answers as `/metrics/per-object` does.
    pub return_per_object_metrics: bool,
}
