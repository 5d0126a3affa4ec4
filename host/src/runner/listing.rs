//! Answers the driver's request for an input's partitions.

use crate::contract::{InputRequest, Layout};
use crate::failure::{Cause, Failure};
use crate::formats;
use crate::limits;
use crate::plan::{InputFile, Splits};
use crate::spec::JobSpec;
use crate::storage::{ListError, block_on};

/// The partitions, and the size of their data. The inner error is for the job to handle; the outer
/// is the grid's, and never an answer.
pub fn list(
    spec: &JobSpec,
    request: &InputRequest,
) -> Result<Result<(Splits, u64), String>, Failure> {
    let grant = spec
        .inputs
        .get(request.input as usize)
        .ok_or_else(|| Failure::job("the job listed an input that it was not given"))?;
    if let Layout::Lines(options) = &request.layout
        && let Err(problem) = formats::encoding_for(options)
    {
        return Ok(Err(problem));
    }
    let (root, files) = match block_on(grant.list(&request.path)) {
        Ok(listed) => listed,
        Err(ListError::Storage(error)) => return Err(error.into()),
        // The coordinator saw it when the job was submitted.
        Err(ListError::Missing(input)) => {
            return Err(Failure::new(
                Cause::Worker,
                format!("the input {input} is gone, or is not shared with this worker"),
            ));
        }
        Err(problem) => return Ok(Err(problem.to_string())),
    };
    // Parquet compresses its own pages, whatever its name says.
    let expansion = |file: &InputFile| {
        if matches!(request.layout, Layout::Parquet(_)) {
            1
        } else {
            formats::expansion(&file.path)
        }
    };
    let (splits, bytes) = Splits::pack(
        root,
        request.layout.clone(),
        files,
        request.split_bytes,
        expansion,
        limits::PARTITIONS,
    );
    limits::check_count("the number of partitions", splits.partitions.len(), limits::PARTITIONS)?;
    Ok(Ok((splits, bytes)))
}
