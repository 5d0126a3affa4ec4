//! Who may do what, and how a client knows that it is talking to its coordinator.

mod tls;
mod tokens;

pub use tls::{ServerIdentity, TlsError, client_config, crypto};
pub use tokens::{Token, TokenError, Tokens};

use crate::location::Location;
use serde::{Deserialize, Serialize};

/// What a token is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Everything.
    Admin,
    /// Submitting jobs that read and write below these places, and seeing and cancelling those.
    Submit {
        /// Where inputs may be.
        inputs: Vec<Location>,
        /// Where outputs may be.
        outputs: Vec<Location>,
    },
    /// Joining as a worker.
    Worker,
    /// Seeing all jobs and workers, and the metrics.
    View,
}

/// The bearer of a token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    /// The token's name.
    pub name: String,
    /// What it is for.
    pub role: Role,
}

/// A request that the token is not for.
#[derive(Debug, thiserror::Error)]
#[error("the token `{name}` may not {action}")]
pub struct Denied {
    name: String,
    action: String,
}

impl Principal {
    /// The name of the token that the coordinator was started with.
    pub const ROOT: &str = "root";

    /// The bearer of that token, or the user of `run`.
    pub fn root() -> Self {
        Self { name: Self::ROOT.into(), role: Role::Admin }
    }

    fn require(&self, allowed: bool, action: impl ToString) -> Result<(), Denied> {
        if allowed || self.role == Role::Admin {
            Ok(())
        } else {
            Err(Denied { name: self.name.clone(), action: action.to_string() })
        }
    }

    /// Tokens and `gc`.
    pub fn may_administer(&self) -> Result<(), Denied> {
        self.require(false, "administer the grid")
    }

    /// Being given tasks.
    pub fn may_work(&self) -> Result<(), Denied> {
        self.require(self.role == Role::Worker, "join as a worker")
    }

    /// Storing components and starting jobs.
    pub fn may_submit(&self) -> Result<(), Denied> {
        self.require(matches!(self.role, Role::Submit { .. }), "submit jobs")
    }

    /// Listing workers, and the jobs that `may_see` allows.
    pub fn may_look(&self) -> Result<(), Denied> {
        self.require(self.role != Role::Worker, "look at the grid")
    }

    /// The figures of all jobs together.
    pub fn may_monitor(&self) -> Result<(), Denied> {
        self.require(self.role == Role::View, "read the metrics")
    }

    /// The status and the text of a job that `owner` submitted.
    pub fn may_see(&self, owner: &str) -> Result<(), Denied> {
        self.require(self.role == Role::View || self.may_cancel(owner).is_ok(), "see this job")
    }

    /// Stopping a job that `owner` submitted.
    pub fn may_cancel(&self, owner: &str) -> Result<(), Denied> {
        self.require(self.may_submit().is_ok() && self.name == owner, "cancel this job")
    }

    /// Giving a job this resolved input.
    pub fn may_read(&self, place: &Location) -> Result<(), Denied> {
        self.require(
            matches!(&self.role, Role::Submit { inputs, .. } if is_below_any(place, inputs)),
            format_args!("read {place}"),
        )
    }

    /// Giving a job this resolved output.
    pub fn may_write(&self, place: &Location) -> Result<(), Denied> {
        self.require(
            matches!(&self.role, Role::Submit { outputs, .. } if is_below_any(place, outputs)),
            format_args!("write to {place}"),
        )
    }
}

/// By whole names, so that `in2` is not below `in`.
fn is_below_any(place: &Location, prefixes: &[Location]) -> bool {
    prefixes.iter().any(|prefix| place.names_below(&prefix.resolved()).is_some())
}
