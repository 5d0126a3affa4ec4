//! Lists of blocks that a guest leaves with the worker: spills, and cached partitions.
//!
//! Many lists share one unnamed file, so that neither thousands of spills nor a killed process
//! leave anything behind or run out of file handles.

use crate::contract::NodeId;
use crate::failure::Failure;
use crate::machine;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A file goes only when all its blocks have, so a new one is started at this size.
const FILE_BYTES: u64 = 1 << 30;

/// Where blocks go that are not kept in memory.
#[derive(Default)]
pub struct Disk {
    current: Option<(Arc<Mutex<File>>, u64)>,
}

impl Disk {
    pub fn append(&mut self, bytes: &[u8]) -> Result<Block, Failure> {
        let mut append = || -> io::Result<Block> {
            let (file, offset) = match self.current.take().filter(|(_, len)| *len < FILE_BYTES) {
                Some(current) => current,
                None => (
                    Arc::new(
                        tempfile::tempfile_in(machine::create_private(
                            &machine::cache_directory(),
                        )?)?
                        .into(),
                    ),
                    0,
                ),
            };
            let mut handle = file.lock();
            handle.seek(SeekFrom::Start(offset)).and_then(|_| handle.write_all(bytes))?;
            self.current = Some((file.clone(), offset + bytes.len() as u64));
            Ok(Block::OnDisk { file: file.clone(), offset, len: bytes.len() })
        };
        append().map_err(Failure::local_disk)
    }
}

pub enum Block {
    /// With the count of cached bytes that it is part of.
    InMemory(Vec<u8>, Arc<AtomicU64>),
    OnDisk {
        file: Arc<Mutex<File>>,
        offset: u64,
        len: usize,
    },
}

impl Block {
    pub fn read(&self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::InMemory(bytes, _) => Ok(bytes.clone()),
            Self::OnDisk { file, offset, len } => {
                let (mut file, mut bytes) = (file.lock(), vec![0; *len]);
                file.seek(SeekFrom::Start(*offset))
                    .and_then(|_| file.read_exact(&mut bytes))
                    .map_err(Failure::local_disk)?;
                Ok(bytes)
            }
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Self::InMemory(bytes, held) = self {
            held.fetch_sub(bytes.len() as u64, Relaxed);
        }
    }
}

pub type List = Arc<Vec<Arc<Block>>>;

/// The job's cached partitions on this worker.
///
/// When memory is full, new blocks go to disk and the old stay. A loop over more than fits would
/// find nothing in memory if the oldest made way instead.
pub struct Cache {
    room: u64,
    held: Arc<AtomicU64>,
    disk: Mutex<Disk>,
    /// With the nodes that are never to be cached again.
    partitions: Mutex<(HashMap<(NodeId, u32), List>, HashSet<NodeId>)>,
}

impl Cache {
    pub fn new(room: u64) -> Self {
        Self { room, held: Arc::default(), disk: Mutex::default(), partitions: Mutex::default() }
    }

    pub fn hold(&self, bytes: Vec<u8>) -> Result<Block, Failure> {
        let add = |held: u64| Some(held + bytes.len() as u64).filter(|&held| held <= self.room);
        match self.held.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Block::InMemory(bytes, self.held.clone())),
            Err(_) => self.disk.lock().append(&bytes),
        }
    }

    pub fn get(&self, node: NodeId, partition: u32) -> Option<List> {
        self.partitions.lock().0.get(&(node, partition)).cloned()
    }

    /// Adds partitions in one step with `report`, as far as any reader of the cache can tell.
    pub fn insert_after(&self, lists: BTreeMap<(NodeId, u32), List>, report: impl FnOnce()) {
        let (partitions, dead) = &mut *self.partitions.lock();
        report();
        partitions.extend(lists.into_iter().filter(|((node, _), _)| !dead.contains(node)));
    }

    pub fn remove(&self, nodes: &[NodeId]) {
        let (partitions, dead) = &mut *self.partitions.lock();
        dead.extend(nodes);
        partitions.retain(|(node, _), _| !nodes.contains(node));
    }
}
