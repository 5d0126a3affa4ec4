//! Talks to a coordinator.

use crate::access::{self, Token};
use crate::coordinator::{Cursor, Update};
use crate::ids::JobId;
use crate::link::Link;
use crate::protocol::{FromWorker, SILENCE, ToWorker, VERSION, VERSION_HEADER};
use crate::storage::explain;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, future};
use reqwest::{Method, RequestBuilder};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::Arc;
use std::time::Duration;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_tungstenite::{Connector, connect_async_tls_with_config};
use url::{Host, Url};

/// Why a request has no answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum ClientError {
    #[error("`{0}` is not a coordinator's address, such as https://host:7420")]
    BadAddress(String),
    #[error("cannot reach the coordinator at {0}: {1}")]
    Unreachable(Url, String),
    #[error(
        "the token is not that of the coordinator at {0}, or its certificate is not trusted: {1}"
    )]
    Untrusted(Url, String),
    #[error("{0}")]
    Refused(String),
    #[error("what answers at {0} is not a wasmgrid coordinator")]
    Foreign(Url),
}

/// A coordinator's address, and a token for it.
pub struct Client {
    url: Url,
    token: Token,
    http: reqwest::Client,
}

impl Client {
    /// Without a scheme, `address` is plain HTTP on loopback and TLS elsewhere.
    pub fn new(address: &str, token: Token) -> Result<Self, ClientError> {
        let bad = || ClientError::BadAddress(address.into());
        let mut url = Url::parse(&if address.contains("://") {
            address.into()
        } else {
            format!("https://{address}")
        })
        .map_err(|_| bad())?;
        let is_loopback = match url.host().ok_or_else(bad)? {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(ip) => ip.is_loopback(),
            Host::Ipv6(ip) => ip.is_loopback(),
        };
        if is_loopback && !address.contains("://") {
            url.set_scheme("http").map_err(|()| bad())?;
        }
        if !matches!(url.scheme(), "http" | "https") {
            return Err(bad());
        }
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(SILENCE);
        let http = http
            .use_preconfigured_tls(access::client_config(&token))
            .build()
            .expect("the settings are valid");
        Ok(Self { url, token, http })
    }

    fn transport_error(&self, error: &dyn std::error::Error) -> ClientError {
        let causes = std::iter::successors(Some(error), |cause| cause.source());
        let cause = causes.last().map_or_else(|| explain(error), ToString::to_string);
        if cause.contains("invalid peer certificate") {
            ClientError::Untrusted(self.url.clone(), cause)
        } else {
            ClientError::Unreachable(self.url.clone(), cause)
        }
    }

    fn refusal(&self, status: reqwest::StatusCode, body: &[u8]) -> ClientError {
        match (status.as_u16(), std::str::from_utf8(body)) {
            // What a proxy in front of it says.
            (502..=504, _) => ClientError::Unreachable(self.url.clone(), status.to_string()),
            (401, _) => ClientError::Refused(
                "the coordinator refused the token: it is wrong or revoked".into(),
            ),
            (_, Ok(message)) if !message.is_empty() && !message.starts_with('<') => {
                ClientError::Refused(message.into())
            }
            _ => ClientError::Foreign(self.url.clone()),
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = self.url.join(&format!("/api/{path}")).expect("paths are valid");
        self.http
            .request(method, url)
            .bearer_auth(self.token.secret())
            .header(VERSION_HEADER, VERSION)
    }

    async fn bytes(&self, request: RequestBuilder) -> Result<Bytes, ClientError> {
        let response = request.send().await.map_err(|error| self.transport_error(&error))?;
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.transport_error(&error))?;
        if status.is_success() { Ok(body) } else { Err(self.refusal(status, &body)) }
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        serde_json::from_slice(&self.bytes(request).await?)
            .map_err(|_| ClientError::Foreign(self.url.clone()))
    }

    /// Reads `/api/<path>`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        self.json(self.request(Method::GET, path).timeout(3 * SILENCE)).await
    }

    /// Sends JSON to `/api/<path>`.
    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    /// Deletes `/api/<path>`.
    pub async fn delete(&self, path: &str) -> Result<(), ClientError> {
        self.json(self.request(Method::DELETE, path)).await
    }

    /// Stores a component.
    pub async fn put_component(&self, component: Bytes) -> Result<crate::ids::Digest, ClientError> {
        // A refusal in the middle of a large upload would look like a broken connection.
        self.get::<crate::location::Location>("store").await?;
        self.json(self.request(Method::POST, "components").body(component)).await
    }

    /// A job's status and the text after `cursor`, once the job has ended or `wait` has passed.
    pub async fn follow(
        &self,
        id: &JobId,
        cursor: Cursor,
        wait: Duration,
    ) -> Result<Update, ClientError> {
        let request = self
            .request(Method::GET, &format!("jobs/{id}/follow"))
            .query(&cursor)
            .query(&[("wait_ms", wait.as_millis() as u64)]);
        crate::encoding::decode(&self.bytes(request.timeout(wait + 3 * SILENCE)).await?)
            .map_err(|_| ClientError::Foreign(self.url.clone()))
    }

    /// Opens a worker's link.
    pub async fn link(&self) -> Result<Link<FromWorker, ToWorker>, ClientError> {
        let url = self
            .url
            .join("/api/link")
            .expect("the path is valid")
            .as_str()
            .replacen("http", "ws", 1);
        let request =
            ClientRequestBuilder::new(url.parse().map_err(|_| ClientError::BadAddress(url))?)
                .with_header("authorization", format!("Bearer {}", self.token.secret()))
                .with_header(VERSION_HEADER, VERSION.to_string());
        let tls = Connector::Rustls(Arc::new(access::client_config(&self.token)));
        let connected = tokio::time::timeout(
            SILENCE,
            connect_async_tls_with_config(request, None, true, Some(tls)),
        )
        .await;
        let (socket, _) = connected.map_err(|error| self.transport_error(&error))?.map_err(
            |error| match error {
                tungstenite::Error::Http(response) => {
                    self.refusal(response.status(), response.body().as_deref().unwrap_or_default())
                }
                other => self.transport_error(&other),
            },
        )?;
        let ((own, far), (sink, stream)) = (Link::pair(), socket.split());
        let sink = sink.with(|bytes| future::ok::<_, tungstenite::Error>(Message::Binary(bytes)));
        tokio::spawn(far.carry(
            sink,
            stream.map(|message| message.map(Message::into_data).unwrap_or_default()),
        ));
        Ok(own)
    }
}
