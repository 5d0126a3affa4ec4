//! Transformations. Each is a few lines over the primitives in `dataset.rs`.

mod adapt;
mod aggregate;
mod fallible;
mod group;
mod join;
mod narrow;
mod partition;
mod reshape;
mod reuse;
mod sample;
mod sets;
mod sort;
mod sources;

pub use partition::Partitioner;
pub use reuse::Cached;
pub use sample::PartitionRng;
pub(crate) use {aggregate::keep_least, sample::partition_rng};
