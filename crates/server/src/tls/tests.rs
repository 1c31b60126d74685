//! Handshakes against certificates that are made on the spot.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;

type Authority = CertifiedIssuer<'static, KeyPair>;

fn named(name: &str, is_ca: IsCa) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationName, "Shop");
    params.is_ca = is_ca;
    params
}

fn authority(name: &str) -> Authority {
    let params = named(name, IsCa::Ca(BasicConstraints::Unconstrained));
    Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, as PEM.
fn issue(name: &str, by: &Authority) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (named(name, IsCa::NoCa).signed_by(&key, by).unwrap().pem(), key.serialize_pem())
}

/// Saves the server's files as a Windows editor would, and returns a configuration that names them.
fn install(dir: &TempDir, by: &Authority) -> Config {
    let (certificate, key) = issue("server", by);
    let [certfile, keyfile, cacertfile] = [("cert", certificate), ("key", key), ("ca", by.pem())].map(|(name, pem)| {
        std::fs::write(dir.path().join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        dir.path().join(name)
    });
    let mut config = Config::default();
    config.amqp.tls = config.amqp.plain.clone();
    config.amqp.tls_options = Some(TlsOptions {
        certfile,
        keyfile,
        cacertfile: Some(cacertfile),
        verify_peer: true,
        fail_if_no_peer_cert: false,
        versions: vec![TlsVersion::V1_2, TlsVersion::V1_3],
    });
    config
}

fn acceptor(config: &Config) -> Tls {
    Tls::new(&config.amqp, config).unwrap().unwrap()
}

async fn connect(tls: &Tls, trusting: &Authority, identity: Option<(String, String)>) -> io::Result<Handshake> {
    let mut roots = RootCertStore::empty();
    roots.add(trusting.der().clone()).unwrap();
    let client = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let client = match identity {
        None => client.with_no_client_auth(),
        Some((certificate, key)) => {
            let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
            client.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap()
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let outgoing = TcpStream::connect(listener.local_addr()?).await?;
    let connecting = TlsConnector::from(Arc::new(client)).connect("localhost".try_into().unwrap(), outgoing);
    let (accepted, _client) = tokio::join!(tls.accept(listener.accept().await?.0), connecting);
    Ok(accepted?.1)
}

#[tokio::test]
async fn a_client_certificate_names_its_user() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let mut config = install(&dir, &ca);
    for (from, login) in [(CertLogin::DistinguishedName, "O=Shop,CN=ann"), (CertLogin::CommonName, "ann")] {
        config.ssl_cert_login_from = from;
        let peer = connect(&acceptor(&config), &ca, Some(issue("ann", &ca))).await.unwrap().peer.unwrap();
        assert_eq!((peer.login.as_deref(), peer.issuer.as_str()), (Some(login), "O=Shop,CN=ca"));
    }
}

#[tokio::test]
async fn a_foreign_certificate_is_refused_and_a_missing_one_only_when_required() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let mut config = install(&dir, &ca);
    assert!(connect(&acceptor(&config), &ca, Some(issue("ann", &authority("ca")))).await.is_err());
    assert_eq!(connect(&acceptor(&config), &ca, None).await.unwrap().peer, None);
    config.amqp.tls_options.as_mut().unwrap().fail_if_no_peer_cert = true;
    assert!(connect(&acceptor(&config), &ca, None).await.is_err());
}

#[tokio::test]
async fn a_reload_takes_new_certificates_and_keeps_the_old_when_the_new_are_broken() {
    let (dir, old, new) = (TempDir::new().unwrap(), authority("old"), authority("new"));
    let tls = acceptor(&install(&dir, &old));
    install(&dir, &new);
    assert!(connect(&tls, &new, None).await.is_err());
    tls.reload();
    assert!(connect(&tls, &new, None).await.is_ok());
    std::fs::write(dir.path().join("key"), "half written").unwrap();
    tls.reload();
    assert!(connect(&tls, &new, None).await.is_ok());
}

#[test]
fn the_wrong_key_is_an_error_that_names_both_files() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let config = install(&dir, &ca);
    std::fs::write(dir.path().join("key"), issue("other", &ca).1).unwrap();
    let error = Tls::new(&config.amqp, &config).err().unwrap().to_string();
    assert_eq!(error, format!("cannot use the certificate {0}/cert with {0}/key", dir.path().display()));
}
