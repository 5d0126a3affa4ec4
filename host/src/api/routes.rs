//! The HTTP API. Every route but `/healthz` needs a bearer token, which a browser never adds by
//! itself, so another site's page can do nothing here.

use crate::access::{Denied, Principal, TokenError, Tokens};
use crate::coordinator::{Collected, Coordinator, Cursor, SubmitError};
use crate::ids::{Digest, JobId};
use crate::limits::{self, Exceeded};
use crate::link::Link;
use crate::location::Location;
use crate::protocol::{HEARTBEAT, VERSION, VERSION_HEADER};
use crate::sandbox::{self, ComponentError};
use crate::spec::JobSpec;
use crate::status::{JobStatus, JobSummary, WorkerStatus};
use crate::storage::StorageError;
use axum::extract::ws::{Message, WebSocketUpgrade};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, future};
use serde::Deserialize;
use std::sync::Arc;
use std::time::Duration;

/// What the routes serve.
#[derive(Clone)]
pub struct App {
    /// The grid.
    pub coordinator: Arc<Coordinator>,
    /// Who may use it.
    pub tokens: Arc<Tokens>,
    /// Whether the port speaks TLS.
    pub is_secure: bool,
}

/// A request that is not served, with a message for its user.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

macro_rules! refused_with {
    ($($error:ty => $status:ident),*) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self(StatusCode::$status, error.to_string())
            }
        }
    )*};
}
refused_with!(Denied => FORBIDDEN, StorageError => INTERNAL_SERVER_ERROR, Exceeded => TOO_MANY_REQUESTS);
refused_with!(SubmitError => BAD_REQUEST, ComponentError => BAD_REQUEST, TokenError => BAD_REQUEST);

type Reply<T> = Result<T, Refusal>;

/// The bearer of a valid token, and the token.
struct Caller(Principal, String);

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Reply<Self> {
        let text = |name: &str| request.headers.get(name).and_then(|value| value.to_str().ok());
        let token = text(header::AUTHORIZATION.as_str())
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default();
        let wrong =
            || Refusal(StatusCode::UNAUTHORIZED, "the token is missing, wrong or revoked".into());
        let principal = app.tokens.identify(token).ok_or_else(wrong)?;
        match text(VERSION_HEADER).and_then(|version| version.parse::<u32>().ok()) {
            Some(theirs) if theirs != VERSION => {
                let older = if theirs < VERSION { "this wasmgrid" } else { "the coordinator" };
                let message = format!(
                    "the coordinator speaks protocol {VERSION} and this wasmgrid {theirs}: upgrade {older}"
                );
                Err(Refusal(StatusCode::UPGRADE_REQUIRED, message))
            }
            _ => Ok(Self(principal, token.into())),
        }
    }
}

impl App {
    /// A job's status, if `who` may see it.
    pub async fn status_for(&self, who: &Principal, id: &JobId) -> Reply<JobStatus> {
        let status = self.coordinator.status(id).await?.ok_or_else(|| no_such_job(id))?;
        who.may_see(&status.job.owner)?;
        Ok(status)
    }

    /// The jobs that `who` may see.
    pub fn jobs_for(&self, who: &Principal) -> Reply<Vec<JobSummary>> {
        who.may_look()?;
        Ok(self
            .coordinator
            .jobs()
            .into_iter()
            .filter(|job| who.may_see(&job.owner).is_ok())
            .collect())
    }
}

fn no_such_job(id: &JobId) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, format!("there is no job {id}"))
}

/// The API's routes.
pub fn router() -> Router<App> {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/metrics", get(metrics))
        .route("/api/link", get(link))
        .route("/api/store", get(store))
        .route("/api/components", post(put_component).layer(DefaultBodyLimit::disable()))
        .route("/api/jobs", get(jobs).post(submit))
        .route("/api/jobs/{id}", get(status))
        .route("/api/jobs/{id}/follow", get(follow))
        .route("/api/jobs/{id}/cancel", post(cancel))
        .route("/api/workers", get(workers))
        .route("/api/tokens", get(tokens).post(create_token))
        .route("/api/tokens/{name}", delete(revoke_token))
        .route("/api/gc", post(gc))
}

async fn metrics(State(app): State<App>, Caller(who, _): Caller) -> Reply<impl IntoResponse> {
    who.may_monitor()?;
    Ok((
        [(header::CONTENT_TYPE, super::metrics::CONTENT_TYPE)],
        super::metrics::render(&app.coordinator),
    ))
}

async fn link(
    State(app): State<App>,
    Caller(who, token): Caller,
    upgrade: WebSocketUpgrade,
) -> Reply<Response> {
    who.may_work()?;
    app.coordinator.check_room_for_worker()?;
    Ok(upgrade.on_upgrade(async move |socket| {
        let ((own, far), (sink, stream)) = (Link::pair(), socket.split());
        tokio::spawn(app.coordinator.attach(own));
        let sink = sink.with(|bytes| future::ok::<_, axum::Error>(Message::Binary(bytes)));
        let stream = stream.map(|message| message.map(Message::into_data).unwrap_or_default());
        let revoked = async {
            while app.tokens.identify(&token).is_some() {
                tokio::time::sleep(HEARTBEAT).await;
            }
        };
        tokio::select! {
            () = far.carry(sink, stream) => {}
            () = revoked => {}
        }
    }))
}

async fn store(State(app): State<App>, Caller(who, _): Caller) -> Reply<Json<Location>> {
    who.may_look()?;
    Ok(Json(app.coordinator.store().location().clone()))
}

async fn put_component(
    State(app): State<App>,
    Caller(who, _): Caller,
    body: axum::body::Body,
) -> Reply<Json<Digest>> {
    who.may_submit()?;
    let too_large = |_| {
        Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the component is cut short, or over the limit of 256 MiB".into(),
        )
    };
    let component: Bytes =
        axum::body::to_bytes(body, limits::COMPONENT_BYTES as usize).await.map_err(too_large)?;
    sandbox::inspect(&component)?;
    let hash = Digest::of(&component);
    app.coordinator.store().put_component(hash, component).await?;
    Ok(Json(hash))
}

async fn submit(
    State(app): State<App>,
    Caller(who, _): Caller,
    Json(request): Json<JobSpec<Location>>,
) -> Reply<Json<()>> {
    who.may_submit()?;
    // On a task of its own, since a client that hangs up must not leave it half done.
    let submitted = tokio::spawn(async move { app.coordinator.submit(request, &who).await });
    Ok(Json(submitted.await.expect("submitting does not panic")?))
}

async fn jobs(State(app): State<App>, Caller(who, _): Caller) -> Reply<Json<Vec<JobSummary>>> {
    app.jobs_for(&who).map(Json)
}

async fn status(
    State(app): State<App>,
    Caller(who, _): Caller,
    Path(id): Path<JobId>,
) -> Reply<Json<JobStatus>> {
    app.status_for(&who, &id).await.map(Json)
}

#[derive(Deserialize)]
struct Wait {
    wait_ms: u16,
}

/// In postcard, because stdout need not be text.
async fn follow(
    State(app): State<App>,
    Caller(who, _): Caller,
    Path(id): Path<JobId>,
    Query(cursor): Query<Cursor>,
    Query(wait): Query<Wait>,
) -> Reply<Vec<u8>> {
    let update =
        app.coordinator.follow(&id, cursor, Duration::from_millis(wait.wait_ms.into())).await?;
    let update = update.ok_or_else(|| no_such_job(&id))?;
    who.may_see(&update.status.job.owner)?;
    Ok(crate::encoding::encode(&update))
}

async fn cancel(
    State(app): State<App>,
    Caller(who, _): Caller,
    Path(id): Path<JobId>,
) -> Reply<Json<()>> {
    who.may_cancel(&app.status_for(&who, &id).await?.job.owner)?;
    app.coordinator.cancel(&id, &format!("the job was cancelled by {}", who.name));
    Ok(Json(()))
}

async fn workers(State(app): State<App>, Caller(who, _): Caller) -> Reply<Json<Vec<WorkerStatus>>> {
    who.may_look()?;
    Ok(Json(app.coordinator.workers()))
}

async fn tokens(State(app): State<App>, Caller(who, _): Caller) -> Reply<Json<Vec<Principal>>> {
    who.may_administer()?;
    Ok(Json(app.tokens.list()))
}

async fn create_token(
    State(app): State<App>,
    Caller(who, _): Caller,
    Json(new): Json<Principal>,
) -> Reply<Json<String>> {
    who.may_administer()?;
    Ok(Json(app.tokens.create(new.name, new.role).await?))
}

async fn revoke_token(
    State(app): State<App>,
    Caller(who, _): Caller,
    Path(name): Path<String>,
) -> Reply<Json<()>> {
    who.may_administer()?;
    Ok(Json(app.tokens.revoke(&name).await?))
}

async fn gc(
    State(app): State<App>,
    Caller(who, _): Caller,
    Json(retention): Json<Duration>,
) -> Reply<Json<Collected>> {
    who.may_administer()?;
    Ok(Json(app.coordinator.collect_garbage(retention).await?))
}
