//! Values that pass between `main` and the tasks other than as datasets.

pub(crate) mod broadcast;
mod iterate;
pub(crate) mod json;
pub(crate) mod tables;
