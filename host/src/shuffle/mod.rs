//! Writes and reads the [runs](crate::runs) in the store.

mod frame;
mod read;
mod write;

pub use frame::{Frame, FrameError, append_unaligned};
pub use read::{Blocks, Reader};
pub use write::{LIGHT_RUNS, Writer};
