//! Inputs, and how a format turns their files into a dataset.

use crate::dataset::Facts;
use crate::engine::{self, Site, host, wit};
use crate::tallies::accumulator::Operator;
use crate::tallies::bad_records::{Policy, Screen};
use crate::{Dataset, ErrorBudget, Job, JobError, Pipe, Result, Str};
use std::ops::Range;

/// One of the job's `--input`s, or a part of it, and how to read it.
#[derive(Clone, Debug)]
pub struct Input {
    index: u32,
    path: String,
    encoding: Option<String>,
    lossy: bool,
    split_bytes: Option<u64>,
    error_budget: Option<ErrorBudget>,
}

impl Input {
    fn new(index: u32) -> Self {
        let path = String::new();
        Self { index, path, encoding: None, lossy: false, split_bytes: None, error_budget: None }
    }

    /// A file, directory or glob below this input, such as `"2026/*.csv"`.
    pub fn join(&self, path: &str) -> Self {
        let path = if self.path.is_empty() { path.into() } else { format!("{}/{path}", self.path) };
        Self { path, ..self.clone() }
    }

    /// Reads text in this encoding, such as `"windows-1252"`, unless it has a byte-order mark.
    pub fn encoding(self, label: &str) -> Self {
        Self { encoding: Some(label.into()), ..self }
    }

    /// Turns bytes that are not valid text into U+FFFD, instead of failing the job.
    pub fn lossy(self) -> Self {
        Self { lossy: true, ..self }
    }

    /// Skips bad records, up to `budget`, in the reader and in each later `try_` operator.
    pub fn error_budget(self, budget: ErrorBudget) -> Self {
        Self { error_budget: Some(budget), ..self }
    }

    /// Makes partitions of about this many bytes, for work that is heavy for its size.
    /// `u64::MAX` splits no file.
    pub fn split_bytes(self, bytes: u64) -> Self {
        Self { split_bytes: Some(bytes.max(1)), ..self }
    }

    pub(super) fn lines(&self) -> wit::Layout {
        wit::Layout::Lines(wit::TextOptions { encoding: self.encoding.clone(), lossy: self.lossy })
    }
}

/// A file format from which records of type `T` can be read.
pub trait Reads<T>: Clone + 'static {
    #[doc(hidden)]
    fn layout(&self, input: &Input) -> Result<wit::Layout, JobError>;
    #[doc(hidden)]
    fn records(self, segment: Segment) -> impl Iterator<Item = T> + 'static;
}

/// A task's share of one file.
pub struct Segment {
    range: wit::FileRange,
    pub(super) path: String,
    pub(super) file_size: u64,
    pub(super) site: Site,
    pub(super) screen: Screen,
}

impl Segment {
    pub(super) fn bytes(&self) -> Range<u64> {
        self.range.start..self.range.end
    }

    pub(super) fn open(&self) -> host::Reader {
        self.open_range(self.bytes())
    }

    /// Reads another range of the same file.
    pub(super) fn open_range(&self, Range { start, end }: Range<u64>) -> host::Reader {
        engine::forget_position();
        host::Reader::new(wit::Source::File(wit::FileRange { start, end, ..self.range }))
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = Vec<u8>> + use<> {
        engine::read(wit::Source::File(self.range))
    }
}

impl Job {
    /// The `--input` with this index, counting from 0.
    pub fn input(&self, index: u32) -> Result<Input, JobError> {
        let given = host::granted().inputs;
        if index < given { Ok(Input::new(index)) } else { Err(JobError::NoInput { index, given }) }
    }

    /// Every `--input`.
    pub fn inputs(&self) -> Vec<Input> {
        (0..host::granted().inputs).map(Input::new).collect()
    }

    fn list<T: 'static, I: Iterator<Item = T> + 'static, F: Fn(Segment) -> I + Clone + 'static>(
        site: Site,
        input: Input,
        layout: wit::Layout,
        records: F,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T, I, F>>> {
        let Input { index, path, split_bytes, error_budget, .. } = input;
        let request = wit::InputRequest { input: index, path, layout, split_bytes };
        let wit::Listing { node, partitions, bytes } =
            host::list_input(&request, &site.to_wit())
                .map_err(|reason| JobError::Listing { reason })?;
        let (policy, operator) = (Policy::new(site, error_budget), Operator::new());
        let pipe = move |partition| {
            let (records, scope) = (records.clone(), operator.open(partition));
            (0..).zip(host::segments(node, partition)).flat_map(move |(segment, file)| {
                let range =
                    wit::FileRange { node, partition, segment, start: file.start, end: file.end };
                records(Segment {
                    range,
                    path: file.path,
                    file_size: file.size,
                    site,
                    screen: policy.screen(scope),
                })
            })
        };
        Ok(Dataset::new(
            Facts { error_budget, ..Facts::source(site, node, partitions, bytes) },
            pipe,
        ))
    }

    pub(super) fn read_at<T: 'static, F: Reads<T>>(
        site: Site,
        input: Input,
        format: F,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T, F>>> {
        let layout = format.layout(&input)?;
        Self::list(site, input, layout, move |segment| format.clone().records(segment))
    }

    /// The records of every file of `input`, in the order of their paths.
    ///
    /// ```
    /// # use wasmgrid_sdk::{prelude::*, io::Csv};
    /// # let job = wasmgrid_sdk::testing::TestJob::new().input("1|2\n").start();
    /// let format = Csv::new().delimiter(b'|').without_header();
    /// assert_eq!(job.read::<(u8, u8), _>(job.input(0)?, format)?.collect(), [(1, 2)]);
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn read<T: 'static, F: Reads<T>>(
        &self,
        input: Input,
        format: F,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T, F>>> {
        Self::read_at(Site::here("read"), input, format)
    }

    /// As [`read`](Self::read), with the path of each record's file below the `--input`.
    ///
    /// ```
    /// # use wasmgrid_sdk::{prelude::*, io::Text};
    /// # let job = wasmgrid_sdk::testing::TestJob::new().input_files([("a.txt", "hello")]).start();
    /// let lines = job.read_with_path(job.input(0)?, Text)?;
    /// assert_eq!(lines.collect(), [("a.txt".into(), "hello".into())]);
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn read_with_path<T: 'static, F: Reads<T>>(
        &self,
        input: Input,
        format: F,
    ) -> Result<Dataset<(Str, T), impl Pipe<(Str, T)> + use<T, F>>> {
        let layout = format.layout(&input)?;
        Self::list(Site::here("read_with_path"), input, layout, move |segment| {
            let path = Str::from(segment.path.as_str());
            format.clone().records(segment).map(move |record| (path.clone(), record))
        })
    }
}
