//! The nodes of a cluster: reading a list of their URLs, and finding one that answers.
//!
//! This crate is internal. It lets the command line share this with `weirmq-client`, without building lapin.

use std::time::Duration;

pub use amq_protocol_uri as uri;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::uri::AMQPUri;

/// A node that is frozen or out of reach delays the attempt at the next by this much.
const HEAD_START: Duration = Duration::from_millis(100);
const CLUSTER_HEARTBEAT_S: u16 = 5;

/// Why some URLs do not describe a broker.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUrls(String);

/// Reads one URL for each node. With several, each asks for heartbeats, unless it says how often itself.
pub fn parse_urls(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<AMQPUri>, InvalidUrls> {
    let mut uris = urls.into_iter().map(|url| parse(url.as_ref())).collect::<Result<Vec<_>, _>>()?;
    let Some((first, others)) = uris.split_first() else {
        return Err(InvalidUrls("a cluster needs at least one URL".into()));
    };
    if others.iter().any(|uri| uri.vhost != first.vhost || uri.authority.userinfo != first.authority.userinfo) {
        return Err(InvalidUrls("the URLs of a cluster's nodes must have the same login and vhost".into()));
    }
    if !others.is_empty() {
        for uri in &mut uris {
            uri.query.heartbeat.get_or_insert(CLUSTER_HEARTBEAT_S);
        }
    }
    Ok(uris)
}

fn parse(url: &str) -> Result<AMQPUri, InvalidUrls> {
    let mut uri: AMQPUri = url.parse().map_err(|reason| InvalidUrls(format!("invalid AMQP URL: {reason}")))?;
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    Ok(uri)
}

/// The URLs in a list. A comma divides it only before `SCHEME://`, so one may stand in a password or a vhost.
pub fn split_urls(list: &str) -> Vec<&str> {
    let begins_url = |rest: &str| {
        let scheme = rest.trim_start().split_once("://").map_or("", |(scheme, _)| scheme);
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphabetic())
    };
    let (mut urls, mut start) = (Vec::new(), 0);
    for (comma, _) in list.match_indices(',').filter(|(comma, _)| begins_url(&list[comma + 1..])) {
        urls.push(&list[start..comma]);
        start = comma + 1;
    }
    if urls.is_empty() {
        return vec![list];
    }
    urls.push(&list[start..]);
    urls.into_iter().map(str::trim).collect()
}

/// The result of the first attempt that succeeds, or else of the last to fail. Each begins once an earlier one has
/// failed, or the one before has had its head start. The attempts must be safe to drop.
pub async fn first_success<T, E, F>(first: F, others: impl IntoIterator<Item = F>) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let (mut running, mut others) = (FuturesUnordered::from_iter([first]), others.into_iter());
    loop {
        let ended = tokio::time::timeout(HEAD_START, running.next()).await.ok().flatten();
        if let Some(Ok(value)) = ended {
            return Ok(value);
        }
        running.extend(others.next());
        if let Some(failure) = ended.filter(|_| running.is_empty()) {
            return failure;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comma_before_a_scheme_divides_a_list() {
        assert_eq!(split_urls("amqp://u:a,b@one/x,y"), ["amqp://u:a,b@one/x,y"]);
        assert_eq!(
            split_urls("amqp://u:a,b@one, amqps://two,amqp://3"),
            ["amqp://u:a,b@one", "amqps://two", "amqp://3"]
        );
    }

    #[tokio::test]
    async fn an_attempt_that_hangs_or_fails_gives_way_to_the_next() {
        async fn attempt(outcome: Option<Result<u8, u8>>) -> Result<u8, u8> {
            match outcome {
                Some(result) => result,
                None => std::future::pending().await,
            }
        }
        assert_eq!(first_success(attempt(None), [Some(Err(1)), Some(Ok(2)), Some(Ok(3))].map(attempt)).await, Ok(2));
        assert_eq!(first_success(attempt(Some(Err(1))), [attempt(Some(Err(2)))]).await, Err(2));
    }
}
