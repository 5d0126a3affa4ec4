//! Files, cut and packed into partitions. The result depends only on their names and sizes.

use crate::contract::Layout;
use crate::location::Location;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What tells a file from another that later takes its name: an ETag, or its times of change.
pub type FileVersion = String;

/// A file as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputFile {
    /// Below the listing's root.
    pub path: Arc<str>,
    /// In bytes.
    pub size: u64,
    /// Every read checks this.
    pub version: FileVersion,
}

/// The bytes of a file in which a partition's records start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The file.
    pub file: InputFile,
    /// The first byte.
    pub start: u64,
    /// The byte after the last.
    pub end: u64,
}

/// The partitions of an input node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Splits {
    /// The directory that holds the files.
    pub root: Location,
    /// What is in them.
    pub layout: Layout,
    /// The segments of each partition.
    pub partitions: Vec<Arc<[Segment]>>,
}

/// Opening a file costs about as much as reading this many bytes.
const OPENING: u64 = 4 << 10;

impl Splits {
    /// `expansion` gives 1 for a file that can be split, and otherwise how much it grows when it is
    /// decompressed. Returns the splits, and the estimated size of the data. Stops early once there
    /// are more than `most` partitions.
    pub fn pack(
        root: Location,
        layout: Layout,
        files: Vec<InputFile>,
        split_bytes: Option<u64>,
        expansion: impl Fn(&InputFile) -> u64,
        most: u64,
    ) -> (Self, u64) {
        let total: u64 = files.iter().map(|file| file.size * expansion(file) + OPENING).sum();
        // Enough tasks to share out a small input, and few enough for a large one's shuffle.
        let target = split_bytes
            .unwrap_or((total / 16).clamp(1 << 20, 64 << 20).max(total >> 10).min(256 << 20))
            .max(1);
        let can_split = !matches!(layout, Layout::Whole | Layout::Records(_));
        let (mut partitions, mut current, mut filled) = (Vec::new(), Vec::new(), 0u64);
        'files: for file in files {
            let growth = expansion(&file);
            let pieces = if can_split && growth == 1 {
                (file.size.saturating_add(target / 2) / target).max(1)
            } else {
                1
            };
            let edge = |piece: u64| {
                (u128::from(file.size) * u128::from(piece) / u128::from(pieces)) as u64
            };
            for piece in 0..pieces {
                let (start, end) = (edge(piece), edge(piece + 1));
                let cost = (end - start) * growth + OPENING;
                if !current.is_empty() && (piece > 0 || filled + cost / 2 > target) {
                    partitions.push(std::mem::take(&mut current).into());
                    filled = 0;
                }
                if partitions.len() as u64 > most {
                    break 'files;
                }
                current.push(Segment { file: file.clone(), start, end });
                filled += cost;
            }
        }
        partitions.push(current.into());
        (Self { root, layout, partitions }, total)
    }
}
