//! Parquet, which a guest sees as rows in the record encoding, laid out by its type's [`Shape`].

mod cells;
mod read;
mod write;

pub(super) use read::Reader;
pub(super) use write::Writer;

use super::FormatError;
use crate::failure::Failure;
use parquet::errors::ParquetError;
use wasmgrid_core::shape::Shape;

#[derive(Debug, thiserror::Error)]
pub(super) enum ParquetProblem {
    #[error("the file is not valid Parquet: {0}")]
    Invalid(String),
    #[error("the column `{column}` is missing; the file has {found:?}")]
    MissingColumn { column: String, found: Vec<String> },
    #[error("the column `{column}` holds {found}, which cannot be read as `{wanted}`")]
    WrongType { column: String, found: arrow_schema::DataType, wanted: Shape },
    #[error("the job's rows do not have the shape that it declared")]
    BadRows,
}

impl From<ParquetError> for FormatError {
    fn from(error: ParquetError) -> Self {
        // A failure to read or write the file itself comes back inside the library's error.
        let mut causes =
            std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |cause| {
                cause.source()
            });
        let own = causes.find_map(|cause| {
            cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref::<Failure>()
        });
        own.map_or_else(
            || ParquetProblem::Invalid(error.to_string()).into(),
            |failure| failure.clone().into(),
        )
    }
}

/// Decodes a shape that a guest has sent. It is JSON because that decoder limits nesting.
fn shape_from(json: &str) -> Result<Shape, ParquetProblem> {
    serde_json::from_str(json)
        .ok()
        .filter(|shape: &Shape| shape.unsupported_column().is_none())
        .ok_or(ParquetProblem::BadRows)
}
