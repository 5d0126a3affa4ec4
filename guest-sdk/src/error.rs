//! What can go wrong in `main`. A failing task, or a failing grid, ends the job instead.

/// A request that the job's command line or inputs cannot satisfy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum JobError {
    #[error("the job needs at least {} --input, but was given {given}", index + 1)]
    NoInput { index: u32, given: u32 },
    #[error("the job needs at least {} --output, but was given {given}", index + 1)]
    NoOutput { index: u32, given: u32 },
    #[error("the job needs at least {} argument(s) after `--`", index + 1)]
    NoArgument { index: usize },
    #[error("the argument `{text}` is not valid: {cause}")]
    BadArgument { text: String, cause: String },
    #[error("{reason}")]
    Listing { reason: String },
    #[error("expected one file, but the path names {files}")]
    NotOneFile { files: usize },
    #[error("the type `{type_name}` cannot be a row of {format}: {cause}")]
    UnsupportedRow { type_name: &'static str, format: &'static str, cause: String },
}
