//! A single-threaded allocator for the small, short-lived values that records are made of.
//!
//! Small sizes are served from 16 KiB pages, each with blocks of one size and its own free list.
//! A page that empties goes back to libc, so one operator's memory can serve the next. Everything
//! else is libc's. A pointer's owner is found by its address, because libc and Rust free each
//! other's copies of the lists that the host returns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

const PAGE: usize = 16 << 10;
const GRAIN: usize = 16;
const LARGEST: usize = 512;
const CLASSES: usize = LARGEST / GRAIN + 1;
/// One grain short, which leaves room for libc's header and lets pages lie back to back.
const PAGE_LAYOUT: Layout = match Layout::from_size_align(PAGE - GRAIN, PAGE) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

#[repr(C, align(16))]
struct Page {
    free: *mut Block,
    used: u32,
    /// The value of `used` at which the page changes state: from full to having room, or from
    /// having room to empty. The page that a class allocates from never does.
    watch: u32,
    /// The offset of the part that has never been handed out.
    untouched: usize,
    /// Neighbours among the class's pages that have room.
    previous: *mut Page,
    next: *mut Page,
}

struct Block(*mut Block);

impl Page {
    const EMPTY: Self = Self {
        free: null_mut(),
        used: 0,
        watch: u32::MAX,
        untouched: size_of::<Self>(),
        previous: null_mut(),
        next: null_mut(),
    };
}

static mut NO_PAGE: Page = Page { untouched: PAGE, ..Page::EMPTY };
static mut CURRENT: [*mut Page; CLASSES] = [&raw mut NO_PAGE; CLASSES];
static mut WITH_ROOM: [*mut Page; CLASSES] = [null_mut(); CLASSES];
/// For each 16 KiB of the address space, its size class, or 0 if it is libc's.
static mut CLASS_AT: [u8; 1 << 18] = [0; 1 << 18];
static mut IN_USE: usize = 0;

struct Pages;

#[global_allocator]
static ALLOCATOR: Pages = Pages;

/// The bytes in pages and large allocations, modulo 2^32.
#[inline(always)]
pub fn in_use() -> usize {
    // SAFETY: a component has one thread.
    unsafe { IN_USE }
}

// SAFETY: a component has one thread, so nothing else touches the statics or a page's header.
// Blocks of a page do not overlap, are aligned to `GRAIN`, and are on its free list only while
// nobody owns them.
unsafe impl GlobalAlloc for Pages {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if layout.size() > LARGEST || layout.align() > GRAIN {
                return from_libc(layout);
            }
            let class = layout.size().div_ceil(GRAIN);
            let mut page = CURRENT[class];
            if (*page).free.is_null() {
                page = refill(class);
            }
            let block = (*page).free;
            (*page).free = (*block).0;
            (*page).used += 1;
            block.cast()
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe {
            if CLASS_AT[pointer.addr() / PAGE] == 0 {
                return to_libc(pointer, layout);
            }
            let page = pointer.map_addr(|address| address & !(PAGE - 1)).cast::<Page>();
            pointer.cast::<Block>().write(Block((*page).free));
            (*page).free = pointer.cast();
            (*page).used -= 1;
            if (*page).used == (*page).watch {
                change_state(page);
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe {
            let pointer = self.alloc(layout);
            if !pointer.is_null() {
                pointer.write_bytes(0, layout.size());
            }
            pointer
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            match usize::from(CLASS_AT[pointer.addr() / PAGE]) {
                0 => {
                    IN_USE = IN_USE.wrapping_add(size).wrapping_sub(layout.size());
                    System.realloc(pointer, layout, size)
                }
                class if class == size.div_ceil(GRAIN) => pointer,
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        let kept = std::slice::from_raw_parts(pointer, layout.size().min(size));
                        wasmgrid_core::simd::copy(kept, moved);
                        self.dealloc(pointer, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[inline(never)]
unsafe fn from_libc(layout: Layout) -> *mut u8 {
    unsafe {
        IN_USE = IN_USE.wrapping_add(layout.size());
        System.alloc(layout)
    }
}

#[inline(never)]
unsafe fn to_libc(pointer: *mut u8, layout: Layout) {
    unsafe {
        IN_USE = IN_USE.wrapping_sub(layout.size());
        System.dealloc(pointer, layout);
    }
}

/// Makes the class's current page one with a free block.
#[cold]
#[inline(never)]
unsafe fn refill(class: usize) -> *mut Page {
    let size = class * GRAIN;
    unsafe {
        let mut page = CURRENT[class];
        if (*page).untouched + size > PAGE_LAYOUT.size() {
            (*page).watch = (*page).used * 3 / 4;
            page = WITH_ROOM[class];
            if page.is_null() {
                page = from_libc(PAGE_LAYOUT).cast();
                if page.is_null() {
                    std::alloc::handle_alloc_error(PAGE_LAYOUT);
                }
                page.write(Page::EMPTY);
                CLASS_AT[page.addr() / PAGE] = class as u8;
            } else {
                unlink(page, class);
                (*page).watch = u32::MAX;
            }
            CURRENT[class] = page;
        }
        if (*page).free.is_null() {
            // A little at a time, so that a short task touches few of the system's pages.
            let start = (*page).untouched;
            let count = (PAGE_LAYOUT.size() - start).min(2048) / size;
            for index in (0..count).rev() {
                let block = page.byte_add(start + index * size).cast::<Block>();
                block.write(Block((*page).free));
                (*page).free = block;
            }
            (*page).untouched += count * size;
        }
        page
    }
}

#[cold]
#[inline(never)]
unsafe fn change_state(page: *mut Page) {
    unsafe {
        let class = usize::from(CLASS_AT[page.addr() / PAGE]);
        if (*page).used == 0 {
            unlink(page, class);
            CLASS_AT[page.addr() / PAGE] = 0;
            to_libc(page.cast(), PAGE_LAYOUT);
        } else {
            let next = WITH_ROOM[class];
            ((*page).watch, (*page).previous, (*page).next) = (0, null_mut(), next);
            if !next.is_null() {
                (*next).previous = page;
            }
            WITH_ROOM[class] = page;
        }
    }
}

unsafe fn unlink(page: *mut Page, class: usize) {
    unsafe {
        let Page { previous, next, .. } = *page;
        if previous.is_null() {
            WITH_ROOM[class] = next;
        } else {
            (*previous).next = next;
        }
        if !next.is_null() {
            (*next).previous = previous;
        }
    }
}

/// Where the host puts the lists that it returns. Libc calls `free` on some, so all are libc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn cabi_realloc(
    old: *mut u8,
    old_size: usize,
    align: usize,
    size: usize,
) -> *mut u8 {
    if size == 0 {
        return std::ptr::without_provenance_mut(align);
    }
    // Some CPUs copy a block far faster if it starts at a cache line, as the host's own does.
    let align = if size >= PAGE / 4 { align.max(64) } else { align };
    // SAFETY: the canonical ABI passes a power of two, and a block from an earlier call if any.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size, align);
        let pointer = match old_size {
            0 => from_libc(layout),
            _ => Pages.realloc(old, Layout::from_size_align_unchecked(old_size, align), size),
        };
        if pointer.is_null() {
            std::alloc::handle_alloc_error(layout);
        }
        pointer
    }
}
