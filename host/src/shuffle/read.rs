//! Reads stored partitions, fetching ahead of the guest.
//!
//! A task's partitions are divided into windows that fit in memory. A window takes one request for
//! each piece, and is fetched while the one before it is read. A partition that is larger than a
//! window is streamed instead.

use super::Frame;
use crate::contract::Span;
use crate::failure::{Cause, Failure};
use crate::runs::{Data, Piece};
use crate::storage::{Store, block_on};
use bytes::{Bytes, BytesMut};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio_util::task::AbortOnDropHandle;

const CONCURRENT_REQUESTS: usize = 32;
const FILES_IN_A_BATCH: usize = 64;
/// The size of a streamed request, and how many of those are in flight.
const CHUNK_BYTES: u64 = 2 << 20;
const CHUNKS_AHEAD: usize = 8;

/// The bytes of each piece for a window's partitions.
type Window = Shared<BoxFuture<'static, Result<Arc<Vec<Bytes>>, Failure>>>;

/// What every request of a reader shares.
struct Source {
    store: Store,
    pieces: Vec<Piece>,
    requests: Arc<AtomicU64>,
}

impl Source {
    fn lost(&self, piece: usize, problem: impl std::fmt::Display) -> Failure {
        let piece = &self.pieces[piece];
        let name = piece.run.object().map_or("a report", |path| path);
        Failure::new(Cause::LostData(piece.origin), format!("{name} in the store: {problem}"))
    }

    /// The bytes, if they need no request.
    fn at_hand(&self, piece: usize, range: &Range<u64>) -> Option<Bytes> {
        match &self.pieces[piece].run.data {
            Data::Inline(bytes) => Some(bytes.slice(range.start as usize..range.end as usize)),
            Data::Object(_) => range.is_empty().then(Bytes::new),
        }
    }

    /// The bytes of some pieces' ranges.
    async fn fetch(
        self: Arc<Self>,
        ranges: Vec<(usize, Range<u64>)>,
    ) -> Result<Vec<Bytes>, Failure> {
        let mut wanted = Vec::new();
        let held = Vec::from_iter(ranges.iter().map(|(piece, range)| {
            self.at_hand(*piece, range).or_else(|| {
                let path = self.pieces[*piece].run.object().expect("it is not inline");
                let own = self.store.own_run(path, range.clone());
                wanted.extend(own.is_none().then(|| (path.clone(), range.clone())));
                own
            })
        }));
        self.requests.fetch_add(wanted.len() as u64, Ordering::Relaxed);
        let mut fetched = self.store.get_runs(wanted).await?.into_iter();
        let bytes = ranges.iter().zip(held).map(|((piece, _), held)| {
            held.or_else(|| fetched.next()?)
                .ok_or_else(|| self.lost(*piece, "it is missing or cut short"))
        });
        bytes.collect()
    }
}

/// Runs `future` now, and stops it when the result is no longer wanted.
fn started<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> BoxFuture<'static, T> {
    AbortOnDropHandle::new(tokio::spawn(future))
        .map(|result| result.expect("fetches do not panic"))
        .boxed()
}

/// The partitions of one stored node that a task may read.
pub struct Reader {
    source: Arc<Source>,
    /// Each with whether it fits in memory.
    windows: Vec<(Range<u32>, bool)>,
    fetched: BTreeMap<usize, Window>,
}

impl Reader {
    /// A reader that holds about a quarter of `task_memory`, and counts its `requests`.
    pub fn new(
        store: &Store,
        partitions: Span,
        pieces: Vec<Piece>,
        task_memory: u64,
        requests: Arc<AtomicU64>,
    ) -> Self {
        let room = (task_memory / 8).clamp(1 << 20, 64 << 20);
        let size = |range: Range<u32>| {
            pieces
                .iter()
                .map(|piece| piece.bytes_of(range.clone()))
                .map(|r| r.end - r.start)
                .sum::<u64>()
        };
        let (mut windows, mut pending) = (Vec::new(), vec![partitions.range()]);
        while let Some(range) = pending.pop() {
            let (fits, middle) = (size(range.clone()) <= room, range.start.midpoint(range.end));
            if fits || range.len() == 1 {
                windows.push((range, fits));
            } else {
                pending.extend([middle..range.end, range.start..middle]);
            }
        }
        Self {
            source: Arc::new(Source { store: store.clone(), pieces, requests }),
            windows,
            fetched: BTreeMap::new(),
        }
    }

    /// Starts to fetch the first window.
    pub fn prefetch(&mut self) {
        self.window(0);
    }

    fn window(&mut self, index: usize) -> Option<Window> {
        let (partitions, _) = self.windows.get(index).filter(|(_, fits)| *fits)?;
        let fetch = || {
            let source = self.source.clone();
            let ranges: Vec<_> = source
                .pieces
                .iter()
                .map(|piece| piece.bytes_of(partitions.clone()))
                .enumerate()
                .collect();
            match ranges.iter().map(|(piece, range)| source.at_hand(*piece, range)).collect() {
                Some(bytes) => std::future::ready(Ok(Arc::new(bytes))).boxed().shared(),
                None => {
                    // More threads would only contend for the same disk and cores.
                    let (batch, concurrency) = if source.store.is_local() {
                        (FILES_IN_A_BATCH, 2)
                    } else {
                        (1, CONCURRENT_REQUESTS)
                    };
                    let requests = stream::iter(ranges)
                        .chunks(batch)
                        .map(move |ranges| source.clone().fetch(ranges));
                    started(requests.buffered(concurrency).try_concat().map_ok(Arc::new)).shared()
                }
            }
        };
        Some(self.fetched.entry(index).or_insert_with(fetch).clone())
    }

    /// The blocks of a partition that this reader covers, in the order of the tasks that wrote them.
    pub fn open(&mut self, partition: u32) -> Result<Blocks, Failure> {
        let index = self.windows.partition_point(|(partitions, _)| partitions.end <= partition);
        self.fetched.retain(|&kept, _| kept == index || kept == index + 1);
        let window = self.window(index);
        self.window(index + 1);
        let Some(window) = window else { return Ok(self.stream(partition..partition + 1)) };
        let (window, start) = (block_on(window)?, self.windows[index].0.start);
        let parts = self.source.pieces.iter().zip(window.iter()).enumerate().filter_map(
            |(number, (piece, bytes))| {
                let (base, own) =
                    (piece.bytes_of(start..start).start, piece.bytes_of(partition..partition + 1));
                (!own.is_empty()).then(|| {
                    (number, bytes.slice((own.start - base) as usize..(own.end - base) as usize))
                })
            },
        );
        Ok(self.blocks(stream::iter(parts.map(Ok).collect::<Vec<_>>()).boxed()))
    }

    /// The blocks of some partitions, piece by piece, holding only a few chunks at a time.
    pub fn stream(&self, partitions: Range<u32>) -> Blocks {
        let source = self.source.clone();
        let ranges =
            self.source.pieces.iter().map(|piece| piece.bytes_of(partitions.clone())).enumerate();
        let chunks: Vec<_> = ranges
            .flat_map(|(piece, all)| {
                all.clone()
                    .step_by(CHUNK_BYTES as usize)
                    .map(move |at| (piece, at..all.end.min(at + CHUNK_BYTES)))
            })
            .collect();
        let is_small = chunks.iter().all(|(_, range)| range.end - range.start <= CHUNK_BYTES / 4);
        let requests = stream::iter(chunks).map(move |(piece, range)| {
            let fetch = match source.at_hand(piece, &range) {
                Some(bytes) => std::future::ready(Ok(bytes)).boxed(),
                None => started(
                    source.clone().fetch(vec![(piece, range)]).map_ok(|mut bytes| bytes.remove(0)),
                ),
            };
            fetch.map(move |bytes| Ok((piece, bytes?)))
        });
        self.blocks(
            requests.buffered(if is_small { CONCURRENT_REQUESTS } else { CHUNKS_AHEAD }).boxed(),
        )
    }

    fn blocks(&self, chunks: BoxStream<'static, Result<(usize, Bytes), Failure>>) -> Blocks {
        Blocks { source: self.source.clone(), chunks, piece: 0, current: Bytes::new() }
    }
}

/// Verified blocks, each with its partition.
pub struct Blocks {
    source: Arc<Source>,
    chunks: BoxStream<'static, Result<(usize, Bytes), Failure>>,
    piece: usize,
    current: Bytes,
}

impl Blocks {
    /// The next block, waiting for it if need be.
    pub fn read(&mut self) -> Result<Option<(u32, Bytes)>, Failure> {
        // The start of a frame that goes on in later chunks.
        let mut partial = BytesMut::new();
        let frame = loop {
            if partial.is_empty()
                && Frame::len_of(&self.current).is_some_and(|len| len <= self.current.len())
            {
                break Frame::take(&mut self.current);
            }
            while !self.current.is_empty() && Frame::len_of(&partial) != Some(partial.len()) {
                let missing = Frame::len_of(&partial).unwrap_or(Frame::HEADER) - partial.len();
                partial.extend_from_slice(&self.current.split_to(missing.min(self.current.len())));
            }
            if Frame::len_of(&partial) == Some(partial.len()) {
                break Frame::take(&mut partial.freeze());
            }
            match block_on(self.chunks.try_next())? {
                Some((piece, bytes)) if partial.is_empty() || piece == self.piece => {
                    (self.piece, self.current) = (piece, bytes)
                }
                None if partial.is_empty() => return Ok(None),
                _ => break Err(super::FrameError),
            }
        };
        let block = frame.and_then(|frame| Ok((frame.partition, frame.block()?)));
        block.map(Some).map_err(|error| self.source.lost(self.piece, error))
    }
}
