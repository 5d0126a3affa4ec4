//! Files as bytes.

use super::input::Segment;
use super::{Input, Reads};
use crate::engine::{Site, wit};
use crate::{Job, JobError, Numbers, Result};

/// Each file as one record of bytes.
///
/// ```
/// # use wasmgrid_sdk::io::WholeFiles;
/// # let job = wasmgrid_sdk::testing::TestJob::new().input_files([("a", "xy"), ("b", "")]).start();
/// let sizes = job.read_with_path(job.input(0)?, WholeFiles)?.map_values(|bytes| bytes.len());
/// assert_eq!(sizes.collect(), [("a".into(), 2), ("b".into(), 0)]);
/// # Ok::<(), wasmgrid_sdk::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WholeFiles;

impl Reads<Vec<u8>> for WholeFiles {
    fn layout(&self, _: &Input) -> Result<wit::Layout, JobError> {
        Ok(wit::Layout::Whole)
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = Vec<u8>> + 'static {
        std::iter::once_with(move || {
            let mut bytes = Vec::new();
            segment.blocks().for_each(|block| bytes.extend_from_slice(&block));
            bytes
        })
    }
}

/// Records of `N` bytes each, with nothing between them.
///
/// ```
/// # use wasmgrid_sdk::io::FixedSize;
/// # let job = wasmgrid_sdk::testing::TestJob::new().input("abcd").start();
/// assert_eq!(job.read(job.input(0)?, FixedSize::<2>)?.collect(), [*b"ab", *b"cd"]);
/// # Ok::<(), wasmgrid_sdk::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FixedSize<const N: usize>;

impl<const N: usize> Reads<[u8; N]> for FixedSize<N> {
    fn layout(&self, _: &Input) -> Result<wit::Layout, JobError> {
        Ok(wit::Layout::Fixed(const { std::num::NonZero::new(N as u32).unwrap().get() }))
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = [u8; N]> + 'static {
        segment.blocks().flat_map(|block| (0..block.len() / N).map(move |i| block.as_chunks().0[i]))
    }
}

/// The text of each file as one record.
#[derive(Clone, Copy)]
struct WholeText;

impl Reads<Vec<u8>> for WholeText {
    fn layout(&self, input: &Input) -> Result<wit::Layout, JobError> {
        Ok(input.lines())
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = Vec<u8>> + 'static {
        WholeFiles.records(segment)
    }
}

impl Job {
    fn read_one(site: Site, input: Input, format: impl Reads<Vec<u8>>) -> Result<Vec<u8>> {
        let files = Self::read_at(site, input.split_bytes(u64::MAX), format)?
            .map_at(site, Numbers)
            .collect();
        let [Numbers(bytes)] = files
            .try_into()
            .map_err(|files: Vec<_>| JobError::NotOneFile { files: files.len() })?;
        Ok(bytes)
    }

    /// The bytes of one small file, in `main`.
    #[track_caller]
    pub fn read_bytes(&self, file: Input) -> Result<Vec<u8>> {
        Self::read_one(Site::here("read_bytes"), file, WholeFiles)
    }

    /// The text of one small file, in `main`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::TestJob::new().input_files([("stop.txt", "a\nthe")]).start();
    /// assert_eq!(job.read_to_string(job.input(0)?.join("stop.txt"))?, "a\nthe");
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn read_to_string(&self, file: Input) -> Result<String> {
        Ok(String::from_utf8(Self::read_one(Site::here("read_to_string"), file, WholeText)?)?)
    }
}
