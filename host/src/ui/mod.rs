//! The web pages. They are rendered here and have no script, so a job's text can never run as one.
//! Nothing on them changes the grid, which is why a cookie is enough to see them.

mod pictures;

use crate::access::Principal;
use crate::api::{App, Refusal};
use crate::coordinator::LogLine;
use crate::ids::JobId;
use crate::status::{JobStatus, JobSummary, StageStatus, WorkerStatus, duration};
use askama::Template;
use axum::extract::{Form, FromRequestParts, Path, State};
use axum::http::{HeaderValue, StatusCode, header, request::Parts};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Router, middleware};
use bytesize::ByteSize;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pictures::{Graph, Timeline};
use serde::Deserialize;

const POLICY: &str =
    "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'";
/// A long loop shows only its latest stages.
const STAGES_SHOWN: usize = 60;

/// The pages' routes.
pub fn router() -> Router<App> {
    Router::new()
        .route("/", get(overview))
        .route("/jobs/{id}", get(job))
        .route("/sign-in", get(sign_in).post(sign_in))
        .route("/style.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .layer(middleware::map_response(async |mut response: Response| {
            let headers = [
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::REFERRER_POLICY, "no-referrer"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            ];
            response
                .headers_mut()
                .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
            response
        }))
}

/// Cookies ignore ports, so each grid on a host has its own.
fn cookie_name(app: &App) -> String {
    format!("wasmgrid_{:.8}", app.coordinator.identity())
}

/// Somebody who has signed in.
struct Visitor(Principal);

impl FromRequestParts<App> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Response> {
        let text = |name: &str| {
            request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
        };
        // Another page may link here, but not load a page as a resource of its own.
        if matches!(text("sec-fetch-site"), "same-site" | "cross-site")
            && text("sec-fetch-mode") != "navigate"
        {
            return Err(StatusCode::FORBIDDEN.into_response());
        }
        let own = format!("{}=", cookie_name(app));
        let token = text("cookie").split("; ").find_map(|cookie| cookie.strip_prefix(&own));
        let who = token
            .and_then(|token| app.tokens.identify(&percent_decode_str(token).decode_utf8_lossy()));
        who.map(Self).ok_or_else(|| Redirect::to("/sign-in").into_response())
    }
}

fn render(page: impl Template) -> Html<String> {
    Html(page.render().expect("the values can be displayed"))
}

#[derive(Template)]
#[template(path = "../src/ui/sign_in.html")]
struct SignIn {
    was_refused: bool,
}

#[derive(Deserialize)]
struct Credentials {
    token: Option<String>,
}

async fn sign_in(
    State(app): State<App>,
    Form(Credentials { token }): Form<Credentials>,
) -> Response {
    let Some(token) = token else { return render(SignIn { was_refused: false }).into_response() };
    if app.tokens.identify(&token).is_none_or(|who| who.may_look().is_err()) {
        return (StatusCode::UNAUTHORIZED, render(SignIn { was_refused: true })).into_response();
    }
    let (token, secure) = (
        utf8_percent_encode(token.trim(), NON_ALPHANUMERIC),
        if app.is_secure { "; Secure" } else { "" },
    );
    let cookie =
        format!("{}={token}; Path=/; HttpOnly; SameSite=Strict{secure}", cookie_name(&app));
    ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
}

#[derive(Template)]
#[template(path = "../src/ui/overview.html")]
struct Overview {
    jobs: Vec<JobSummary>,
    workers: Vec<WorkerStatus>,
}

async fn overview(State(app): State<App>, Visitor(who): Visitor) -> Result<Html<String>, Refusal> {
    Ok(render(Overview { jobs: app.jobs_for(&who)?, workers: app.coordinator.workers() }))
}

#[derive(Template)]
#[template(path = "../src/ui/job.html")]
struct JobPage<'a> {
    status: &'a JobStatus,
    stages: &'a [StageStatus],
    graph: Graph<'a>,
    timeline: Timeline,
    log: Vec<LogLine>,
}

async fn job(
    State(app): State<App>,
    Visitor(who): Visitor,
    Path(id): Path<JobId>,
) -> Result<Html<String>, Refusal> {
    let status = app.status_for(&who, &id).await?;
    let stages = &status.stages[status.stages.len().saturating_sub(STAGES_SHOWN)..];
    let (tasks, log) = (
        app.coordinator.timeline(&id).await?.unwrap_or_default(),
        app.coordinator.log_tail(&id).await?,
    );
    Ok(render(JobPage {
        status: &status,
        stages,
        graph: Graph::of(stages),
        timeline: Timeline::of(tasks, &status.stages),
        log,
    }))
}

fn time(millis: &u64) -> String {
    duration(millis * 1000)
}

fn size(bytes: &u64) -> ByteSize {
    ByteSize(*bytes)
}
