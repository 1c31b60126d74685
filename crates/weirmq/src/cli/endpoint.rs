//! Where a broker is, who logs in, and whose certificates to trust.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use url::Url;
use weirmq_nodes::split_urls;

/// A URL and a login, which is guest's unless the URL has one.
pub(crate) struct Endpoint {
    pub(crate) url: Url,
    /// Those of a cluster's further nodes.
    pub(crate) others: Vec<Url>,
    pub(crate) user: String,
    pub(crate) password: String,
}

impl Endpoint {
    /// Takes one URL, or several with commas between them. No error quotes one, since it may hold a password.
    pub(crate) fn parse(list: &str) -> Result<Self> {
        let mut nodes = split_urls(list).into_iter().map(Self::parse_one);
        let mut first = nodes.next().context("the broker's URL is missing")??;
        for node in nodes {
            let Self { url, .. } = node?;
            let has_same_login = (url.username(), url.password()) == (first.url.username(), first.url.password());
            ensure!(has_same_login, "the URLs of a cluster's nodes must have the same login, or none");
            first.others.push(url);
        }
        Ok(first)
    }

    fn parse_one(text: &str) -> Result<Self> {
        let advice = "the broker's URL must look like SCHEME://USER:PASSWORD@HOST:PORT, with any of /?#@ in \
                      the login percent-encoded";
        let url = Url::parse(text).context(advice)?;
        // An unescaped `/`, `?` or `#` ends the authority early, and makes the user's name the host.
        ensure!(url.has_host() && !url[url::Position::BeforePath..].contains('@'), advice);
        let user = decode(Some(url.username()).filter(|user| !user.is_empty()).unwrap_or("guest"))?;
        let password = decode(url.password().unwrap_or("guest"))?;
        Ok(Self { url, others: Vec::new(), user, password })
    }
}

/// A percent-encoded part of a URL, as text.
pub(crate) fn decode(part: &str) -> Result<String> {
    Ok(percent_decode_str(part).decode_utf8().context("the broker's URL is not UTF-8 once decoded")?.into_owned())
}

/// The certificate authorities in a PEM file, or else the system's.
pub(crate) fn authorities(file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(file) = file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let certificates: Vec<_> = certificates.with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn the_login_is_decoded_and_defaults_to_guest() {
        let login = |url| Endpoint::parse(url).map(|endpoint| [endpoint.user, endpoint.password]).unwrap();
        assert_eq!(login("http://ops:p%40%2Fss@127.0.0.1:1"), ["ops", "p@/ss"]);
        assert_eq!(login("amqp://127.0.0.1"), ["guest", "guest"]);
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["http://ops:hunter2/x@127.0.0.1", "http://ops:12#hunter2@127.0.0.1", "ops:hunter2@127.0.0.1"] {
            let error = format!("{:#}", Endpoint::parse(url).err().unwrap());
            assert!(error.contains("percent-encoded") && !error.contains("hunter2"), "{error}");
        }
    }
}
