//! A worker: it keeps a link to the coordinator, and a process for each job that it is given.
//!
//! It holds nothing that must survive it. When the link breaks it kills its processes, and comes
//! back as a new worker.

mod process;

pub use process::JobProcess;

use crate::ids::JobId;
use crate::link::Link;
use crate::location::Location;
use crate::protocol::{Assignment, FromWorker, ToWorker};
use crate::spec::Machine;
use crate::storage::{Patience, StorageError, Store};
use std::collections::BTreeMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Why a worker cannot serve a coordinator.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum WorkerError {
    #[error("the worker {0} is refused: what it sees at {1} is not the coordinator's store")]
    OtherStore(String, Location),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// How a link to the coordinator ended.
#[derive(Debug, PartialEq)]
pub enum Parting {
    /// The worker asked to leave, and has finished its tasks.
    Drained,
    /// The link broke.
    Lost,
}

/// A machine's part in a grid.
pub struct Worker {
    machine: Machine,
    /// The jobs whose processes were killed when the last link broke, and may have left something.
    abandoned: Vec<JobId>,
}

impl Worker {
    /// A worker with these resources.
    pub fn new(machine: Machine) -> Self {
        Self { machine, abandoned: Vec::new() }
    }

    /// Works for a coordinator until the link breaks, or until `drain` is signalled and all is done.
    pub async fn serve(
        &mut self,
        mut link: Link<FromWorker, ToWorker>,
        drain: &CancellationToken,
    ) -> Result<Parting, WorkerError> {
        let Some(ToWorker::Welcome(store, identity)) = link.incoming.recv().await else {
            return Ok(Parting::Lost);
        };
        if Store::open(&store, Patience::Brief).await?.identity().await? != Some(identity) {
            return Err(WorkerError::OtherStore(self.machine.name.clone(), store));
        }
        link.send(FromWorker::Hello(self.machine.clone(), std::mem::take(&mut self.abandoned)));

        let (mut processes, mut is_draining) = (BTreeMap::<JobId, JobProcess>::new(), false);
        let (ended, mut endings) = mpsc::unbounded_channel();
        let parting = loop {
            let message = tokio::select! {
                biased;
                Some((job, failure)) = endings.recv() => {
                    processes.remove(&job);
                    link.send(FromWorker::Closed(job, failure));
                    continue;
                }
                () = drain.cancelled(), if !is_draining => {
                    is_draining = true;
                    link.send(FromWorker::Draining);
                    continue;
                }
                message = link.incoming.recv() => message,
            };
            match message {
                None | Some(ToWorker::Welcome(..)) => break Parting::Lost,
                Some(ToWorker::Drained) => break Parting::Drained,
                Some(ToWorker::Open(spec, floats)) => {
                    let (id, outgoing, ended) =
                        (spec.id.clone(), link.outgoing.clone(), ended.clone());
                    let (own, job) = (id.clone(), id.clone());
                    let process = JobProcess::start(
                        Assignment {
                            spec,
                            floats,
                            store: store.clone(),
                            machine: self.machine.clone(),
                        },
                        move |message| _ = outgoing.send(FromWorker::Job(own.clone(), message)),
                        move |failure| _ = ended.send((job, failure)),
                    );
                    processes.insert(id, process);
                }
                // A process that has just died is unknown here, and the coordinator is about to hear.
                Some(ToWorker::Job(job, message)) => {
                    _ = processes.get(&job).map(|process| process.send(message))
                }
                Some(ToWorker::Close(job)) => _ = processes.get(&job).map(JobProcess::kill),
            }
        };
        self.abandoned = processes.keys().cloned().collect();
        drop((processes, ended));
        while endings.recv().await.is_some() {}
        Ok(parting)
    }
}
