//! What `main` is given. Each other module adds the methods that make its datasets and values.

use crate::JobError;
use std::marker::PhantomData;

/// What `main` is given: the source of all datasets.
pub struct Job {
    /// Keeps it out of task closures, which are `Sync`.
    not_sync: PhantomData<*const ()>,
}

impl Job {
    pub(crate) fn new() -> Self {
        Self { not_sync: PhantomData }
    }

    /// The argument with this index after `--`, parsed. For more than that, use `clap` or
    /// `std::env::args`.
    pub fn arg<T: std::str::FromStr<Err: ToString>>(&self, index: usize) -> Result<T, JobError> {
        let text = std::env::args().nth(index + 1).ok_or(JobError::NoArgument { index })?;
        text.parse()
            .map_err(|cause: T::Err| JobError::BadArgument { text, cause: cause.to_string() })
    }
}
