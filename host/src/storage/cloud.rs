//! Clients for object storage. Each bucket's is made once in a process.

use super::{Patience, Problem, explain};
use crate::location::Service;
use aws_config::BehaviorVersion;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{
    BackoffConfig, ClientConfigKey, ClientOptions, CredentialProvider, ObjectStore, RetryConfig,
};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};
use tokio::sync::Mutex;

/// An object store whose uploads can be held open and completed later.
pub trait Cloud: ObjectStore + MultipartStore {}
impl<T: ObjectStore + MultipartStore> Cloud for T {}

type Clients = HashMap<(Service, String, Patience), Arc<dyn Cloud>>;
static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);

pub(super) async fn client(
    service: Service,
    bucket: &str,
    patience: Patience,
) -> Result<Arc<dyn Cloud>, Problem> {
    let (mut clients, key) = (CLIENTS.lock().await, (service, bucket.to_string(), patience));
    if let Some(client) = clients.get(&key) {
        return Ok(client.clone());
    }
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() };
    let retry = match patience {
        Patience::Brief => {
            RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(10) }
        }
        // A signature is good for 15 minutes, and temporary credentials are renewed 5 before they end.
        Patience::Long => {
            RetryConfig { backoff, max_retries: 1000, retry_timeout: Duration::from_secs(280) }
        }
    };
    let client: Arc<dyn Cloud> = match service {
        Service::S3 => Arc::new(s3(bucket).await?.with_retry(retry).build()?),
        Service::Google => Arc::new(
            GoogleCloudStorageBuilder::from_env()
                .with_bucket_name(bucket)
                .with_retry(retry)
                .build()?,
        ),
        Service::Azure => Arc::new(
            MicrosoftAzureBuilder::from_env()
                .with_container_name(bucket)
                .with_retry(retry)
                .build()?,
        ),
    };
    Ok(clients.entry(key).or_insert(client).clone())
}

/// Resolves credentials, region and endpoint as the AWS CLI does. Left to itself, object_store
/// ignores profiles and calls the instance metadata service whatever the environment says.
async fn s3(bucket: &str) -> Result<AmazonS3Builder, Problem> {
    let http = aws_smithy_http_client::Builder::new()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .build_https();
    let config = aws_config::defaults(BehaviorVersion::latest()).http_client(http).load().await;
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    if builder.get_config_value(&AmazonS3ConfigKey::SkipSignature).as_deref() != Some("true") {
        let chain = config
            .credentials_provider()
            .ok_or_else(|| Problem::NoCredentials("no provider".into()))?;
        let first = chain
            .provide_credentials()
            .await
            .map_err(|error| Problem::NoCredentials(explain(&error)))?;
        builder =
            builder.with_credentials(Arc::new(Renewing { chain, current: Mutex::new(first) }));
    }
    let configured = config.region().map(ToString::to_string);
    let endpoint =
        std::env::var("AWS_ENDPOINT_URL_S3").ok().or(config.endpoint_url().map(String::from));
    let region = match endpoint.or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint)) {
        Some(endpoint) => {
            let allow_http = endpoint.starts_with("http://").to_string();
            builder = builder
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), allow_http)
                .with_endpoint(endpoint);
            configured
        }
        // The CLI follows S3's redirect to the bucket's region, and object_store does not.
        None => object_store::aws::resolve_bucket_region(bucket, &ClientOptions::new())
            .await
            .ok()
            .or(configured),
    };
    // Hashing every payload would cost a core per gigabyte a second. TLS protects it on the way.
    Ok(builder.with_region(region.as_deref().unwrap_or("us-east-1")).with_unsigned_payload(true))
}

#[derive(Debug)]
struct Renewing {
    chain: SharedCredentialsProvider,
    current: Mutex<aws_credential_types::Credentials>,
}

#[async_trait::async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if current
            .expiry()
            .is_some_and(|expiry| expiry < SystemTime::now() + Duration::from_secs(300))
        {
            let renewed = self.chain.provide_credentials().await;
            *current = renewed.map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: error.into(),
            })?;
        }
        Ok(Arc::new(AwsCredential {
            key_id: current.access_key_id().into(),
            secret_key: current.secret_access_key().into(),
            token: current.session_token().map(String::from),
        }))
    }
}
