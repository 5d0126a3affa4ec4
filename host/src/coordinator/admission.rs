//! Checks a job before anything of it runs, and claims its outputs.

use super::log::{Record, Submission};
use super::record::{Heading, Transcript};
use super::{Coordinator, unix_millis};
use crate::access::{Denied, Principal};
use crate::ids::{Digest, JobId};
use crate::location::Location;
use crate::machine;
use crate::scheduler::Progress;
use crate::spec::{Grant, JobSpec};
use crate::storage::{Claim, ListError, OutputError, StorageError};
use bytesize::ByteSize;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// Less leaves no room for buffers, and more does not fit in an instance beside `main`.
const TASK_MEMORY: RangeInclusive<u64> = 8 << 20..=3840 << 20;

/// Why a job is refused.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum SubmitError {
    #[error("the id {0} belongs to a different job")]
    IdTaken(JobId),
    #[error("--memory must be between {} and {}", ByteSize(*TASK_MEMORY.start()), ByteSize(*TASK_MEMORY.end()))]
    Memory,
    #[error(
        "the output {0} overlaps the input {1}; to use a result again in the same job, `snapshot` or `cache` it"
    )]
    OutputInInput(Location, String),
    #[error("the outputs {0} and {1} overlap")]
    OutputsOverlap(Location, Location),
    #[error("{0} overlaps {1}, which is wasmgrid's own and out of any job's reach")]
    Private(String, Location),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Input(#[from] ListError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Frees an id when its submission ends, however it does.
struct Admitting<'a>(&'a Coordinator, JobId);

impl Drop for Admitting<'_> {
    fn drop(&mut self) {
        self.0.core.lock().admitting.remove(&self.1);
    }
}

impl Coordinator {
    /// Starts a job, whose component must be in the store. If the same job has been submitted with
    /// this id before, this does nothing.
    pub async fn submit(
        self: &Arc<Self>,
        request: JobSpec<Location>,
        who: &Principal,
    ) -> Result<(), SubmitError> {
        let (id, digest) = (request.id.clone(), Digest::of_value(&(&request, &who.name)));
        while !self.core.lock().admitting.insert(id.clone()) {
            tokio::time::sleep(super::TICK).await;
        }
        let _admitting = Admitting(self, id.clone());
        let active = self.core.lock().jobs.get(&id).map(|job| job.submission.request);
        let known = if active.is_some() {
            active
        } else {
            Heading::load(&self.store, &id).await?.map(|heading| heading.request)
        };
        if let Some(known) = known {
            return if known == digest { Ok(()) } else { Err(SubmitError::IdTaken(id)) };
        }

        let spec = Arc::new(self.grant(request, who).await?);
        let mut claims = Vec::new();
        for output in &spec.outputs {
            match Claim::take(output, self.holder(&id), spec.overwrite).await {
                Ok(claim) => claims.push(Some(claim)),
                Err(error) => {
                    for claim in claims.iter().flatten() {
                        let _ = claim.release().await;
                    }
                    return Err(error.into());
                }
            }
        }
        let submission = Submission {
            spec: spec.clone(),
            request: digest,
            owner: who.name.clone(),
            submitted_ms: unix_millis(),
        };
        self.log.iter().for_each(|log| log.append(Record::Submitted(submission.clone())));
        tracing::info!("{id} has been submitted by {}", who.name);
        // It starts while its record is written.
        self.add_job(submission, Progress::new(spec), Transcript::default(), claims);
        if let Some(log) = &self.log {
            log.flush().await;
        }
        Ok(())
    }

    /// The job, with its places checked against the token, each other and the grid's own.
    async fn grant(
        &self,
        request: JobSpec<Location>,
        who: &Principal,
    ) -> Result<JobSpec, SubmitError> {
        if !TASK_MEMORY.contains(&request.memory) {
            return Err(SubmitError::Memory);
        }
        let own = [
            self.store.location().clone(),
            Location::Local(machine::config_directory()),
            Location::Local(machine::cache_directory()),
        ];
        let own = own.map(|place| place.resolved());
        let (mut inputs, mut outputs) = (Vec::new(), Vec::<Location>::new());
        for input in &request.inputs {
            // Also before looking, so that an error does not tell what exists elsewhere.
            who.may_read(&input.resolved())?;
            let grant = Grant::resolve(input).await?;
            who.may_read(&grant.base)?;
            if let Some(place) = own.iter().find(|place| grant.reaches(place)) {
                return Err(SubmitError::Private(format!("the input {grant}"), place.clone()));
            }
            inputs.push(grant);
        }
        for output in request.outputs.iter().map(Location::resolved) {
            who.may_write(&output)?;
            if let Some(place) = own.iter().find(|place| place.overlaps(&output)) {
                return Err(SubmitError::Private(format!("the output {output}"), place.clone()));
            } else if let Some(input) = inputs.iter().find(|input| input.reaches(&output)) {
                return Err(SubmitError::OutputInInput(output, input.to_string()));
            } else if let Some(other) = outputs.iter().find(|other| other.overlaps(&output)) {
                return Err(SubmitError::OutputsOverlap(other.clone(), output));
            }
            outputs.push(output);
        }
        Ok(request.granted(inputs, outputs))
    }
}
