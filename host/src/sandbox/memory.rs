//! Linear memories that use huge pages once they are large.
//!
//! A table of a million keys misses the TLB on almost every probe. The kernel gives a huge page
//! only where 2 MiB are accessible at once, and a guest grows by 64 KiB, so these memories are made
//! accessible ahead of their size. A guest that strays just past its end then reads its own zeros
//! in place of trapping, which harms nobody else.

use libc::{
    MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE,
};
use std::io;
use wasmtime::{LinearMemory, MemoryCreator, MemoryType};

const HUGE_PAGE: usize = 2 << 20;

pub struct HugePages;

struct Memory {
    /// The whole mapping, guards included: its address and length.
    mapping: (usize, usize),
    base: usize,
    capacity: usize,
    size: usize,
    accessible: usize,
}

// SAFETY: each memory is a private mapping of zeros that never moves, with `capacity` bytes for the
// guest between inaccessible guards of the size that wasmtime asked for.
unsafe impl MemoryCreator for HugePages {
    fn new_memory(
        &self,
        _: MemoryType,
        minimum: usize,
        _: Option<usize>,
        reserved: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let capacity = reserved.unwrap_or(0).max(minimum);
        let len = guard + HUGE_PAGE + capacity + guard;
        // SAFETY: a new mapping, at an address of the kernel's choosing.
        let address = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                len,
                PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                -1,
                0,
            )
        };
        if address == MAP_FAILED {
            return Err(io::Error::last_os_error().to_string());
        }
        let address = address.expose_provenance();
        let base = (address + guard).next_multiple_of(HUGE_PAGE);
        let mut memory = Memory { mapping: (address, len), base, capacity, size: 0, accessible: 0 };
        // Clearing a huge page takes longer than a small task does, so the start has small ones.
        let small = (minimum + HUGE_PAGE).next_multiple_of(HUGE_PAGE).min(capacity);
        // SAFETY: the range lies in the mapping, and this is only a hint.
        unsafe {
            libc::madvise(memory.as_ptr().add(small).cast(), capacity - small, libc::MADV_HUGEPAGE)
        };
        memory.grow_to(minimum).map_err(|error| error.to_string())?;
        Ok(Box::new(memory))
    }
}

// SAFETY: as above.
unsafe impl LinearMemory for Memory {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.capacity
    }

    fn grow_to(&mut self, size: usize) -> wasmtime::Result<()> {
        wasmtime::ensure!(size <= self.capacity, "the memory is full");
        let accessible = size.next_multiple_of(HUGE_PAGE).min(self.capacity);
        if accessible > self.accessible {
            // SAFETY: the range lies within `capacity`, so the guards stay.
            if unsafe { libc::mprotect(self.as_ptr().cast(), accessible, PROT_READ | PROT_WRITE) }
                != 0
            {
                return Err(io::Error::last_os_error().into());
            }
            self.accessible = accessible;
        }
        self.size = size;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.base)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new_memory` made, and its instance is gone.
        unsafe {
            libc::munmap(std::ptr::with_exposed_provenance_mut(self.mapping.0), self.mapping.1)
        };
    }
}
