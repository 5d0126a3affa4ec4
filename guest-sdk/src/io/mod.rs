//! Reading inputs and saving outputs.
//!
//! `read_text`, `save_csv` and their kin use a format's defaults. [`Job::read`] and
//! [`Dataset::save`] take a format with options.
//!
//! [`Job::read`]: crate::Job::read
//! [`Dataset::save`]: crate::Dataset::save

mod binary;
mod columns;
mod csv;
mod input;
mod json;
mod output;
mod parquet;
mod records;
mod row;
mod text;

pub use self::csv::Csv;
pub use binary::{FixedSize, WholeFiles};
pub use input::{Input, Reads};
pub use json::JsonLines;
pub use output::{Compression, Output, Writes};
pub use parquet::Parquet;
pub use row::Row;
pub use text::Text;
