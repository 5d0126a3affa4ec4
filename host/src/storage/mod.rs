//! Directories and buckets: the grid's own store, users' inputs, and users' outputs.

mod claim;
mod cloud;
mod commit;
mod directory;
mod file;
mod listing;
mod own_runs;
mod staging;
mod store;

pub use claim::{Claim, Holder, OutputError};
pub use directory::{Directory, Object, Patience};
pub use file::PinnedFile;
pub use listing::ListError;
pub use own_runs::{OwnRun, OwnRuns};
pub use staging::{StagedFile, Stager, stop_uploading};
pub use store::Store;

use crate::encoding::DecodeError;
use crate::failure::{Cause, Failure};
use crate::location::Location;

/// A place that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {location}: {problem}")]
pub struct StorageError {
    verb: &'static str,
    location: Location,
    problem: Box<Problem>,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{}", explain(.0))]
    Service(#[from] object_store::Error),
    #[error(transparent)]
    Name(#[from] object_store::path::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(
        "there are no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
         AWS_PROFILE, or run with a role ({0})"
    )]
    NoCredentials(String),
}

/// An error with the innermost of its causes, which libraries leave out of their messages.
pub fn explain(error: &dyn std::error::Error) -> String {
    let (text, causes) =
        (error.to_string(), std::iter::successors(error.source(), |cause| cause.source()));
    match causes.last().map(|cause| cause.to_string()) {
        Some(cause) if !text.contains(&cause) => format!("{text}: {cause}"),
        _ => text,
    }
}

/// Makes the error for something that went wrong at `location`.
fn failed<P: Into<Problem>>(
    verb: &'static str,
    location: &Location,
) -> impl FnOnce(P) -> StorageError {
    move |problem| StorageError {
        verb,
        location: location.clone(),
        problem: Box::new(problem.into()),
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        // A directory that fails one worker may work for another: its disk or its mounts differ.
        let is_own = error.location.as_local().is_some()
            || matches!(*error.problem, Problem::NoCredentials(_));
        Self::new(if is_own { Cause::Worker } else { Cause::Storage }, error)
    }
}

/// Waits for I/O on a guest's thread, which must have entered the runtime.
pub fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Handle::current().block_on(future)
}

/// Runs file operations off the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("file operations do not panic")
}
