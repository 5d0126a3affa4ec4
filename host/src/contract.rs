//! The types and traits of `wit/`. The plan is made of the same plain data types.

mod generated {
    #![allow(missing_docs, reason = "documented in the WIT")]

    wasmtime::component::bindgen!({
        path: "wit",
        world: "job",
        imports: { default: trappable },
        additional_derives: [serde::Serialize, serde::Deserialize, PartialEq, Hash],
    });
}

/// Those of `wit/map-reduce.wit`.
pub mod map_reduce {
    #![allow(missing_docs, reason = "documented in the WIT")]

    wasmtime::component::bindgen!({
        path: "wit",
        interfaces: "import wasmgrid:grid/batches@0.1.0; import wasmgrid:grid/context@0.1.0;",
        imports: { default: trappable },
        additional_derives: [Default],
    });

    pub use wasmgrid::grid::batches::{Column, Failure, Groups, Pairs};
    pub use wasmgrid::grid::context;
}

pub use generated::Job;
pub use generated::wasmgrid::grid::engine::*;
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
        match self.file.is_empty() {
            true => f.write_str(&self.operator),
            false => write!(f, "{} at {}:{}", self.operator, self.file, self.line),
        }
    }
}
