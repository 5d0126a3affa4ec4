//! The types and traits of `wit/job.wit`. The plan is made of the same plain data types.

mod generated {
    #![allow(missing_docs, reason = "documented in the WIT")]

    wasmtime::component::bindgen!({
        path: "wit",
        world: "job",
        imports: { default: trappable },
        additional_derives: [serde::Serialize, serde::Deserialize, PartialEq, Hash],
    });
}

pub use generated::wasmgrid::grid::engine::*;
pub use generated::{Job, JobPre};
use std::fmt;
use std::ops::Range;

impl Span {
    /// The span of a range.
    pub fn of(range: Range<u32>) -> Self {
        Self { first: range.start, count: range.end - range.start }
    }

    /// The partitions of the span.
    pub fn range(self) -> Range<u32> {
        self.first..self.first.saturating_add(self.count)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.count {
            1 => write!(f, "partition {}", self.first),
            _ => write!(f, "partitions {} to {}", self.first, self.range().end - 1),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {}:{}", self.operator, self.file, self.line)
    }
}
