//! The algorithms that touch every record, generic over the record type and over where spills go.
//!
//! The SDK runs them in the guest with the user's types, and the host natively with [`Blob`]s. Every
//! decision here (when to spill, where a batch ends) follows from the records and the [`Budget`]
//! alone, so that a job writes the same bytes wherever it runs.

pub mod batch;
mod blob;
pub mod buckets;
pub mod codec;
pub mod combine;
pub mod group;
pub mod hash;
pub mod inspect;
pub mod join;
mod raw;
pub mod rows;
pub mod shape;
pub mod simd;
pub mod sort;
pub mod spill;
mod string;
mod table;
mod words;

pub use blob::Blob;
pub use spill::Budget;
pub use string::Str;
pub use words::Words;

use serde::{Serialize, de::DeserializeOwned};
use std::hash::Hash;

/// A value that can cross a shuffle, a cache or an action.
pub trait Record: Serialize + DeserializeOwned + 'static {}
impl<T: Serialize + DeserializeOwned + 'static> Record for T {}

/// A record that others can be grouped or joined by.
pub trait Key: Record + Hash + Eq {}
impl<T: Record + Hash + Eq> Key for T {}

/// An iterator whose type depends on whether its operator spilled.
pub use itertools::Either;

#[cfg(test)]
mod tests;
