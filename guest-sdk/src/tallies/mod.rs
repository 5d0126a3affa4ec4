//! What tasks count for `main`, once each however often they are run.

pub(crate) mod accumulator;
pub(crate) mod bad_records;
