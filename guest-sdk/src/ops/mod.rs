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

pub use partition::Partitioner;
pub(crate) use reshape::union;
pub use sample::PartitionRng;
pub(crate) use {aggregate::keep_least, sample::partition_rng};
