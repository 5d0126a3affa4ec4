//! TLS with no certificate authority to set up: the token says which key to trust.
//!
//! A named token carries the hash of the coordinator's public key. The root token may be any text
//! that the operator chose, so instead the certificate names a host that is derived from the key
//! and that token, which nobody without the token can do. An operator's own certificate is checked
//! against the system's roots.

use super::Token;
use crate::encoding::{self, DecodeError};
use crate::storage::{StorageError, Store};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const KEY_PATH: &str = "access/tls-key.json";
const KEY_VERSION: u16 = 1;

/// Why TLS cannot be set up.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Pem(PathBuf, rustls::pki_types::pem::Error),
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot use the certificate and key: {0}")]
    Rustls(#[from] rustls::Error),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// The one source of cryptography. It is also made the process's default, for object_store.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub fn crypto() -> Arc<CryptoProvider> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("one was just installed").clone()
}

fn pin_of(public_key: &[u8]) -> String {
    hex::encode(&blake3::hash(public_key).as_bytes()[..20])
}

fn vouching_name(token: &Token, public_key: &[u8]) -> String {
    let key =
        blake3::derive_key("wasmgrid 2027 coordinator certificate", token.secret().as_bytes());
    format!(
        "k{}.wasmgrid.invalid",
        hex::encode(&blake3::keyed_hash(&key, public_key).as_bytes()[..20])
    )
}

/// What a coordinator shows its clients.
pub struct ServerIdentity {
    /// For accepting connections.
    pub config: Arc<ServerConfig>,
    /// For named tokens, unless the certificate is the operator's.
    pub pin: Option<String>,
}

impl ServerIdentity {
    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        pin: Option<String>,
    ) -> Result<Self, TlsError> {
        Ok(Self {
            config: Arc::new(
                ServerConfig::builder_with_provider(crypto())
                    .with_safe_default_protocol_versions()?
                    .with_no_client_auth()
                    .with_single_cert(chain, key)?,
            ),
            pin,
        })
    }

    /// The operator's own certificate chain and key, in PEM.
    pub fn from_files(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let certificates = certificates.map_err(|error| TlsError::Pem(chain.into(), error))?;
        Self::new(
            certificates,
            PrivateKeyDer::from_pem_file(key).map_err(|error| TlsError::Pem(key.into(), error))?,
            None,
        )
    }

    /// A certificate for the store's key, which is made on first use so that pins outlive restarts.
    pub async fn generated(store: &Store, root: &Token) -> Result<Self, TlsError> {
        let parse = |bytes: &[u8]| {
            KeyPair::from_pem(&encoding::from_versioned_json::<String>(KEY_VERSION, bytes)?)
                .map_err(|_| DecodeError::Damaged)
        };
        let key = loop {
            if let Some(key) = store.get_with(KEY_PATH, parse).await? {
                break key;
            }
            store.restrict("access")?;
            store
                .create(
                    KEY_PATH,
                    encoding::to_versioned_json(KEY_VERSION, &KeyPair::generate()?.serialize_pem()),
                    true,
                )
                .await?;
        };
        let public_key = key.subject_public_key_info();
        let certificate =
            CertificateParams::new([vouching_name(root, &public_key), "wasmgrid".into()])?
                .self_signed(&key)?;
        Self::new(
            vec![certificate.into()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            Some(pin_of(&public_key)),
        )
    }
}

struct Verifier {
    token: Token,
    algorithms: WebPkiSupportedAlgorithms,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let public_key = parsed.subject_public_key_info();
        let vouching = ServerName::try_from(vouching_name(&self.token, &public_key))
            .expect("it is a host name");
        if self.token.pin() == Some(&pin_of(&public_key))
            || rustls::client::verify_server_name(&parsed, &vouching).is_ok()
        {
            return Ok(ServerCertVerified::assertion());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let system = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), crypto())
            .build()
            .map_err(|_| CertificateError::UnknownIssuer)?;
        system.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Trusts the coordinator that `token` belongs to.
pub fn client_config(token: &Token) -> ClientConfig {
    let algorithms = crypto().signature_verification_algorithms;
    let verifier = Arc::new(Verifier { token: token.clone(), algorithms });
    let builder =
        ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    builder
        .expect("ring has them")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth()
}
