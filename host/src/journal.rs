//! The answers that the driver has had, in order. A replica that is given the same answers reaches
//! the same point of `main`, with the same closures.

use crate::contract::{Listing, NodeId};
use crate::ids::Digest;
use crate::runs::Piece;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::{Arc, OnceLock};

/// A job's answers so far.
pub type Journal = Vec<Arc<Entry>>;

/// One answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// A hash of the call, and of every call since the last entry. A replica checks it.
    pub fingerprint: u64,
    /// What the call returned.
    pub answer: Answer,
}

/// What a journaled call returned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// A reading of a clock, in nanoseconds.
    Time(u64),
    /// Entropy.
    Random(Bytes),
    /// An input's node, and a hash of its files' names and versions.
    Listing(Result<(Listing, Digest), String>),
    /// An action's result.
    Action(Blocks),
    /// An accumulator's tallies.
    Tallies(Vec<Bytes>),
    /// A loop, which stands for all of its finished rounds.
    Loop(Loop),
}

/// Blocks that may be in the store, so that large results stay out of the journal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Blocks {
    /// Where they are.
    pub pieces: Vec<Piece>,
    /// A hash of their contents.
    pub digest: Digest,
    /// A worker's copy, which all its instances share.
    #[serde(skip)]
    pub fetched: OnceLock<Vec<Bytes>>,
}

/// How far a loop has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loop {
    /// The first node that was declared inside it.
    pub first_node: NodeId,
    /// The id that the current round's first node gets. Ids are never used twice.
    pub next_node: NodeId,
    /// What the last round ended with.
    pub state: Option<Bytes>,
}

impl Entry {
    /// A hash of what the guest was told, leaving out where it happens to be stored.
    pub fn logical_digest(&self) -> Digest {
        match &self.answer {
            Answer::Action(blocks) => Digest::of_value(&(self.fingerprint, blocks.digest)),
            _ => Digest::of_value(self),
        }
    }
}
