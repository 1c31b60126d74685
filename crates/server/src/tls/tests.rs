//! Handshakes against certificates that are made on the spot.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;
use crate::config::{AltNameKind, CertLogin};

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

fn acceptor_with(config: &Config, extras: TlsExtras) -> Result<Tls> {
    Tls::with_extras(&config.amqp, &extras, config, &Extras::default()).map(Option::unwrap)
}

/// The PEM under this title in the file of samples.
fn sample(name: &str) -> &'static str {
    include_str!("samples.pem").split("\n\n").find_map(|part| part.strip_prefix(name)).unwrap()
}

fn der(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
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
            let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).map(Result::unwrap).collect();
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

#[test]
fn names_are_written_as_rabbitmq_writes_them() {
    let login = |part| describe(&der(sample("names")), part).unwrap().login;
    let subject = concat!(
        r#"EMAILADDRESS=m@example.com,CN=two,CN=M\C3\BCller,SERIALNUMBER=7,TITLE=Dr,"#,
        r#"GIVENNAME=J\C3\B6,OU=a+UID=u,O=\#Shop\, \"A\" \<b\>\;\7E\ ,2.5.4.9=Weg 1,C=DE,DC=example"#,
    );
    assert_eq!(login(LoginPart::Subject(CertLogin::DistinguishedName)).unwrap(), subject);
    assert_eq!(login(LoginPart::Subject(CertLogin::CommonName)).unwrap(), "Müller,two");
    for (kind, index, name) in [
        (AltNameKind::Dns, 0, Some("localhost")),
        (AltNameKind::Dns, 1, Some("second")),
        (AltNameKind::Dns, 2, None),
        (AltNameKind::Ip, 0, Some("127.0.0.1")),
        (AltNameKind::Email, 0, Some("a@example.com")),
        (AltNameKind::Uri, 0, Some("spiffe://example.com/app")),
        (AltNameKind::Other, 0, Some("ann@corp")),
    ] {
        assert_eq!(login(LoginPart::AltName(kind, index)).as_deref(), name);
    }
}

#[tokio::test]
async fn a_certificate_that_rustls_refuses_is_explained_with_its_cure() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let config = install(&dir, &ca);
    let own = authority("ann");
    let error = connect(&acceptor(&config), &ca, Some((own.pem(), own.key().serialize_pem()))).await.unwrap_err();
    assert!(error.to_string().starts_with("the certificate of O=Shop,CN=ann is an authority's; give"), "{error}");
    for (name, words) in [("v1", "is X.509 v1"), ("p521", "has a P-521 key"), ("short", "less than 2048 bits")] {
        std::fs::write(dir.path().join("cert"), sample(name)).unwrap();
        let error = format!("{:#}", Tls::new(&config.amqp, &config).err().unwrap());
        assert!(error.contains(&format!("the certificate of CN={name} ")) && error.contains(words), "{error}");
    }
    assert!(objection(&der(sample("sha1")), Role::Client).unwrap().contains("sign it again with SHA-256"));
    assert_eq!(objection(&der(sample("names")), Role::Client), None);
    assert_eq!(objection(&der(sample("v1")), Role::Authority), None);
}

#[tokio::test]
async fn depth_counts_the_intermediates_whoever_holds_them() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let config = install(&dir, &ca);
    let params = named("middle", IsCa::Ca(BasicConstraints::Unconstrained));
    let middle = Authority::signed_by(params, KeyPair::generate().unwrap(), &ca).unwrap();
    let (certificate, key) = issue("ann", &middle);
    let decoy = authority("middle").pem();
    for (held, sent, depth, is_let_in) in [
        (String::new(), middle.pem() + &ca.pem(), 1, true),
        (String::new(), middle.pem(), 0, false),
        (String::new(), decoy + &middle.pem(), 0, false),
        (middle.pem(), String::new(), 1, true),
        (middle.pem(), String::new(), 0, false),
    ] {
        std::fs::write(dir.path().join("ca"), ca.pem() + &held).unwrap();
        let tls = acceptor_with(&config, TlsExtras { depth: Some(depth), ..TlsExtras::default() }).unwrap();
        let outcome = connect(&tls, &ca, Some((certificate.clone() + &sent, key.clone()))).await;
        assert_eq!(outcome.is_ok(), is_let_in, "{outcome:?}");
    }
}

#[tokio::test]
async fn only_the_listed_ciphers_are_offered() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let tls = acceptor_with(&install(&dir, &ca), TlsExtras { ciphers: vec![0x1303], ..TlsExtras::default() });
    assert_eq!(connect(&tls.unwrap(), &ca, None).await.unwrap().cipher, "TLS13_CHACHA20_POLY1305_SHA256");
}

#[test]
fn an_encrypted_key_needs_its_password() {
    let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
    let (config, keyfile) = (install(&dir, &ca), dir.path().join("key"));
    let plain = private_key(&keyfile, None).unwrap();
    let scheme = pkcs8::pkcs5::pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(2048, b"the salt", [1; 16]).unwrap();
    let encrypted =
        pkcs8::PrivateKeyInfoRef::try_from(plain.secret_der()).unwrap().encrypt_with_params(scheme, "hunter2");
    let pem = encrypted.unwrap().to_pem("ENCRYPTED PRIVATE KEY", pkcs8::LineEnding::CRLF).unwrap();
    std::fs::write(&keyfile, format!("Bag Attributes\r\n{}\r\n", *pem)).unwrap();
    let outcome = |password: Option<&str>| {
        let extras = TlsExtras { password: password.map(|text| text.to_owned().into()), ..TlsExtras::default() };
        acceptor_with(&config, extras).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(outcome(Some("hunter2")), Ok(()));
    assert!(outcome(Some("wrong")).unwrap_err().starts_with("cannot decrypt"));
    assert!(outcome(None).unwrap_err().contains("set the key `password`"));
}
